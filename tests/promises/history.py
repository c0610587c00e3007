"""Has a real daemon store every kind of event, and keeps its database with what commands say of it."""

import gzip
import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

from aiohttp import web

from blitz.v1.events_pb2 import Event
from blitz.v1.session_service_pb2 import ConfigureSessionRequest
from blitz.v1.types_pb2 import Choices
from tests.ecosystems.forges import TOKEN, GitHub
from tests.support.blitz import Blitz, Installation
from tests.support.model_server import ModelServer, call, calls, delegate, error, hang, say
from tests.support.shop import CHECK, Shop, feature

TOOLS = Path(sys.prefix) / "tools/bin"
HOMES = Path(__file__).with_name("homes")

# The database holds this path, so it is one that says nothing of the machine.
_FOLDER = Path("/tmp/blitz-pinned")
_PIXEL = b"GIF89a\x01\x00\x01\x00\x00\x00\x00,\x00\x00\x00\x00\x01\x00\x01\x00\x00\x02\x02D\x01\x00;"
_SETTINGS = """
[pricing."test/m"]
input_per_mtok = 1
output_per_mtok = 5
[pull_requests]
poll_interval = 0.1
"""


async def pin(folder):
    _FOLDER.mkdir()
    try:
        installation = Installation(_FOLDER)
        (_FOLDER / "bin").mkdir()
        shutil.copy(shutil.which("gh", path=f"{TOOLS}:{os.environ['PATH']}"), _FOLDER / "bin")
        installation.env |= {"PATH": f"{_FOLDER}/bin:/usr/bin:/bin", "BLITZ_SANDBOX": "off"}
        subprocess.run(["git", "init", "-q", _FOLDER / "shop"], check=True, env=installation.env)
        async with ModelServer() as model:
            blitz = Blitz(installation, _FOLDER / "shop", model.url)
            installation.start()
            try:
                with blitz.client:
                    reports = await _work(blitz, model)
            finally:
                installation.stop()
        database = _whole(blitz.home.database)
        folder.mkdir(parents=True)
        (folder / "blitz.db.gz").write_bytes(gzip.compress(database, mtime=0))
        (folder / "reports.json.gz").write_bytes(gzip.compress(json.dumps(reports).encode(), mtime=0))
    finally:
        shutil.rmtree(_FOLDER)


async def report(blitz, command):
    finished = await blitz.cli(*command.split(), "--json")
    assert finished.out, finished.err
    return finished.lines if command.startswith("logs") else finished.json


async def _do(blitz, *arguments):
    finished = await blitz.cli(*arguments)
    assert finished.code == 0, finished.err


async def _work(blitz, model):
    blitz.configure(_SETTINGS)
    blitz.write("cart.py", "total = 0\n")
    blitz.write("dot.gif", _PIXEL)
    blitz.write(".agents/workers/rare.md", "---\nschedule: every 52w\n---\nTidy up.")
    blitz.commit_all()
    await _converse(blitz, model)
    shop = Shop(blitz, model)
    await _use_own_set_up(shop)
    await _take_results(shop)
    await _follow_pull_request(shop)

    model.respond(
        lambda request: say("Tried.") if request.results else call("create_file", path="a", content="a")
    )
    await _do(blitz, "--best-of", "2", "--check", "test -f a", "try twice")
    await _do(blitz, "workers", "enable", "rare")
    await _do(blitz, "memory", "add", "--user", "Prices are in cents.")
    runs = [run["id"] for run in await report(blitz, "agents --all")]
    sessions = {(await blitz.get(run)).session for run in runs}
    commands = [*(f"show {run}" for run in runs), *(f"logs {session}" for session in sorted(sessions))]
    reports = {each: await report(blitz, each) for each in [*commands, "artifacts list", "memory list cents"]}

    # Left waiting. A later daemon adds to its log, and changes none of it.
    waiting = await blitz.start("wait", mode="default", background=True)
    await blitz.request(waiting.id)
    await blitz.until(waiting.id, "waiting")
    return reports | {f"logs {waiting.session}": await report(blitz, f"logs {waiting.session}")}


async def _converse(blitz, model):
    model.script(
        error(500),
        calls(
            call("todo", items=[{"text": "Mend it", "status": "in_progress"}]),
            call("view_image", path="dot.gif"),
            call("replace_in_file", path="cart.py", old_text="0", new_text="1"),
            call("publish_artifacts", paths=["cart.py"]),
            call("remember", text="The cart counts from one."),
        ),
        delegate("look"),
        call("read_file", path="cart.py"),
        say("Looked."),
        say("Mended, 完了.", thinking="Hmm."),
    )
    run = await blitz.start("mend @cart.py", mode="default", limits={"max_cost_usd": 9})
    request = await blitz.request(run.id)
    await _do(blitz, "daemon", "restart")
    await blitz.answer(request.id, remember="session")
    await blitz.end(run.id)
    await _do(blitz, "undo", run.id)
    await _do(blitz, "sessions", "rename", run.session, "cart")
    choice = ConfigureSessionRequest(caller=blitz.caller, id=run.session, choices=Choices(agency="extreme"))
    await blitz.call(blitz.client.sessions.ConfigureSession, choice)

    model.script(hang("Half"), say("A summary."))
    stopped = await blitz.send(run.id, "more")
    await blitz.until_event(stopped.id, "delta")
    await blitz.send(stopped.id, "never read")
    await blitz.stop(stopped.id)
    await blitz.run("", session=run.session, compact=True)


async def _use_own_set_up(shop):
    blitz = shop.blitz
    hooks = blitz.home.root / "hooks.json"
    hooks.write_text(
        json.dumps({"hooks": {"Stop": [{"hooks": [{"type": "command", "command": "date > at"}]}]}})
    )
    command = blitz.write(".agents/commands/note.md", "touch $1")
    run = await blitz.run("/note jotted", limits={"max_turns": 1})
    await blitz.resume(run.id, max_turns=50)
    hooks.unlink()
    await _do(blitz, "rewind", run.id)
    command.unlink()


async def _take_results(shop):
    """Each of three changes to one line meets the one before: in a merge, and then in the landing queue."""
    blitz = shop.blitz
    first, second, third = [await shop.work(f"echo {word} > word") for word in ("one", "two", "three")]
    shop.revisions |= {"echo two": "echo two > word", "echo three": "echo three > word"}
    await _do(blitz, "worktrees", "merge", first.id)
    await _do(blitz, "worktrees", "merge", "--resolve", second.id)
    await _do(blitz, "land", third.id)
    (batch := _FOLDER / "tonight.txt").write_text(feature("tax"))
    await _do(blitz, "batch", str(batch), "--check", CHECK, "--land", "--permission-mode", "bypass")


async def _follow_pull_request(shop):
    blitz, forge = shop.blitz, GitHub(_FOLDER / "forge.git")
    await (runner := web.AppRunner(forge.app, access_log=None)).setup()
    await web.UnixSite(runner, f"{_FOLDER}/forge").start()
    (settings := blitz.installation.user_home / ".config/gh/config.yml").parent.mkdir(parents=True)
    settings.write_text(f"version: '1'\nhttp_unix_socket: {_FOLDER}/forge\n")
    shop.sh(f"""git init -q --bare {forge.repository}; git remote add origin git@github.com:team/shop.git
        git config url.{forge.repository}.pushInsteadOf git@github.com:team/shop.git""")
    shop.revisions["touch fee"] = "echo 1 > fee"
    run = await shop.work("touch fee")
    opened = await blitz.cli("worktrees", "pr", run.id, "--follow", "--json", env={"GH_TOKEN": TOKEN})
    forge.comment("writer", "Mend it", "review")
    await blitz.until_event(opened.json["follower"], "pull_request_pushed")
    forge.requests[0]["state"] = "merged"
    await blitz.end(opened.json["follower"])
    await runner.cleanup()


def _whole(path):
    with closing(sqlite3.connect(path)) as database:
        database.execute("VACUUM")
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        stored = {kind for (kind,) in database.execute("SELECT type FROM events")}
    kinds = {field.name for field in Event.DESCRIPTOR.oneofs_by_name["body"].fields} - {"delta"}
    assert stored == kinds, f"Add to this history what logs {kinds - stored}."
    return path.read_bytes()
