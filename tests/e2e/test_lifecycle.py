"""The daemon's process: its supervisor, what it leaves behind, and clients that outlive it."""

import asyncio
import json
import signal
import subprocess
import sys

import psutil
import pytest

from blitz import __version__
from blitz.errors import UnavailableError
from blitz.v1.worktree_service_pb2 import MergeWorktreeRequest
from blitzctl.connection.reconnecting import refuse_unless_repeatable
from blitzd.process.tree import MARK, birth
from tests.support.blitz import BIN, Installation, finish, read_until
from tests.support.processes import Lifeline

pytestmark = pytest.mark.long

ASK = {"calls": [{"tool": "ask_user_question", "arguments": {"question": "Well?"}}]}


def script(blitz, *replies):
    blitz.env["BLITZ_MODEL"] = f"script/{blitz.write('../replies.yaml', json.dumps(replies))}"


def site(folder, code):
    """An environment in which each Python runs this code first."""
    folder.mkdir()
    (folder / "sitecustomize.py").write_text(code)
    return {"PYTHONPATH": str(folder)}


def of_version(tmp_path, version):
    return site(tmp_path / version, f"import blitz; blitz.__version__ = '{version}'")


async def status(blitz, **options):
    return (await blitz.cli("daemon", "status", "--json", **options)).json


async def until(condition):
    """For what no client may be there to see."""
    while not condition():
        await asyncio.sleep(0.01)


async def successor(blitz, number=signal.SIGKILL):
    """End the daemon, and wait until another holds the home."""
    old = blitz.installation.daemon
    old.send_signal(number)
    await until(lambda: blitz.installation.daemon not in (None, old))


@pytest.mark.cold_start
async def test_the_supervisor_restarts_it_with_no_client_and_tells_a_crash_from_a_kill(fresh, tmp_path):
    spy = (
        "import sys\n"
        "def spy(frame, event, _):\n"
        "    if event == 'call' and frame.f_code.co_name == 'serve':\n"
        "        sys.setprofile(None)\n"
        f"        print(frame.f_locals['after_crash'], file=open('{tmp_path}/told', 'a'), flush=True)\n"
        "sys.addaudithook(lambda event, _: event == 'os.truncate' and 'blitzd.daemon.server' in sys.modules"
        " and sys.setprofile(spy))"
    )
    await fresh.cli("daemon", "start", env=site(tmp_path / "site", spy))
    (supervisor,) = fresh.installation.supervisors
    supervisor.send_signal(signal.SIGHUP)

    await successor(fresh, signal.SIGSEGV)
    await until(fresh.client.is_up)
    for _ in range(4):  # All but the first strike as it starts.
        await successor(fresh)
    await until(fresh.client.is_up)

    assert (tmp_path / "told").read_text().split() == ["False", "True", "False"]
    assert fresh.home.log.read_text().count("Segmentation fault") == 1
    assert fresh.installation.supervisors == [supervisor] == [fresh.installation.daemon.parent()]
    fresh.installation.daemon.terminate()
    await until(lambda: not fresh.installation.supervisors)
    assert fresh.installation.daemon is None


@pytest.mark.parametrize("sandbox", ["off", ""])
async def test_no_process_of_a_killed_daemon_stays(fresh, request, sandbox):
    if not sandbox:
        request.getfixturevalue("sandboxed")
    lifeline = Lifeline(fresh.workspace)
    command = (
        "exec 3>lifeline; (setsid sleep 999 &); (env -i sleep 999 &); "
        "exec env -i sh -c 'setsid sleep 999 & echo up >&3; sleep 999 & wait'"
    )
    script(fresh, {"calls": [{"tool": "run_shell_command", "arguments": {"command": command}}]}, "Went on.")
    await fresh.cli("--bg", "--permission-mode", "bypass", "go", env={"BLITZ_SANDBOX": sandbox})
    await lifeline.held()

    # With the supervisor gone too, it falls to a client.
    fresh.installation.daemon.parent().kill()
    fresh.installation.daemon.kill()
    ended = await fresh.cli("wait", "run-1", "--json")

    assert lifeline.is_released()
    assert ended.json["result"] == "Went on."


@pytest.mark.cold_start
async def test_reaping_spares_strangers_and_lets_git_finish(fresh, tmp_path):
    await fresh.cli("daemon", "start")
    (register,) = fresh.home.processes.iterdir()
    other = Installation(tmp_path / "other")
    other.env[MARK] = register.name  # As when an agent's command starts it.
    other.start()
    reused, ours = (subprocess.Popen(["sleep", "999"], start_new_session=True) for _ in range(2))
    git = subprocess.Popen(["/bin/cat"], stdin=subprocess.PIPE, env={MARK: f"{register.name}+git"})
    try:
        (register / f"{reused.pid}-{birth(psutil.Process(reused.pid)) - 1}").touch()
        (register / f"{ours.pid}-{birth(psutil.Process(ours.pid))}").touch()
        others = other.daemon, other.supervisors

        fresh.installation.daemon.kill()
        assert await asyncio.to_thread(ours.wait) == -signal.SIGTERM
        git.communicate()
        await until(fresh.client.is_up)

        assert (git.returncode, reused.poll()) == (0, None)
        assert (other.daemon, other.supervisors) == others
    finally:
        for process in (reused, ours, git):
            process.kill()
            process.wait()
        other.stop()


async def test_clients_ride_through_a_kill_and_a_restart_but_leave_at_a_stop(fresh):
    script(fresh, ASK, ASK, "Done.")
    await fresh.cli("--bg", "go")
    follower = await fresh.spawn("logs", "-f", "--json", "s-1")
    waiter = await fresh.spawn("wait", "run-1")
    seen = await read_until(follower.stdout, "request_opened")
    await waiter.stderr.readline()

    fresh.installation.daemon.kill()
    assert (await fresh.cli("daemon", "restart")).code == 0
    await fresh.cli("answer", "req-1", "Yes")
    seen += await read_until(follower.stdout, "request_opened")
    stopped = await fresh.cli("daemon", "stop")
    followed, waited = await finish(follower), await finish(waiter)

    events = [json.loads(line) for line in (seen + followed.out).splitlines()]
    numbers = [event["seq"] for event in events if event["seq"]]
    assert numbers == list(range(1, len(numbers) + 1))
    for told in (stopped, followed, waited):
        assert "blitz daemon start" in told.err
    assert (followed.code, waited.code, fresh.installation.daemon) == (1, 1, None)
    await fresh.cli("answer", "req-2", "Yes")
    assert (await fresh.end("run-1")).result == "Done."


async def test_a_newer_client_replaces_the_daemon_and_an_older_one_never_does(fresh, tmp_path):
    script(fresh, ASK, "Done.")
    newer = of_version(tmp_path, "0.10.0")
    await fresh.cli("--bg", "go")
    attached = await fresh.spawn("wait", "run-1", "--json")
    await attached.stderr.readline()
    assert (await status(fresh, env=newer))["version"] == __version__

    clients = await asyncio.gather(*(fresh.cli("agents", env=newer) for _ in range(3)))
    refused = await fresh.cli("daemon", "restart")
    await fresh.cli("answer", "req-1", "Yes")

    assert [client.code for client in clients] == [0, 0, 0]
    assert (
        "".join(client.err for client in clients)
        == f"Replacing the daemon, version {__version__}, with 0.10.0.\n"
    )
    assert (refused.code, (await status(fresh))["version"]) == (1, "0.10.0")
    assert fresh.home.log.read_text().count("listens on") == 2
    assert (await finish(attached)).json["result"] == "Done."


@pytest.mark.parametrize("command", [["agents"], ["daemon", "restart"]])
async def test_a_client_names_a_frozen_daemon_and_goes_on_once_the_remedy_is_taken(fresh, command):
    fresh.installation.start()
    (frozen := fresh.installation.daemon).suspend()
    client = await fresh.spawn(*command)

    try:
        await read_until(client.stderr, f"`kill -9 {frozen.pid}`")
    finally:
        frozen.kill()

    assert (await finish(client)).code == 0


async def test_a_forwarded_socket_with_nothing_behind_it_is_named(fresh):
    path = fresh.home.socket
    fresh.home.prepare()
    async with await asyncio.start_unix_server(lambda _, writer: writer.close(), path):
        refused = await fresh.cli("agents", env={"BLITZ_SOCKET": str(path)})

    assert (refused.code, "does not answer as a daemon of Blitz" in refused.err) == (1, True)


@pytest.mark.skipif(sys.platform != "linux", reason="systemd is for Linux")
@pytest.mark.cold_start
async def test_with_a_unit_clients_go_through_its_manager_unless_it_is_older(fresh, tmp_path):
    systemctl = tmp_path / "bin/systemctl"
    systemctl.parent.mkdir()
    systemctl.write_text(
        f'#!/bin/sh\ncase "$*" in *restart*)\necho "$2" >> {tmp_path}/asked\n'
        f"env -u PYTHONPATH setsid {BIN}/blitzd >/dev/null 2>&1 &\nesac"
    )
    systemctl.chmod(0o755)
    fresh.env["PATH"] = f"{systemctl.parent}:{fresh.env['PATH']}"
    await fresh.cli("daemon", "install")
    await until(fresh.client.is_up)

    fresh.installation.daemon.kill()
    managed = (await fresh.cli("daemon", "start", "--json")).json
    replaced = await fresh.cli("daemon", "start", "--json", env=of_version(tmp_path, "9.0"))

    assert (managed["on_demand"], replaced.json["on_demand"], replaced.json["version"]) == (
        False,
        True,
        "9.0",
    )
    assert "blitz daemon install" in replaced.err
    assert (tmp_path / "asked").read_text().split() == ["restart"] * 3


def test_a_merge_is_never_sent_twice():
    with pytest.raises(UnavailableError, match="git log"):
        refuse_unless_repeatable(MergeWorktreeRequest())


@pytest.mark.cold_start
async def test_a_stop_holds_even_if_a_step_loses_its_cancellation(fresh, tmp_path):
    loses_it = """
import asyncio, contextlib, sys
if "--supervised" in sys.orig_argv:
    from blitzd.drivers import converse

    async def head_start(run, checkout):
        with contextlib.suppress(asyncio.CancelledError):
            await run.log.append(converse.Notice(text="Stop me."))
            await asyncio.Event().wait()

    converse.give_head_start = head_start
"""
    script(fresh, {"text": "Never.", "delay": 999})
    await fresh.cli("--bg", "go", env=site(tmp_path / "site", loses_it))
    assert (await fresh.until_event("run-1", "notice")).text == "Stop me."

    assert (await fresh.stop("run-1")).state == "stopped"
