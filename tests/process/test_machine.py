"""How the daemon gets on with the system around it. The system's own programs and errors are stood in for."""

import asyncio
import errno
import os
import subprocess
import sys

import psutil
import pytest

from blitz.errors import UsageError
from blitzd.core.caller import require_access
from blitzd.daemon import reaping
from blitzd.process.awake import kept_awake
from blitzd.process.tree import ProcessTree, birth
from blitzd.settings.schema import default_max_memory_mib, default_max_processes


@pytest.mark.parametrize(
    ("groups", "memory", "pids"),
    [
        ("0::/a/b", "a/memory.max", "a/b/pids.max"),
        ("4:memory:/a\n8:pids:/\n0::/", "memory/a/memory.limit_in_bytes", "pids/pids.max"),
    ],
)
def test_the_default_limits_stay_within_a_cgroup_s(tmp_path, groups, memory, pids):
    files = {"a/b/memory.max": "max", memory: 400 * 2**20, pids: 100}
    files = {"proc/self/cgroup": groups} | {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")

    assert (default_max_memory_mib(tmp_path), default_max_processes(tmp_path)) == (300, 50)


@pytest.mark.skipif(sys.platform != "linux", reason="GNOME")
async def test_on_gnome_only_suspending_is_inhibited(tmp_path, monkeypatch):
    os.mkfifo(held := tmp_path / "held")
    for name in ("gnome-session-inhibit", "systemd-inhibit"):
        (tmp_path / name).write_text(f'#!/bin/sh\nexec > {held}; echo "$@"; cat')
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")

    async with kept_awake():
        inhibitor = await asyncio.to_thread(held.open)
        assert (await asyncio.to_thread(inhibitor.readline)).startswith("--inhibit suspend --app-id")
    with inhibitor:
        assert await asyncio.to_thread(inhibitor.read) == ""


def test_a_folder_that_macos_protects_is_refused_with_the_remedy(tmp_path, monkeypatch):
    def refuse(_):
        raise PermissionError(errno.EPERM, "Operation not permitted")

    with monkeypatch.context() as patched:
        patched.setattr(os, "scandir", refuse)
        patched.setattr(sys, "platform", "darwin")
        with pytest.raises(UsageError, match="Full Disk Access") as caught:
            require_access(tmp_path)

    assert os.path.realpath(sys.executable) in str(caught.value)


def test_a_process_that_psutil_fails_to_read_stops_no_search(tmp_path, monkeypatch):
    def fail(_):
        raise SystemError("returned a result with an exception set")

    for method in ("environ", "cmdline"):
        monkeypatch.setattr(psutil.Process, method, fail)
    tree = ProcessTree()
    with (
        subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as ours,
        subprocess.Popen(["cat"], stdin=subprocess.PIPE),
    ):
        tree.follow(ours.pid)
        (tmp_path / f"{ours.pid}-{birth(psutil.Process(ours.pid))}").touch()

        assert [each.pid for each in tree.living()] == [ours.pid]
        assert [each.pid for each in reaping._Orphans(tmp_path).living()] == [ours.pid]
