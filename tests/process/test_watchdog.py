"""Each runaway here ends by itself, at a small multiple of its limit."""

import sys
from dataclasses import replace
from functools import cache

import pytest

from blitzd.process import usage, watchdog

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="They read /proc, and use /dev/shm")

MIB = 2**20


@pytest.fixture(autouse=True)
def looking_often(monkeypatch):
    monkeypatch.setattr(watchdog, "_FIRST_PAUSE_SECONDS", 0.02)
    monkeypatch.setattr(watchdog, "_PAUSE_SECONDS", 0.02)
    monkeypatch.setattr(watchdog, "_PAUSE_PER_CPU_SECOND", 1)


def python(code):
    return f"python3 -ISc 'import os, time; {code}; time.sleep(30)'"


def signal(box, name):
    """Writes the file at most once: a watchdog's last check can outlast its command, and so the test."""
    return cache(lambda: box.write(name))


def limit(box, **limits):
    box.limits = replace(box.limits, **limits)


@pytest.mark.parametrize(
    ("command", "setting"),
    [
        (f"for n in 1 2 3; do {python('x = os.urandom(1024) * 16000')} & done; wait", "max_memory_mib"),
        ("head -c 50M /dev/zero > /dev/shm/big; sleep 30", "max_memory_mib"),
        ("trap '' TERM; f() { (($1)) && { f $(($1-1)) & f $(($1-1)) & }; sleep 30; }; f 5", "max_processes"),
        (python("[os.fork() or os._exit(0) for _ in range(40)]"), "max_processes"),
        ("exec 3> /tmp/big; rm /tmp/big; head -c 9M /dev/zero >&3; sleep 30", "max_temp_mib"),
    ],
    ids=["memory in sum", "shm", "fork bomb", "zombies", "deleted file"],
)
async def test_a_runaway_is_killed_and_the_model_is_told_the_setting(box, command, setting):
    limit(box, memory_mib=40, processes=20, temp_mib=4)
    assert f"sandbox.{setting}" in await box.fails(command, timeout_seconds=20)


async def test_memory_that_forked_processes_share_counts_once(box, monkeypatch):
    limit(box, memory_mib=60)
    exact_memory, release = watchdog.usage.exact_memory, signal(box, "measured")

    def measure_then_release(*arguments):
        exact = exact_memory(*arguments)
        release()
        return exact

    monkeypatch.setattr(watchdog.usage, "exact_memory", measure_then_release)
    box.write(
        "forks.py",
        "import os, time\nx = b'x' * (30 << 20)\nos.fork()\nos.fork()\n"
        "while not os.path.exists('measured'): time.sleep(0.01)",
    )
    await box.ok("python3 -IS forks.py", timeout_seconds=20)


async def test_filling_the_temp_folder_costs_only_the_command_that_did(box):
    limit(box, temp_mib=6)
    await box.ok("head -c 2M /dev/zero > /tmp/earlier")
    await box.start("head -c 1500K /dev/zero > /tmp/log; echo up; sleep 30", "up")

    told = await box.fails(
        "mkdir /tmp/d; : > /tmp/d/big; chmod 555 /tmp/d; head -c 9M /dev/zero > /tmp/d/big"
    )

    assert "temp space limit: $TMPDIR held more than 6 MiB" in told
    assert await box.ok("cd /tmp; ls earlier log; ls d") == "earlier\nlog"
    assert box.processes.running == 1


async def test_a_background_command_that_fills_it_spares_the_newer_one(box):
    limit(box, temp_mib=4)
    await box.start(
        "mkfifo /tmp/go; echo up; read < /tmp/go; head -c 9M /dev/zero > /tmp/big; sleep 30", "up"
    )

    await box.ok("touch /tmp/big; echo > /tmp/go; while [ -e /tmp/big ]; do sleep 0.02; done")

    await (filler := box.processes.by_id["proc-1"]).wait(20)
    assert filler.breach.brief == "over the temp space limit"


async def test_a_folder_that_is_over_a_lowered_limit_can_still_be_cleaned(box):
    await box.ok("head -c 3M /dev/zero > /tmp/big")
    limit(box, temp_mib=1)
    await box.ok("du /tmp/big > /tmp/sizes")
    await box.ok("rm /tmp/big")


async def test_a_command_is_stopped_before_the_disk_is_full(box, monkeypatch):
    big, release = box.root / "big", signal(box, "watched")

    def free_bytes(path):
        free = 12 * MIB - (big.exists() and big.stat().st_size)
        if path == box.outputs.folder:
            release()
        return free

    monkeypatch.setattr(watchdog, "free_bytes", free_bytes)

    in_workspace = await box.fails(
        "until [ -e watched ]; do sleep 0.01; done; head -c 9M /dev/zero > big; sleep 30", timeout_seconds=20
    )
    in_temp = await box.fails("head -c 13M /dev/zero > /tmp/big")

    assert "filling the disk" in in_workspace
    assert "filling the disk" in in_temp
    assert (big.exists(), (box.sandbox_session.temp / "big").exists()) == (True, False)


async def test_the_kernel_is_told_to_kill_a_command_first(box):
    await box.ok("until (($(< /proc/$$/oom_score_adj) >= 500)); do sleep 0.01; done", timeout_seconds=20)


def test_a_temp_folder_of_many_files_is_walked_only_if_it_may_be_over(tmp_path, monkeypatch):
    free = [100 * MIB]
    monkeypatch.setattr(usage, "free_bytes", lambda _: free[0])
    monkeypatch.setattr(usage, "_REST_SECONDS_PER_ENTRY", 60)
    for n in range(200):
        (tmp_path / str(n)).touch()
    folder = usage.TempFolder(tmp_path)
    before = folder.size(2 * MIB)
    (tmp_path / "big").write_bytes(b"x" * 2 * MIB)

    assert folder.size(2 * MIB) == before
    free[0] -= 2 * MIB
    assert folder.size(2 * MIB) > 2 * MIB
