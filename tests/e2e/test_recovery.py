import asyncio
import os
import sqlite3
import subprocess
from contextlib import closing

import psutil
import pytest

from blitz.v1.run_service_pb2 import NewWorktree
from tests.support.model_server import call, error, hang, say
from tests.support.processes import Lifeline
from tests.support.scripts import script, scripted, shell, using

pytestmark = pytest.mark.long

KEY = "very-private-0123456789"
FOR_EVER = {"text": "Never.", "delay": 999}


async def crash(blitz):
    daemon = blitz.installation.daemon
    daemon.kill()
    await asyncio.to_thread(psutil.wait_procs, [daemon], 0.2)
    assert (await blitz.cli("daemon", "start")).code == 0


def gate(blitz, name="gate"):
    """A command that lasts until the test opens it, and a way to wait for the command to be there."""
    os.mkfifo(blitz.workspace / name)
    return f"read line < {name}; echo $line >> effects", lambda: (blitz.workspace / name).open("w")


async def test_the_queue_keeps_its_order_and_a_request_stays_answerable(fresh):
    fresh.configure("[blitz]\nmax_background_runs = 1")
    await fresh.cli("daemon", "start")
    asks = script(fresh, [using("ask_user_question", question="Well?"), shell("echo asked >> order"), "Ok."])
    await fresh.start(model=asks, background=True)
    await fresh.request("run-1")
    await fresh.start(model=script(fresh, [FOR_EVER], "holder"), background=True)
    for name in ("third", "fourth"):
        await fresh.start(model=script(fresh, [shell(f"echo {name} >> order"), "Ok."], name), background=True)
    await fresh.start(model=script(fresh, ["Never."], "follower"), background=True, after="run-2")

    await crash(fresh)

    listed = {run["id"]: run["state"] for run in (await fresh.cli("agents", "--json")).json}
    assert [listed[f"run-{n}"] for n in range(1, 6)] == ["waiting", "running", "queued", "queued", "queued"]
    await fresh.answer("req-1", "answered", text="Yes.")
    await fresh.stop("run-2")
    assert [(await fresh.end(f"run-{n}")).reason for n in (1, 3, 4, 5)] == ["", "", "", "dependency"]
    assert fresh.read("order").split() == ["asked", "third", "fourth"]
    assert (await fresh.events("run-1", "tool_finished"))[0].output == "The user answered: Yes."


@pytest.mark.cold_start
async def test_a_run_waits_for_its_key_and_keeps_its_environment_and_its_spend(fresh, model):
    fresh.configure(
        '[sandbox]\nenv_allowlist = ["DB_PASSWORD"]\n'
        '[pricing."test/m"]\ninput_per_mtok = 1.0\noutput_per_mtok = 1.0',
        provider='api_key_env = "SHOP_LLM"',
    )
    model.script(
        hang("Half"), call("run_shell_command", command='echo "$X,$DB_PASSWORD" > seen'), say("Whole.")
    )
    await fresh.cli("daemon", "start")
    env = {"SHOP_LLM": KEY, "A_COPY": f"key={KEY}", "X": "kept", "DB_PASSWORD": "hunter2-hunter2"}
    await fresh.cli("--bg", "--permission-mode", "bypass", "--max-cost-usd", "5", "go", env=env)
    await fresh.until_event("run-1", "delta")

    await crash(fresh)

    await fresh.until("run-1", "waiting", "credentials")
    for path in filter(os.path.isfile, fresh.home.root.rglob("*")):
        assert KEY.encode() not in path.read_bytes()
        assert b"hunter2" not in path.read_bytes()
    other = await fresh.cli("logs", "run-1", env={"SHOP_LLM": "another-key-0123456789"})
    assert "waits for SHOP_LLM, as it was" in other.out
    assert (await fresh.get("run-1")).reason == "credentials"

    await fresh.cli("agents", env={"ANY_NAME": KEY})

    run = await fresh.end("run-1")
    assert (run.result, fresh.read("seen")) == ("Whole.", "kept,\n")
    assert model.requests[0].body == model.requests[1].body
    assert model.requests[1].headers["Authorization"] == f"Bearer {KEY}"
    assert run.charged_usd > run.cost_usd + (await fresh.events("run-1", "budget_reserved"))[0].usd * 0.99
    assert "no longer have A_COPY, DB_PASSWORD" in (await fresh.events("run-1", "notice"))[-1].text


async def test_a_key_that_is_stored_afterwards_lets_a_run_go_on(fresh, model):
    fresh.configure(provider='api_key_env = "SHOP_LLM"')
    model.respond(lambda _: hang())
    await fresh.cli("daemon", "start")
    await fresh.cli("--bg", "go", env={"SHOP_LLM": KEY})
    await crash(fresh)
    await fresh.until("run-1", "waiting", "credentials")

    await fresh.cli("auth", "set", "test", input=KEY)
    await fresh.until("run-1", "running")
    await crash(fresh)

    await fresh.until_event("run-1", "run_recovered", 2)
    await fresh.stop("run-1")
    assert [change.reason for change in await fresh.events("run-1", "run_state_changed")].count(
        "credentials"
    ) == 1


async def test_stopping_the_daemon_lets_calls_finish_for_a_time_and_parks_the_runs(fresh):
    fresh.configure('[daemon]\nstop_timeout = "1s"')
    lifeline, (command, open_gate) = Lifeline(fresh.workspace), gate(fresh)
    await fresh.cli("daemon", "start")
    await fresh.start(model=script(fresh, [shell(command), shell("echo next >> effects"), "Ok."], "quick"))
    server = shell("sleep 999", background=True)
    await fresh.start(model=script(fresh, [server, shell(lifeline.command), "Ok."], "slow"))
    await lifeline.held()

    with await asyncio.to_thread(open_gate) as opened:
        fresh.installation.daemon.terminate()
        opened.write("finished\n")
    await asyncio.to_thread(fresh.installation.wait_until_gone)

    assert (fresh.read("effects"), lifeline.is_released()) == ("finished\n", True)
    assert (await fresh.cli("wait", "run-1", "run-2")).code == 0
    assert fresh.read("effects") == "finished\nnext\n"
    cut = (await fresh.events("run-2", "tool_finished"))[1]
    assert (cut.status, "said so far" in cut.output) == ("interrupted", True)
    assert "background processes" in (await fresh.events("run-2", "message_queued"))[-1].text


async def test_best_of_a_summons_and_a_planned_worktree_go_on(fresh):
    fresh.configure("[blitz]\nmax_background_runs = 4")
    fresh.write("a.txt", "a")
    fresh.commit_all()
    asks = using("ask_user_question", question="Well?")
    fresh.agent("aide", f"model: {script(fresh, [asks, 'Aided.'], 'aide')}\ntools: [ask_user_question]")
    await fresh.cli("agent", "pin", "model-judge", script(fresh, ["RANKING: task-2, task-1"], "judge"))
    scripted(fresh, [asks, shell("echo new > b.txt"), "Tried."])
    await fresh.start(best_of=2, background=True)
    await fresh.request("run-1", 2)
    await fresh.start("@aide help", background=True)
    await fresh.request("run-2")
    await fresh.start(background=True, after="run-2", worktree=NewWorktree(name="later"))

    await crash(fresh)

    assert "exists" in (await fresh.cli("--bg", "--worktree=later", "go")).err
    for number in (1, 2, 3):
        await fresh.answer(f"req-{number}", "answered", text="Yes.")
    await fresh.answer((await fresh.request("run-3")).id, "answered", text="Yes.")
    best, summons, later = [await fresh.end(f"run-{number}") for number in (1, 2, 3)]
    assert ([attempt.task for attempt in best.attempts], len(best.tasks)) == (["task-2", "task-1"], 3)
    assert (summons.result, summons.turns, summons.tasks) == ("Aided.", 0, ["task-3"])
    assert (later.state, later.branch) == ("done", "blitz/later")


async def test_only_the_run_whose_recovery_crashes_the_daemon_is_failed(fresh, tmp_path):
    site = tmp_path / "site/sitecustomize.py"
    site.parent.mkdir()
    site.write_text(
        "import os, sys\n"
        "sys.addaudithook(lambda kind, args: kind == 'open' and str(args[0])[-6:] == 'poison' and os.abort())"
    )
    fresh.env["PYTHONPATH"] = str(site.parent)
    fresh.write("poison", "")
    fresh.configure()
    await fresh.cli("daemon", "start")
    await fresh.start(model=script(fresh, [using("ask_user_question", question="Well?"), "Ok."], "innocent"))
    await fresh.request("run-1")
    poisoned = script(fresh, [using("read_file", path="poison"), "Never."])

    failed = await fresh.cli("--model", poisoned, "go")

    assert (failed.code, "crashed the daemon 3 times" in failed.err) == (1, True)
    assert len(await fresh.events("run-2", "run_recovered")) == 4
    await fresh.answer("req-1", "answered", text="Yes.")
    assert (await fresh.end("run-1")).state == "done"


async def test_kills_from_outside_fail_no_run_and_working_time_adds_up(fresh):
    scripted(fresh, [FOR_EVER])
    await fresh.cli("--bg", "--timeout", "1h", "go")
    for _ in range(4):
        await crash(fresh)
    assert (await fresh.get("run-1")).state == "running"

    await fresh.cli("daemon", "stop")
    with closing(sqlite3.connect(fresh.home.database)) as database, database:
        assert database.execute("SELECT worked_seconds FROM live_runs").fetchone()[0] > 0
        database.execute("UPDATE live_runs SET worked_seconds = 3599.9")

    assert (await fresh.cli("wait", "run-1", "--json")).json["reason"] == "timeout"


async def test_a_frozen_daemon_makes_the_call_again_and_does_not_time_the_run_out(blitz, model):
    model.script(say("Warm."), hang("Half"), say("Whole."))
    await blitz.run()
    run = await blitz.start(limits={"timeout_seconds": 5})
    await blitz.until_event(run.id, "delta")

    daemon = blitz.installation.daemon
    daemon.suspend()
    try:
        await asyncio.sleep(5)  # The freeze is the input.
    finally:
        daemon.resume()

    assert (await blitz.end(run.id)).result == "Whole."
    assert "since the machine woke" in (await blitz.events(run.id, "model_retried"))[0].error


async def test_a_background_run_outwaits_an_outage(blitz, model):
    blitz.configure("[blitz]\nmax_retries = 0")
    model.script(error(503), error(503), say("Back."))

    run = await blitz.run(background=True)

    assert run.result == "Back."
    assert ["seems to be down" in notice.text for notice in await blitz.events(run.id, "notice")] == [True]


async def test_a_run_whose_workspace_is_deleted_fails_and_says_so(fresh):
    scripted(fresh, [using("ask_user_question", question="Well?"), "All is well."])
    for number in (1, 2):
        await fresh.cli("--bg", "go")
        await fresh.request(f"run-{number}")
    subprocess.run(["rm", "-rf", fresh.workspace], check=True)

    await fresh.answer("req-1", "answered", text="Yes.")
    live = await fresh.end("run-1")
    fresh.workspace = fresh.workspace.parent
    await crash(fresh)
    await fresh.answer("req-2", "answered", text="Yes.")

    for run in (live, await fresh.end("run-2")):
        assert (run.state, run.reason, "shop, where it worked, is gone" in run.error) == (
            "failed",
            "setup",
            True,
        )


async def test_the_machine_is_kept_awake_only_while_a_run_works(fresh, tmp_path):
    os.mkfifo(held := fresh.workspace / "held")
    fresh.write("../bin/gnome-session-inhibit", "#!/bin/sh\nexit 1").chmod(0o755)
    for name in ("systemd-inhibit", "caffeinate"):
        program = fresh.write(f"../bin/{name}", f'#!/bin/sh\nexec > {held}; echo "$@"; cat')
        program.chmod(0o755)
    scripted(fresh, [FOR_EVER])
    await fresh.cli("--bg", "go", env={"PATH": f"{program.parent}:{fresh.env['PATH']}"})

    with await asyncio.to_thread(held.open) as inhibitor:
        assert (await asyncio.to_thread(inhibitor.readline)).startswith(("--what=idle ", "-i "))
        await fresh.stop("run-1")
        assert await asyncio.to_thread(inhibitor.read) == ""


async def test_a_restart_neither_widens_an_agent_nor_rebuilds_its_worktree_nor_breaks_its_git(fresh):
    fresh.write("a.txt", "a")
    fresh.commit_all()
    fresh.agent("held", "tools: Bash(git status), ask_user_question")
    scripted(
        fresh, [using("ask_user_question", question="Well?"), shell("touch ran"), shell("git status"), "Ok."]
    )
    header = {"COUNT": "1", "KEY_0": "http.extraHeader", "VALUE_0": f"Authorization: Bearer {KEY}"}
    fresh.env |= {f"GIT_CONFIG_{name}": value for name, value in header.items()}
    fresh.env |= {"OTHER_API_KEY": "other-0123456789", "HEADERS": "x: other-0123456789"}
    await fresh.cli("--bg", "--agent", "held", "--permission-mode", "bypass", "go")
    await fresh.cli("--bg", "--worktree", "go")
    requests = [await fresh.request(run) for run in ("run-1", "run-2")]
    fresh.agent("held", "tools: Bash, ask_user_question")
    subprocess.run(["rm", "-rf", (await fresh.get("run-2")).worktree], check=True)

    await crash(fresh)

    assert not any(b"0123456789" in path.read_bytes() for path in fresh.home.root.glob("blitz.db*"))
    for request in requests:
        await fresh.answer(request.id, "answered", text="Yes.")
    assert [(await fresh.end(run)).reason for run in ("run-1", "run-2")] == ["", "setup"]
    assert [call.status for call in await fresh.events("run-1", "tool_finished")] == ["ok", "refused", "ok"]


async def test_a_task_whose_log_cannot_be_read_fails_and_its_parent_is_told(fresh):
    fresh.agent("aide", f"model: {script(fresh, [FOR_EVER], 'aide')}\ntools: []")
    scripted(
        fresh, [using("invoke_agent", agent_name="aide", prompt="help", background=True), "Waiting.", "Told."]
    )
    await fresh.cli("--bg", "go")
    await fresh.until("run-1", "waiting", "tasks")
    await fresh.cli("daemon", "stop")
    with closing(sqlite3.connect(fresh.home.database)) as database, database:
        database.execute("UPDATE events SET event = x'ff' WHERE session = 's-2' AND seq = 3")

    assert (await fresh.cli("wait", "run-1", "--json")).json["result"] == "Told."
    assert "can't be read" in (await fresh.get("task-1")).error


async def test_a_read_only_command_is_made_again_but_a_wait_is_not(fresh):
    os.mkfifo(pipe := fresh.workspace / "pipe")
    await fresh.cli("daemon", "start")
    for name, command in (("reads", "cat pipe"), ("waits", "sleep 999")):
        run = await fresh.start(model=script(fresh, [shell(command), "Ok."], name))
        await fresh.until_event(run.id, "tool_started")

    await crash(fresh)

    await asyncio.to_thread(pipe.write_text, "read at last")
    assert (await fresh.cli("wait", "run-1", "run-2")).code == 0
    [read], [wait] = [await fresh.events(run, "tool_finished") for run in ("run-1", "run-2")]
    assert (read.output.splitlines()[0], wait.status) == ("read at last", "interrupted")
