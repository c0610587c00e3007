"""Measuring what processes use. Call these in a thread. A process that can't be read counts for nothing."""

import os
import stat
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from blitzd.system.process_marks import PROCESS_ERRORS

BLOCK_BYTES = 512
"""The unit of `st_blocks`."""


@dataclass
class Usage:
    threads: int = 0
    private: int = 0
    """Bytes of memory, swapped or not, that no file backs. A page counts once for each process with it."""
    shared: int = 0
    """Bytes of shared memory that is mapped, counted likewise."""
    memory_files: int = 0
    """Bytes in memfds and in the sandbox's own /dev/shm, mapped or not."""
    deleted_files: int = 0
    """Bytes on disk of files that are deleted but still open."""

    @property
    def memory(self) -> int:
        # Mapped shared memory is mostly those same files.
        return self.private + max(self.shared, self.memory_files)


def measure(processes: Sequence[psutil.Process], *, sandboxed: bool) -> Usage:
    """Cheap, and errs high on memory: see `exact_memory`."""
    usage = Usage()
    if sys.platform != "linux":
        for process in processes:
            with suppress(*PROCESS_ERRORS):
                usage.private += process.memory_info().rss
                usage.threads += process.num_threads()
        return usage
    seen: set[tuple[int, int]] = set()
    for process in processes:
        status = _numbers(process.pid, "status")
        usage.threads += status.get("Threads", 0)
        usage.private += status.get("RssAnon", 0) + status.get("VmSwap", 0)
        usage.shared += status.get("RssShmem", 0)
        _add_nameless_files(usage, process.pid, seen)
    if sandboxed:
        usage.memory_files += _own_shm_bytes(processes)
    return usage


def exact_memory(processes: Sequence[psutil.Process], usage: Usage) -> int:
    """With a page that forked processes share counted once. The kernel walks every page for this."""
    if sys.platform != "linux":
        return usage.memory
    exact = Usage(memory_files=usage.memory_files)
    for process in processes:
        # Old kernels don't split Pss, and a process that forbids tracing shows only its status.
        found = _numbers(process.pid, "smaps_rollup") or _numbers(process.pid, "status")
        exact.private += found.get("Pss_Anon", found.get("Pss", found.get("RssAnon", 0)))
        exact.private += found.get("SwapPss", found.get("VmSwap", 0))
        exact.shared += found.get("Pss_Shmem", 0)
    return exact.memory


def bytes_written(processes: Sequence[psutil.Process]) -> int:
    """To any disk, by these and by the children that they have waited for. Only Linux tells."""
    return sum(_numbers(process.pid, "io").get("write_bytes", 0) for process in processes)


def _numbers(pid: int, file: str) -> dict[str, int]:
    """The `Name: 12` and `Name: 12 kB` lines of a file in /proc, with sizes in bytes."""
    try:
        lines = Path(f"/proc/{pid}/{file}").read_text(errors="replace").splitlines()
    except OSError:
        return {}
    return {
        words[0].rstrip(":"): int(words[1]) * (1024 if words[-1] == "kB" else 1)
        for words in map(str.split, lines)
        if len(words) > 1 and words[1].isdecimal()
    }


def _add_nameless_files(usage: Usage, pid: int, seen: set[tuple[int, int]]) -> None:
    with suppress(OSError), os.scandir(f"/proc/{pid}/fd") as descriptors:
        for descriptor in descriptors:
            with suppress(OSError):
                target = os.readlink(descriptor)  # noqa: PTH115  # A Path for each would double the cost.
                if not target.endswith(" (deleted)") or target.startswith("/dev/"):
                    continue
                found = descriptor.stat()
                if stat.S_ISREG(found.st_mode) and (found.st_dev, found.st_ino) not in seen:
                    seen.add((found.st_dev, found.st_ino))
                    if target.startswith("/memfd:"):
                        usage.memory_files += found.st_blocks * BLOCK_BYTES
                    elif target.startswith("/tmp/") and not found.st_nlink:
                        usage.deleted_files += found.st_blocks * BLOCK_BYTES


def _own_shm_bytes(processes: Sequence[psutil.Process]) -> int:
    """The sandbox's /dev, with /dev/shm in it, is a tmpfs of its own. Its launcher sees the machine's."""
    machines = Path("/dev").stat().st_dev
    for process in processes:
        with suppress(OSError):
            dev = Path(f"/proc/{process.pid}/root/dev")
            if dev.stat().st_dev != machines:
                found = os.statvfs(dev)
                return (found.f_blocks - found.f_bfree) * found.f_frsize
    return 0
