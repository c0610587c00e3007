"""Measuring the memory, processes and temp space that commands use. Call these in a thread."""

import os
import shutil
import stat
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from blitzd.fs import paths
from blitzd.fs.paths import real
from blitzd.process.tree import PROCESS_ERRORS

BLOCK_BYTES = 512
"""The unit of `st_blocks`."""

# An empty file takes an inode, and a disk can run out of those too.
_MIN_ENTRY_BYTES = 4096
_FEW_ENTRIES = 200
# About 50 times what it takes to stat one entry.
_REST_SECONDS_PER_ENTRY = 0.0003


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
    """Cheap, and errs high on memory: see `exact_memory`. A process that can't be read counts as zero."""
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
    """Memory, counting once each page that forked processes share. Slow: the kernel walks every page."""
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
    """Bytes written to any disk by the processes and the children that they have reaped. 0 but on Linux."""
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
    """Bytes in the sandbox's /dev, a tmpfs that holds /dev/shm. The launcher process sees the machine's."""
    machines = Path("/dev").stat().st_dev
    for process in processes:
        with suppress(OSError):
            dev = Path(f"/proc/{process.pid}/root/dev")
            if dev.stat().st_dev != machines:
                found = os.statvfs(dev)
                return (found.f_blocks - found.f_bfree) * found.f_frsize
    return 0


class TempFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._bytes = self._entries = self._free = 0
        self._walked = 0.0

    def size(self, limit: int) -> int:
        """Bytes, exact if over `limit`. A large folder is walked only if it may be over, or now and then."""
        free = free_bytes(self.path)
        # It has grown by no more than the disk has lost, unless something else was deleted meanwhile.
        may_be_over = self._bytes + max(self._free - free, 0) > limit
        has_rested = time.monotonic() - self._walked > self._entries * _REST_SECONDS_PER_ENTRY
        if may_be_over or has_rested or self._entries < _FEW_ENTRIES:
            sizes = [_size(found) for _, found in self._walk()]
            self._bytes, self._entries, self._free = sum(sizes), len(sizes), free
            self._walked = time.monotonic()
        return self._bytes

    def written_since(self, moment: float) -> int:
        return sum(size for size, _ in self._files_since(moment))

    def clear_since(self, moment: float, limit: int) -> None:
        """Delete the bulk of what was written since `moment`, largest first, and get back under `limit`.

        The small files that this spares may be another command's.
        """
        files = sorted(self._files_since(moment), reverse=True)
        excess = max(sum(size for size, _ in files) * 9 // 10, self.size(0) - limit)
        for size, name in files:
            if excess <= 0:
                break
            paths.unlock(Path(name).parent)
            paths.remove(Path(name))
            excess -= size

    def _files_since(self, moment: float) -> list[tuple[int, str]]:
        # Not mtime, which tar and cp set back. Folders stay: another sandbox may have a mount on one.
        return [
            (_size(found), name)
            for name, found in self._walk()
            if found.st_ctime >= moment and stat.S_ISREG(found.st_mode)
        ]

    def _walk(self) -> Iterator[tuple[str, os.stat_result]]:
        folders = [str(real(self.path))]
        while folders:
            with suppress(OSError), os.scandir(folders.pop()) as entries:
                for entry in entries:
                    with suppress(OSError):
                        found = entry.stat(follow_symlinks=False)
                        if stat.S_ISDIR(found.st_mode):
                            folders.append(entry.path)
                        yield entry.path, found


def free_bytes(path: Path) -> int:
    """Free bytes on the disk where `path` is, or would be made."""
    try:
        return shutil.disk_usage(path).free
    except OSError:
        return free_bytes(path.parent) if path != path.parent else 0


def _size(found: os.stat_result) -> int:
    names = max(found.st_nlink, 1) if stat.S_ISREG(found.st_mode) else 1
    return max(found.st_blocks * BLOCK_BYTES // names, _MIN_ENTRY_BYTES)
