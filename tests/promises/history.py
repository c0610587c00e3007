"""Has a real daemon store every kind of event, and keeps its database with what commands say of it."""

import gzip
import json
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

from blitz.v1.events_pb2 import Event
from blitz.v1.session_service_pb2 import ConfigureSessionRequest
from blitz.v1.types_pb2 import Choices
from tests.support.blitz import Blitz, Installation
from tests.support.model_server import ModelServer, call, calls, delegate, error, hang, say

HOMES = Path(__file__).with_name("homes")

# The database holds this path, so it is one that says nothing of the machine.
_FOLDER = Path("/tmp/blitz-pinned")
_PIXEL = b"GIF89a\x01\x00\x01\x00\x00\x00\x00,\x00\x00\x00\x00\x01\x00\x01\x00\x00\x02\x02D\x01\x00;"


async def pin(folder):
    _FOLDER.mkdir()
    try:
        installation = Installation(_FOLDER)
        installation.env |= {"PATH": "/usr/bin:/bin", "BLITZ_SANDBOX": "off"}
        subprocess.run(["git", "init", "-q", _FOLDER / "shop"], check=True, env=installation.env)
        async with ModelServer() as model:
            blitz = Blitz(installation, _FOLDER / "shop", model.url)
            installation.start()
            try:
                with blitz.client:
                    reports = await _work(blitz, model)
            finally:
                installation.stop()
        folder.mkdir(parents=True)
        (folder / "blitz.db.gz").write_bytes(gzip.compress(_whole(blitz.home.database), mtime=0))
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
    blitz.configure('[pricing."test/m"]\ninput_per_mtok = 1\noutput_per_mtok = 5\n')
    blitz.write("cart.py", "total = 0\n")
    blitz.write("dot.gif", _PIXEL)
    blitz.write(".agents/workers/rare.md", "---\nschedule: every 52w\n---\nTidy up.")
    blitz.commit_all()
    await _converse(blitz, model)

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


def _whole(path):
    with closing(sqlite3.connect(path)) as database:
        database.execute("VACUUM")
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        stored = {kind for (kind,) in database.execute("SELECT type FROM events")}
    kinds = {field.name for field in Event.DESCRIPTOR.oneofs_by_name["body"].fields} - {"delta"}
    assert stored == kinds, f"Add to this history what logs {kinds - stored}."
    return path.read_bytes()
