"""`blitz agents --watch`, on a real screen and in a pipe."""

import asyncio
import json
import re
import signal

import pyte
import pytest

from blitz.v1.run_service_pb2 import NewWorktree
from blitz.v1.session_service_pb2 import DeleteSessionRequest
from blitz.v1.types_pb2 import Check
from blitzctl.board.overview import Overviews
from blitzctl.connection.aio import AsyncClient
from tests.support.blitz import finish, read_until
from tests.support.scripts import script, shell, using
from tests.support.shop import Shop, feature
from tests.support.terminal import Terminal

pytestmark = pytest.mark.long

END, HOME, PAGE_DOWN = "\x1b[F", "\x1b[H", "\x1b[6~"
DONE = {"text": "Done."}


class Board(Terminal):
    def __init__(self, blitz, **options):
        super().__init__(blitz, "agents", "-w", **options)
        self._screen = pyte.Screen(100, 24)
        self._stream = pyte.Stream(self._screen)

    async def reads(self, *patterns):
        """Waits until the screen matches them all."""
        while True:
            self._stream.feed(self.seen[self._fed :])
            self._fed = len(self.seen)
            text = "\n".join(self._screen.display)
            if all(re.search(pattern, text, re.MULTILINE) for pattern in patterns):
                return text
            try:
                await asyncio.wait_for(self.expect("\x1b[0m"), 30)
            except TimeoutError:
                self.close()
                raise AssertionError(f"{patterns} never matched:\n{text}") from None


async def start(blitz, prompt, *replies):
    return await blitz.start(prompt, mode="default", model=script(blitz, [*replies, DONE], prompt[:4]))


async def test_keys_act_on_what_the_person_saw_and_the_terminal_is_restored(fresh):
    long = "".join(f"line {number}\n" for number in range(60))
    board = Board(fresh)
    await board.reads("No runs yet")
    await start(
        fresh,
        "first 購物車 \x1b]0;owned\x07",
        using("create_file", path="long.txt", content=long),
        shell("touch refused"),
        using("ask_user_question", question="Which store?", options=["SQLite", "Redis"]),
    )
    await board.reads(r"^> run-1 +waiting: approval.*␛\]0;owned", r"\+line 0", "y approve")
    board.type(PAGE_DOWN * 9)
    await board.reads(r"\+line 59")

    await start(fresh, "second", shell("touch unseen"))
    await board.reads(r"^  run-2 +waiting.*\n> run-1", "2 requests wait")
    board.type("ky")
    await board.reads("req-2 has only just appeared", r"\$ touch unseen")
    board.type("j")
    await board.reads(r"\+line 0", "y approve")
    board.type("yy")
    await board.reads(r"\$ touch refused", "y approve")
    board.type("nsay yes, always\r")
    await board.reads("2. Redis", "r answer")
    board.type("r2\r")
    await board.reads("^> run-1 +done")
    closed = await fresh.events("run-1", "request_closed")
    assert [each.outcome for each in closed] == ["approved", "denied", "answered"]
    assert [each.text for each in closed[1:]] == ["say yes, always", "Redis"]

    board.type("d")
    await board.reads("diff of run-1", r"^\+line 0")
    board.type(END)
    await board.reads(r"^\+line 59")
    board.type("q\tx")
    await board.reads("Stop run-2")
    board.type("n")
    await board.reads("y approve")
    assert (await fresh.get("run-2")).state == "waiting"
    board.type("xyy")
    await board.reads("^> run-2 +stopped")
    assert sorted(path.name for path in fresh.workspace.glob("[!.]*")) == ["long.txt"]

    await fresh.call(fresh.client.sessions.DeleteSession, DeleteSessionRequest(id="run-2"))
    assert not re.search("^>", await board.reads("run-2 has left the list", "1 run "), re.MULTILINE)
    board.type(f"{HOME}\r")
    await board.expect("\x1b[?1049l", "Done.")
    board.type("\x04")
    await board.expect("\x1b[?1049h")
    board.type("q")
    assert await board.exit_code() == 0
    assert board.seen.rindex("\x1b[?1049l") > board.seen.rindex("\x1b[?1049h")
    assert "\x1b]0;owned" not in board.seen


async def test_the_stream_is_brief_outlives_a_restart_and_ends_with_the_daemon(fresh):
    await fresh.cli("daemon", "start")
    for _ in range(3):
        await fresh.end((await start(fresh, "old")).id)
    fresh.configure(
        '[model_settings."script/' + str(fresh.workspace.parent) + '/huge.yaml"]\ncontext_window = 9_000_000'
    )
    await start(fresh, "huge " * 200_000, shell("touch ran"))
    objects, lines = await fresh.spawn("agents", "-w", "--json"), await fresh.spawn("agents", "-w")
    board = Board(fresh, env={"NO_COLOR": "1"})

    async def change(wanted):
        while not wanted(found := json.loads(await objects.stdout.readline())):
            pass
        return found

    huge = await change(lambda it: it["type"] == "run" and it["run"]["id"] == "run-4")
    assert len(huge["run"]["prompt"]) == 200
    await change(lambda it: it["type"] == "request")
    await read_until(lines.stdout, "req-1 run-4 asks")
    await board.reads("^> run-4", "run-1 +done")

    # Frozen, it misses all that happens until the next daemon is up.
    objects.send_signal(signal.SIGSTOP)
    await fresh.cli("daemon", "restart")
    await fresh.call(fresh.client.sessions.DeleteSession, DeleteSessionRequest(id="run-1"))
    await fresh.stop("run-4")
    objects.send_signal(signal.SIGCONT)
    await change(lambda it: it["type"] == "run" and it["run"]["state"] == "stopped")
    await change(lambda it: it == {"type": "gone", "id": "run-1"})
    assert "run-1" not in await board.reads("^> run-4 +stopped", "3 runs")
    await read_until(lines.stdout, "run-4 stopped")

    plain = await fresh.cli("agents", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert "blitzctl.render.table" in plain.err
    assert not re.search(r"\| +(rich|prompt_toolkit)\b", plain.err)

    await fresh.cli("daemon", "stop")
    for ended in (await finish(objects), await finish(lines)):
        assert (ended.code, "the daemon was stopped" in ended.err) == (1, True)
    assert await board.exit_code() == 1
    assert "the daemon was stopped" in board.seen.rpartition("\x1b[?1049l")[2]
    assert not re.search(r"\x1b\[(\d+;)*3[0-8][;m]", board.seen)


async def test_an_old_run_leaves_the_list_as_soon_as_it_is_merged(blitz):
    blitz.write("a.txt", "a")
    blitz.commit_all()
    writes = script(blitz, [using("create_file", path="b.txt", content="b"), DONE], "writes")
    old = await blitz.run(model=writes, worktree=NewWorktree())
    for _ in range(20):
        await blitz.run(model=script(blitz, [DONE]))

    async with AsyncClient(blitz.home) as client:
        overviews = Overviews(blitz.client, everything=False).stream(client)
        assert old.id in (await anext(overviews)).runs
        assert (await blitz.cli("worktrees", "merge", old.id)).code == 0
        while old.id in (await anext(overviews)).runs:
            pass
        await overviews.aclose()


async def test_it_leads_with_what_needs_a_person_filters_and_lands_several(fresh, model):
    shop = Shop(fresh, model)
    await fresh.cli("daemon", "start")
    tax, fee = await shop.work(feature("tax")), await shop.work(feature("fee"))
    failed = await fresh.run("true", check=Check(command="false", attempts=0))
    plain = await fresh.run("true")
    board = Board(fresh)
    order = "".join(rf"[> ] {run.id} .*\n" for run in (failed, fee, tax, plain))
    await board.reads("1 failed · 2 to review", order, f"{tax.id} +done, proven")

    board.type("/TAX\r")
    await board.reads('1 run · 0 live · only "TAX"', f"^> {tax.id}")
    board.type("\x1b")
    await board.reads("4 runs")
    board.type("fff")
    await board.reads("2 runs · 0 live · only to review")
    board.type("M")
    await board.reads(rf"^>\*{fee.id}", rf"^ \*{tax.id}")
    board.type("l")
    await board.reads(f"Land {fee.id}, {tax.id}")
    board.type("y")
    await board.reads("No run fits")
    board.type("\x1b")
    await board.reads(f"{tax.id} +landed, proven", f"{fee.id} +landed, proven")
    board.type("q")

    assert (await board.exit_code(), len(shop.subjects())) == (0, 2)
