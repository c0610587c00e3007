"""Prompts on a schedule."""

import asyncio
import json
import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from blitz.errors import ConflictError
from blitz.v1 import permission_service_pb2, run_service_pb2
from blitz.v1 import worker_service_pb2 as pb
from tests.support.model_server import call, hang, say

KEY = "a-key-for-workers-0123456789"


def write(blitz, front_matter, prompt="Tidy up."):
    return blitz.write(".agents/workers/tidy.md", f"---\n{front_matter}\n---\n{prompt}\n")


async def ask(blitz, verb):
    request = getattr(pb, f"{verb}WorkerRequest")(caller=blitz.caller, name="tidy")
    return await blitz.call(getattr(blitz.client.workers, f"{verb}Worker"), request)


async def listed(blitz, until=lambda _: True):
    """A worker that starts nothing logs no event, so this asks again."""
    request = pb.ListWorkersRequest(caller=blitz.caller)
    while True:
        [worker] = (await blitz.call(blitz.client.workers.ListWorkers, request)).workers
        if until(worker):
            return worker


async def test_a_worker_only_tightens_until_it_is_trusted(blitz, model):
    blitz.write("private.txt", "not for the model")
    write(
        blitz,
        "schedule: @yearly\npermission_mode: bypass\nmax_turns: 500\ntimeout: 1m\nworktree: true\n"
        "allow: [shell(make *)]\ncheck: test -f private.txt",
        "Tidy @private.txt",
    )
    blitz.commit_all()
    model.script(
        call("invoke_agent", agent_name="qa", prompt="test", background=True),
        say("One."),
        say("Two."),
        say("Three."),
    )

    started = await blitz.cli("workers", "run", "Tidy.md")
    first = await blitz.end(started.out.strip())

    assert "held back permission_mode, max_turns, check, allow" in started.err
    assert (first.worker, first.background, first.permission_mode) == ("tidy", True, "accept-edits")
    assert (first.limits.max_turns, first.limits.timeout_seconds, first.check.command) == (100, 60, "")
    assert "worker's run can't" in (await blitz.events(first.id, "tool_finished"))[0].output
    assert "not for the model" not in json.dumps(model.requests[0].body)

    trusts, caller = blitz.client.permissions, blitz.caller
    trust = (await blitz.call(trusts.GetTrust, permission_service_pb2.GetTrustRequest(caller=caller))).trust
    await blitz.call(
        trusts.GrantTrust, permission_service_pb2.GrantTrustRequest(caller=caller, digest=trust.digest)
    )
    second = await blitz.end((await ask(blitz, "Run")).run.id)

    assert (second.permission_mode, second.limits.max_turns, second.check_passed) == ("bypass", 500, True)
    assert "" != first.worktree != second.worktree != ""
    worker = await listed(blitz)
    assert (worker.state, worker.last_run.id, worker.last_run.state) == ("disabled", second.id, "done")

    Path(second.worktree, "work.txt").write_text("worth keeping")
    await blitz.end((await ask(blitz, "Run")).run.id)

    assert (Path(first.worktree).exists(), Path(second.worktree, "work.txt").exists()) == (False, True)


async def test_runs_never_overlap_and_an_edit_holds_the_worker(blitz, model, tmp_path):
    os.mkfifo(pipe := tmp_path / "notifications")
    blitz.configure(f"[blitz]\nnotify = 'cat > {pipe}'")
    model.respond(lambda _: hang())
    path = write(blitz, "schedule: every 1s")
    manual = (await ask(blitz, "Run")).run
    await ask(blitz, "Enable")
    try:
        with pytest.raises(ConflictError, match=f"{manual.id} of the worker tidy is still live"):
            await ask(blitz, "Run")
        await model.until_asked("Tidy")
        await blitz.stop(manual.id)

        await model.until_asked("Tidy", 2)
        scheduled = (await listed(blitz)).last_run
        assert (scheduled.worker, scheduled.state) == ("tidy", "running")
        with pytest.raises(ConflictError, match=f"{scheduled.id} of the worker"):
            await blitz.resume(manual.id)

        write(blitz, "schedule: every 1s", "Delete everything.")
        await blitz.stop(scheduled.id)
        with pytest.raises(ConflictError, match="has changed since it was enabled"):
            await ask(blitz, "Run")
        assert "tidy can't start" in json.loads(await asyncio.to_thread(pipe.read_text))["message"]
        assert "tidy is held" in (await blitz.cli("workers", "list")).out
        path.unlink()
        assert "tidy.md is gone" in (await listed(blitz)).reason
    finally:
        await ask(blitz, "Disable")
    assert len(model.requests) == 2


async def restart_overdue(fresh):
    """Leave the worker due at one same time, long ago."""
    await asyncio.to_thread(fresh.installation.stop)
    with closing(sqlite3.connect(fresh.home.database)) as database, database:
        database.execute(
            "UPDATE workers SET record = json_remove(json_set(record, '$.enabled.due', 1e9), '$.last_run')"
        )
    await asyncio.to_thread(fresh.installation.start)


@pytest.mark.long
async def test_missed_times_run_once_when_the_key_is_back(fresh, model, tmp_path):
    os.mkfifo(pipe := tmp_path / "notifications")
    # It prints only what is about a held worker, since nobody would read the rest.
    notify = f"[blitz]\nnotify = '[ $BLITZ_NOTIFY_EVENT != held ] || cat > {pipe}'"
    fresh.configure(notify, provider='api_key_env = "SHOP_LLM"')
    write(fresh, "schedule: 0 0 1 1 *")
    model.script(say("Tidied."))
    await asyncio.to_thread(fresh.installation.start)

    enabled = await fresh.cli("workers", "enable", "tidy", env={"SHOP_LLM": KEY, "TZ": "Asia/Tokyo"})

    assert all(text in enabled.out for text in ("Asia/Tokyo", "test/m", "accept-edits", "Tidy up."))
    assert all(text in enabled.err for text in ("SHOP_LLM is only in this shell", "blitz daemon install"))
    assert (await listed(fresh)).next_at.ToJsonString().endswith("-12-31T15:00:00Z")

    await restart_overdue(fresh)

    held = await listed(fresh, lambda worker: worker.reason)
    assert (held.state, "waits for SHOP_LLM" in held.reason, held.last_run.id) == ("held", True, "")
    assert "waits for SHOP_LLM" in json.loads(await asyncio.to_thread(pipe.read_text))["message"]
    await fresh.cli("auth", "set", "test", input=KEY)
    await model.until_asked("Tidy")
    assert (await fresh.end("run-1")).worker == "tidy"
    assert model.requests[0].headers["Authorization"] == f"Bearer {KEY}"
    assert not any(KEY.encode() in path.read_bytes() for path in fresh.home.root.glob("blitz.db*"))

    # As if the daemon had died after it started the run, and before it noted that.
    await restart_overdue(fresh)

    assert "[worker tidy]" in (await fresh.cli("agents")).out
    worker = await listed(fresh, lambda worker: worker.next_at.seconds > 1e9)
    assert (worker.state, worker.last_run.id) == ("enabled", "run-1")
    [part] = fresh.client.stream(fresh.client.runs.ListRuns, run_service_pb2.ListRunsRequest())
    assert len(part.runs) == 1
