import asyncio
import os
import plistlib
import re
import shutil
import signal
import socket
import sqlite3
import stat
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from blitz.paths import Home
from blitz.transport import address
from blitzctl.connection.units import Launchd, Systemd
from blitzd.settings.schema import Daemon
from tests.support.blitz import finish, read_until
from tests.support.model_server import call, say
from tests.support.scripts import scripted


@pytest.mark.cold_start
@pytest.mark.long
async def test_twenty_clients_at_once_get_one_daemon(fresh):
    scripted(fresh, "[Hello.]")

    clients = await asyncio.gather(*(fresh.cli("--json", f"prompt {n}") for n in range(20)))

    assert {client.json["id"] for client in clients} == {f"run-{n}" for n in range(1, 21)}
    assert {client.json["result"] for client in clients} == {"Hello."}
    assert fresh.home.log.read_text().count("listens on") == 1


@pytest.mark.cold_start
async def test_commands_see_the_callers_environment_and_not_the_daemons(fresh, tmp_path):
    scripted(fresh, "[{calls: [{tool: run_shell_command, arguments: {command: 'which-shell > seen'}}]}, Ok.]")
    program = tmp_path / "bin/which-shell"
    program.parent.mkdir()
    program.write_text('#!/bin/sh\necho "$X ${ONLY_DAEMON-}"')
    program.chmod(0o755)
    await fresh.cli("daemon", "start", env={"X": "1", "ONLY_DAEMON": "leaked"})

    env = {"X": "2", "PATH": f"{program.parent}:{fresh.env['PATH']}"}
    await fresh.cli("--permission-mode", "bypass", "go", env=env)

    assert fresh.read("seen") == "2 \n"


@pytest.mark.parametrize("home_name", ["h" * 120, "mön 100% a#b?"])
@pytest.mark.long
async def test_any_home_works_and_is_private(fresh):
    scripted(fresh, "[Hello.]")

    assert (await fresh.cli("go")).out == "Hello.\n"

    assert (await fresh.cli("daemon", "status", "--json")).json["socket"] == str(fresh.home.socket)
    for folder in (fresh.home.root, fresh.home.socket.parent):
        assert stat.S_IMODE(folder.stat().st_mode) == 0o700


@pytest.mark.parametrize(
    ("config", "cause"), [("[blitz\n", "line 1"), ('[blitz]\nmax_turns = "many"', "blitz.max_turns")]
)
async def test_a_daemon_that_cannot_start_says_why(fresh, config, cause):
    fresh.home.config.write_text(config)

    finished, doctor = await fresh.cli("agents"), await fresh.cli("doctor")

    assert (finished.code, doctor.code) == (2, 1)
    assert finished.err.startswith(f"error: {fresh.home.config}")
    assert cause in finished.err
    assert cause in doctor.out


@pytest.mark.long
async def test_status_never_starts_it_and_ids_outlive_it(fresh):
    scripted(fresh, "[Hello.]")
    down = await fresh.cli("daemon", "status", "--json")
    alone = await fresh.cli(program="blitzctl")
    assert (down.code, down.json["pid"], fresh.installation.daemon) == (1, None, None)
    assert "not running" in alone.out

    await fresh.cli("one")
    await fresh.cli("two")
    await fresh.cli("sessions", "rm", "s-2")
    before = (await fresh.cli("daemon", "status", "--json")).json
    after = (await fresh.cli("daemon", "restart", "--json")).json
    await fresh.cli("three")

    assert before["pid"] != after["pid"] == fresh.installation.daemon.pid
    assert [(run["id"], run["session"]) for run in (await fresh.cli("runs", "--json")).json] == [
        ("run-3", "s-3"),
        ("run-1", "s-1"),
    ]
    assert "run-3 done" in (await fresh.cli("daemon", "logs", "-n", "1")).out


async def test_a_second_daemon_refuses_to_start(blitz):
    second = await blitz.cli(program="blitzd")

    assert (second.code, "already running" in second.err) == (1, True)
    assert (await blitz.cli("daemon", "status")).code == 0


@pytest.mark.long
async def test_a_daemon_started_on_demand_leaves_only_when_idle(fresh):
    fresh.configure("[daemon]\nidle_timeout = 1")
    scripted(fresh, "[{text: Slow., delay: 2}]")
    await fresh.cli("--bg", "go")

    await asyncio.to_thread(fresh.installation.wait_until_gone)

    fresh.configure()
    assert (await fresh.cli("show", "run-1", "--json")).json["state"] == "done"


@pytest.mark.cold_start
@pytest.mark.long
async def test_a_daemon_that_crashes_as_it_starts_says_why(fresh):
    await fresh.cli("daemon", "start")
    await fresh.cli("daemon", "stop")
    with closing(sqlite3.connect(fresh.home.database)) as database:
        database.execute("DROP TABLE spend")

    assert "no such table: spend" in (await fresh.cli("agents")).err


async def test_a_named_socket_is_never_started(fresh, blitz, tmp_path):
    nobody = await fresh.cli("agents", env={"BLITZ_SOCKET": str(tmp_path / "none.sock")})
    forwarded = await fresh.cli("daemon", "status", "--json", env={"BLITZ_SOCKET": str(blitz.home.socket)})

    assert (nobody.code, "BLITZ_SOCKET" in nobody.err, fresh.installation.daemon) == (1, True, None)
    assert forwarded.json["pid"] == blitz.installation.daemon.pid


async def test_it_serves_health_and_reflection(blitz):
    with grpc.insecure_channel(address(blitz.home.socket)) as channel:
        health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
        services = ProtoReflectionDescriptorDatabase(channel).get_services()

    assert health.status == health_pb2.HealthCheckResponse.SERVING
    assert {"blitz.v1.RunService", "blitz.v1.SessionService"} <= set(services)


async def test_a_call_sent_twice_takes_effect_once(blitz, model):
    model.script(call("run_shell_command", command="touch ran"), say("Done."))
    key = os.urandom(8).hex()

    runs = await asyncio.gather(*(blitz.start(mode="default", idempotency_key=key) for _ in range(4)))
    request = await blitz.request(runs[0].id)
    answers = [await blitz.answer(request.id, idempotency_key=f"{key}-answer") for _ in range(2)]

    assert len({run.id for run in runs}) == 1
    assert [answer.outcome for answer in answers] == ["approved", "approved"]
    assert (await blitz.end(runs[0].id)).state == "done"


@pytest.mark.long
async def test_a_background_start_does_not_wait_for_the_model_layer(fresh, tmp_path):
    fresh.configure(provider='route = "litellm"')
    never_loads = tmp_path / "site/sitecustomize.py"
    never_loads.parent.mkdir()
    never_loads.write_text(
        "import signal, sys\n"
        "sys.addaudithook(lambda event, args: event == 'import' and args[0] == 'litellm' and signal.pause())"
    )

    started = await fresh.cli("--bg", "go", env={"PYTHONPATH": str(never_loads.parent)})

    assert (started.code, started.out) == (0, "run-1\n")
    assert (await fresh.stop("run-1")).state == "stopped"


async def test_in_the_foreground_it_tells_systemd_when_it_is_ready(fresh, tmp_path_factory):
    path = str(tmp_path_factory.mktemp("n") / "s")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(path)
        daemon = await fresh.spawn(program="blitzd", env={"NOTIFY_SOCKET": path})

        assert await asyncio.to_thread(manager.recv, 100) == b"READY=1"

    assert fresh.client.is_up()
    # systemd would take a death by SIGHUP for a clean exit, and start no other.
    daemon.send_signal(signal.SIGHUP)
    daemon.terminate()
    assert (await finish(daemon)).code == 0


@pytest.mark.long
async def test_systemd_is_told_to_give_up_on_crashes_at_start_but_not_on_a_stall(fresh, tmp_path):
    hooks = tmp_path / "hooks"
    hooks.mkdir()
    (hooks / "sitecustomize.py").write_text(
        "import os, sys\n"
        "from blitz.errors import UnavailableError\n"
        "from blitzd.daemon import supervisor\n"
        "supervisor.MAX_FAILED_STARTS = 2\n"
        "def fail(event, args):\n"
        "    if event == 'import' and args[0] == 'blitzd.daemon.reaping':\n"
        "        raise UnavailableError('stalled') if 'STALL' in os.environ else RuntimeError\n"
        "sys.addaudithook(fail)"
    )
    managed = {"NOTIFY_SOCKET": str(tmp_path / "gone")}

    async def exit_codes(starts, **more):
        env = {**managed, "PYTHONPATH": str(hooks), **more}
        return [(await fresh.cli(program="blitzd", env=env)).code for _ in range(starts)]

    assert await exit_codes(4) == [1, 1, 2, 1]
    assert await exit_codes(3, STALL="1") == [75, 75, 75]
    # A start that succeeds ends the series. That the manager's socket is gone does not end the daemon.
    daemon = await fresh.spawn(program="blitzd", env=managed)
    await read_until(daemon.stderr, "listens on")
    daemon.terminate()
    assert (await finish(daemon)).code == 0
    assert await exit_codes(3) == [1, 1, 2]


@pytest.fixture
def verify(require, tmp_path):
    """What systemd finds wrong with a unit file."""

    def run(unit):
        command = [require("systemd-analyze"), "--user", "verify", "--recursive-errors=no", unit]
        found = subprocess.run(
            command, env={"XDG_RUNTIME_DIR": str(tmp_path)}, capture_output=True, text=True
        )
        return found.returncode, found.stderr

    return run


@pytest.mark.skipif(sys.platform != "linux", reason="systemd is for Linux")
@pytest.mark.parametrize("home_name", ['my "100%" home'])
async def test_install_writes_a_unit_that_systemd_accepts(fresh, tmp_path, verify):
    systemctl = tmp_path / "bin/systemctl"
    systemctl.parent.mkdir()
    systemctl.write_text(f'#!/bin/sh\necho "$@" >> {tmp_path}/asked')
    systemctl.chmod(0o755)
    env = {"PATH": f"{systemctl.parent}:{fresh.env['PATH']}"}
    unit = fresh.installation.user_home / ".config/systemd/user/blitzd.service"
    unit.parent.mkdir(parents=True)
    unit.touch()
    unit.chmod(0o666)

    installed = await fresh.cli("daemon", "install", env=env)
    verified, text, mode = verify(unit), unit.read_text(), stat.S_IMODE(unit.stat().st_mode)
    await fresh.cli("daemon", "uninstall", env=env)

    assert (installed.code, verified, mode) == (0, (0, ""), 0o644)
    assert r'my \"100%%\" home"' in text
    assert (tmp_path / "asked").read_text().splitlines() == [
        "--user daemon-reload",
        "--user enable blitzd.service",
        "--user restart blitzd.service",
        "--user disable --now blitzd.service",
    ]
    assert not unit.exists()


@pytest.mark.skipif(sys.platform != "linux", reason="systemd is for Linux")
def test_the_unit_can_run_a_python_whose_path_systemd_refuses(tmp_path, monkeypatch, verify):
    monkeypatch.setattr(sys, "executable", "/home/o'brien/${v}/python")
    unit = tmp_path / "blitzd.service"
    unit.write_text(Systemd().text(Home(tmp_path / "$home")))

    assert verify(unit) == (0, "")
    assert """ "/home/o'brien/$${v}/python" """ in unit.read_text()
    assert f'Environment="BLITZ_HOME={tmp_path}/$home"' in unit.read_text()


async def test_the_launchd_agent_names_this_home(fresh):
    agent = plistlib.loads(Launchd().text(fresh.home).encode())

    assert agent["EnvironmentVariables"] == {"BLITZ_HOME": str(fresh.home.root)}
    assert shutil.which(agent["ProgramArguments"][0])


def test_both_managers_wait_longer_than_a_stop_may_take():
    root = Path(__file__).parents[2]
    agent = plistlib.loads((root / "launchd/dev.blitz.blitzd.plist").read_bytes())
    unit = re.search(r"TimeoutStopSec=(\d+)", (root / "systemd/blitzd.service").read_text())

    with pytest.raises(ValueError, match="stop_timeout"):
        Daemon(stop_timeout=min(agent["ExitTimeOut"], int(unit[1])))


def test_the_launchd_agent_is_loaded_again_only_once_it_is_gone(tmp_path, monkeypatch):
    launchctl = tmp_path / "launchctl"
    # It is gone by the third time that it is looked for.
    launchctl.write_text(
        '#!/bin/sh\necho $1 >> "$0.log"\n[ $1 != print ] || [ $(grep -c print "$0.log") -lt 3 ]\n'
    )
    launchctl.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")

    Launchd().enable()
    Launchd().start()

    asked = (tmp_path / "launchctl.log").read_text().split()
    assert asked == ["enable", "bootout", "print", "print", "print", "bootstrap"]
