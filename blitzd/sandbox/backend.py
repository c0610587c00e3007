"""Finding this machine's sandbox backend, and proving it with a trial run."""

import asyncio
import contextlib
import os
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from blitzd.core.concurrency import uncancellable
from blitzd.fs.paths import find_program, real
from blitzd.sandbox import remedies
from blitzd.sandbox.bubblewrap import Bubblewrap, SetupError
from blitzd.sandbox.policy import Layout, PathAccess, SandboxJob
from blitzd.sandbox.seatbelt import Seatbelt

Backend = Bubblewrap | Seatbelt

_SYSTEM_FOLDERS = ["/usr/bin", "/bin", "/usr/sbin", "/sbin", "/run/current-system/sw/bin"]
_tested_backends: dict[Backend, Backend] = {}


class SandboxUnavailableError(Exception):
    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause)
        self.cause = cause
        """One sentence."""
        self.remedy = remedy
        """How to get the sandbox, perhaps in several lines."""


async def find_backend(env: Mapping[str, str], workspace: Path) -> Backend:
    """Raises SandboxUnavailableError. Only success is cached, since the user may fix a failure."""
    found = await asyncio.to_thread(_installed, env, workspace)
    if found not in _tested_backends:
        _tested_backends[found] = await _working(found)
    return _tested_backends[found]


def _installed(env: Mapping[str, str], workspace: Path) -> Backend:
    if sys.platform == "darwin":
        return Seatbelt()
    path = os.get_exec_path(env)
    bwrap = find_program("bwrap", path, workspace)
    if bwrap is None:
        raise SandboxUnavailableError(*remedies.not_installed("bubblewrap", "bubblewrap"))
    nsenter = find_program("nsenter", path + _SYSTEM_FOLDERS, workspace)
    if nsenter is None:
        raise SandboxUnavailableError(*remedies.not_installed("nsenter", "util-linux"))
    return Bubblewrap(bwrap, nsenter)


async def _working(backend: Backend) -> Backend:
    try:
        # Cut short, it could fail to clear its folder, and that error would take the place of the stop.
        await uncancellable(_trial_run(backend))
    except OSError as error:
        complaint = " ".join((error.complaint if isinstance(error, SetupError) else str(error)).split())
        if isinstance(backend, Seatbelt):
            raise SandboxUnavailableError(*remedies.seatbelt_failed(complaint)) from None
        if backend.forbids_namespaces and "Unknown option --disable-userns" in complaint:
            return await _working(replace(backend, forbids_namespaces=False))
        raise SandboxUnavailableError(*remedies.bubblewrap_failed(backend.bwrap, complaint)) from None
    return backend


async def _trial_run(backend: Backend) -> None:
    with (
        contextlib.closing(await backend.go_offline()) as offline,
        tempfile.TemporaryDirectory(prefix="blitz-trial-") as name,
        tempfile.TemporaryFile() as output,
    ):
        folder = real(Path(name))
        layout = Layout(folder, folder, {folder: PathAccess.WRITE})
        process = await backend.start(
            SandboxJob(["/bin/sh", "-c", ":"], {}, layout, offline), output.fileno(), "BLITZ_TRIAL"
        )
        if status := await process.wait():
            output.seek(0)
            raise OSError(output.read().decode(errors="replace") or f"exit {status}")
