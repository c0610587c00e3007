"""Defaults that depend on what this machine, or the daemon's container, has to give."""

import os
import resource
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_PLENTY_OF_PROCESSES = 2048


def default_max_memory_mib(system: Path = Path("/")) -> int:
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limits = _cgroup_limits(system, "memory", ("memory.max", "memory.limit_in_bytes"))
    return min([installed, *limits]) * 3 // 4 >> 20


def default_max_processes(system: Path = Path("/")) -> int:
    """At most half of what the system allows, which the daemon and the other runs share."""
    allowed = [resource.getrlimit(resource.RLIMIT_NPROC)[0], *_cgroup_limits(system, "pids", ("pids.max",))]
    return min([_PLENTY_OF_PROCESSES, *(each // 2 for each in allowed if each > 1)])


def _cgroup_limits(system: Path, controller: str, files: tuple[str, ...]) -> Iterator[int]:
    """Those of the daemon's cgroup and of each one above it, in either version of cgroups."""
    try:
        lines = (system / "proc/self/cgroup").read_text(errors="replace").splitlines()
    except OSError:
        return
    for _, controllers, group in (line.split(":", 2) for line in lines):
        if controllers and controller not in controllers.split(","):
            continue
        own = Path(group.lstrip("/"))
        for folder in (own, *own.parents):
            for name in files:
                # No limit reads "max".
                with suppress(OSError, ValueError):
                    yield int((system / "sys/fs/cgroup" / controllers / folder / name).read_text())
