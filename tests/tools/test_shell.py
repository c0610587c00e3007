import asyncio
import os
import re
import shutil
import sys
from dataclasses import replace

import psutil
import pytest

from blitzd.process.output import FILE_BYTES
from blitzd.sandbox.backend import find_backend
from blitzd.sandbox.policy import SandboxPolicy
from blitzd.sandbox.sandbox import Sandbox, SandboxSession
from blitzd.tools.grep import Grep
from blitzd.tools.read_file import ReadFile
from blitzd.tools.shell import ManageBackgroundProcess, RunShellCommand

DAEMON = f"""{sys.executable} -Sc '
import os, time
if not os.fork():
    os.setsid()
    if pid := os.fork():
        print(pid)
    else:
        time.sleep(999)
else:
    os.wait()
'"""


@pytest.fixture(autouse=True, params=["unconfined", "sandboxed"])
async def both_ways(request, bench, tmp_path, require):
    sandbox_session = SandboxSession(tmp_path / "temp")
    if request.param == "sandboxed":
        require("bwrap")
        sandbox_policy = SandboxPolicy(
            bench.root, writable=[], readable=[], hidden=[], frozen=[], network="ask"
        )
        sandbox = Sandbox(await find_backend(bench.env, bench.root), sandbox_policy, sandbox_session)
        bench.workdir = replace(bench.workdir, sandbox=sandbox)
    yield
    await sandbox_session.close()


def sh(command, **more):
    return RunShellCommand(command=command, **more)


def manage(action, id="proc-1", **more):
    return ManageBackgroundProcess(action=action, id=id, **more)


async def survivors(bench):
    """Found by their folder, because the sandbox numbers its processes by itself."""
    if bench.workdir.sandbox:
        await bench.workdir.sandbox.session.standbys.close()
    return [each for each in psutil.process_iter(["cwd"]) if each.info["cwd"] == str(bench.root)]


async def read_until(bench, text, words):
    while words not in text:
        text += "\n" + await bench.text(manage("read", wait_seconds=60))
    return text


async def test_output_and_exit_code(bench):
    bench.env["X"] = "2"
    result = await bench.call(sh("[[ $X ]] && echo $X; pwd >&2; printf 'a\\0\\351'; exit 3"))
    assert result.text == f"2\n{bench.root}\na\ufffd\ufffd\n[exit 3]"
    assert (result.failed, result.brief) == (True, "exit 3")
    assert "killed by signal 9" in await bench.text(sh("kill -9 $$"))


async def test_nothing_waits_for_a_person(bench):
    result = await bench.call(sh("cat"))
    assert (result.text, result.failed) == ("[No output.]\n[exit 0]", False)
    bench.git("init")
    commit = await bench.call(sh("git -c user.name=T -c user.email=t@example.com commit --allow-empty"))
    assert commit.failed
    assert "empty commit message" in commit.text
    assert (await bench.call(sh("read < /dev/tty"))).failed


@pytest.mark.parametrize(
    "command",
    [
        "sleep 999 & echo $!",
        "nohup sleep 999 >/dev/null 2>&1 & echo $!",
        "env -i /bin/sleep 999 & echo $!",
        DAEMON,
    ],
    ids=["plain", "nohup", "no environment", "daemon"],
)
async def test_children_left_behind_end_with_the_command(bench, command):
    result = await bench.call(sh(command))
    assert not await survivors(bench)
    assert "background: true" in result.text
    assert not result.failed


async def test_a_command_leaves_the_processes_of_others_alone(bench):
    slow = asyncio.create_task(bench.call(sh("sleep 999 & until [ -e go ]; do sleep 0.01; done")))
    await bench.call(sh("touch go; echo up; sleep 999", background=True))
    await slow
    assert bench.workdir.processes.running == 1


async def test_a_timeout_is_a_failure(bench):
    result = await bench.call(sh("sleep 999", timeout_seconds=0.1))
    assert result.failed
    assert "Timed out after 0.1s" in result.text


async def test_cancelling_returns_once_even_the_stubborn_are_gone(bench, monkeypatch):
    monkeypatch.setattr("blitzd.process.tree._GRACE_SECONDS", 0.1)
    pipe = bench.root / "pids"
    os.mkfifo(pipe)
    call = asyncio.create_task(
        bench.call(sh(f"trap '' TERM; {DAEMON} > d; sleep 999 & echo $$ $! $(<d) > pids; wait"))
    )
    await asyncio.to_thread(pipe.read_text)
    assert len(await survivors(bench)) >= 3
    while not call.done():
        call.cancel()
        await asyncio.wait([call], timeout=0.02)
    assert call.cancelled()
    assert not await survivors(bench)


@pytest.mark.long
async def test_endless_output_is_bounded_and_its_end_is_seen(bench):
    text = await bench.text(sh("yes | head -c 70000000; echo the end"))
    assert text.endswith("y\nthe end\n[exit 0]")
    assert "first 64 MiB" in text
    assert [file.stat().st_size for file in bench.workdir.outputs.folder.iterdir()] == [FILE_BYTES]
    assert (await bench.call(sh("yes", timeout_seconds=0.1))).brief == "timed out"


async def test_a_progress_bar_leaves_its_last_state(bench):
    command = r"printf '\r\033[2K\033[32m%d\033[0m' $(seq 50000); printf '\nerror\r\n'"
    assert await bench.text(sh(command)) == "50000\nerror\n[exit 0]"


async def test_the_middle_of_a_long_log_can_be_read(bench):
    text = await bench.text(sh("seq 750000; echo error: it broke; exit 1"))
    assert text.startswith("1\n2\n")
    assert text.endswith("750000\nerror: it broke\n[exit 1]")
    path = re.search(r"is in (.+);", text)[1]
    assert await bench.text(Grep(pattern="^400000$", path=path)) == f"{path}:400000:400000"
    assert (await bench.text(ReadFile(path=path, offset=400_000, limit=1))).startswith("400000\t400000\n")


async def test_commands_that_cannot_start(bench):
    assert not (await bench.call(sh(": " + "x" * 120_000))).failed
    assert "create_file" in await bench.error(sh(": " + "x" * 200_000))
    assert "NUL" in await bench.error(sh("echo \0"))
    shutil.rmtree(bench.root)
    assert "No such file" in await bench.error(sh("true"))
    assert "No such file" in await bench.error(sh("true", background=True))


async def test_a_background_process_is_read_listed_and_stopped(bench):
    os.mkfifo(bench.root / "go")
    started = await bench.text(sh("echo pid $$; read < go; printf second; sleep 999", background=True))
    assert started.endswith("[proc-1: running]")
    await read_until(bench, started, "pid")
    assert await bench.text(manage("read")) == "[No new output.]\n[proc-1: running]"

    await bench.call(sh("echo > go"))
    assert await bench.text(manage("read", wait_seconds=60)) == "second\n[proc-1: running]"
    assert (await bench.text(manage("list"))).startswith("proc-1 (running): echo pid")
    assert "proc-1" in await bench.error(manage("stop", "proc-9"))

    stopped = await bench.call(manage("stop"))
    assert (stopped.brief, stopped.failed) == ("proc-1: stopped", False)
    assert not await survivors(bench)


async def test_a_background_process_that_fails_says_so(bench):
    text = await bench.text(sh("echo port in use; exit 1", background=True))
    assert "port in use" in await read_until(bench, text, "[proc-1: exit 1]")


async def test_a_background_command_lasts_as_long_as_its_children(bench):
    await read_until(bench, await bench.text(sh("sleep 999 & echo pid $!", background=True)), "pid")
    assert bench.workdir.processes.running == 1
    assert await survivors(bench)

    await bench.workdir.processes.close()

    assert not await survivors(bench)
    assert bench.workdir.processes.running == 0
    assert "proc-2" in await bench.text(sh("true", background=True))
