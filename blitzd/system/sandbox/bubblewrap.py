"""The sandbox on Linux."""

import asyncio
import contextlib
import errno
import functools
import os
import re
import signal
import socket
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, ClassVar

from blitzd.system.command import Process, spawn
from blitzd.system.paths import real
from blitzd.system.sandbox.job import Job, OfflineNetwork
from blitzd.system.sandbox.layout import Layout, Right
from blitzd.system.sandbox.mounts import TEMP, mount_arguments
from blitzd.system.sandbox.sockets import outside_sockets, remaining
from blitzd.system.sandbox.traps import Act, Traps

_RETRIES = 8
_FIRST_FREE_PORT = 1024
_SETUP_SECONDS = 60
# Until this runs, stderr is the launcher's own, which tells a sandbox that failed from a command that did.
_ANNOUNCE = r'printf "\0" >&2; exec "$@" 2>&1'
# Importing `socket` would double the time that this takes.
_HAND_OVER = """
import _socket as socket, posix, sys
forwarded = []
for port in sys.argv[1:]:
    for family, address in ((socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")):
        try:
            each = socket.socket(family)
            each.bind((address, int(port)))
        except OSError:
            if family == socket.AF_INET:
                raise
        else:
            each.listen()
            forwarded.append(each)
listener = socket.socket()
listener.bind(("127.0.0.1", 0))
listener.listen()
namespaces = [posix.open("/proc/self/ns/" + name, posix.O_RDONLY) for name in ("user", "net")]
descriptors = [listener.fileno(), *namespaces, *(each.fileno() for each in forwarded)]
descriptors = b"".join(each.to_bytes(4, sys.byteorder) for each in descriptors)
socket.socket(fileno=1).sendmsg([b"."], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, descriptors)])
posix.write(2, bytes(1))
posix._exit(0)
"""
# Bubblewrap reports a signal as 128 plus its number. Programs use the other such codes as their own.
_FATAL = {
    signal.SIGILL,
    signal.SIGABRT,
    signal.SIGBUS,
    signal.SIGFPE,
    signal.SIGKILL,
    signal.SIGSEGV,
    signal.SIGTERM,
}

_traps_work: dict["Bubblewrap", bool] = {}


class SetupError(OSError):
    def __init__(self, complaint: str) -> None:
        super().__init__(f"The sandbox could not start: {complaint}")
        self.complaint = complaint


@dataclass(frozen=True)
class Bubblewrap:
    bwrap: str
    nsenter: str
    forbids_namespaces: bool = True
    """From a mount namespace of its own, a command could rename what is pinned. It takes version 0.8."""

    name: ClassVar[str] = "bubblewrap"
    own_processes: ClassVar[int] = 1
    walls_only_what_exists: ClassVar[bool] = True

    def temp_inside(self, temp: Path) -> Path:
        return TEMP

    def exit_code(self, status: int) -> int:
        return 128 - status if status - 128 in _FATAL else status

    async def go_offline(self, ports: Sequence[int] = ()) -> OfflineNetwork:
        # Under Ubuntu's AppArmor rules, only bwrap may make namespaces. With --dev it would nest a second
        # user namespace, which would not own the network.
        helper = [str(real(Path(sys.executable))), "-I", "-S", "-c", _HAND_OVER, *map(str, ports)]
        options = ["--unshare-user", "--unshare-net", "--cap-drop", "ALL", "--ro-bind", "/", "/"]
        if any(port < _FIRST_FREE_PORT for port in ports):
            options += ["--cap-add", "CAP_NET_BIND_SERVICE"]
        libraries = {name: os.environ[name] for name in ["LD_LIBRARY_PATH"] if name in os.environ}
        ours, theirs = socket.socketpair()
        with ours, theirs:
            await (await _launch([self.bwrap, *options, *helper], libraries, theirs.fileno())).wait()
            ours.setblocking(False)
            descriptors = socket.recv_fds(ours, 1, 3 + 2 * len(ports))[1]
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        listener, user, net, *forwarded = descriptors
        namespaces = {"user": os.fdopen(user, "rb", 0), "net": os.fdopen(net, "rb", 0)}
        return OfflineNetwork(
            socket.socket(fileno=listener), namespaces, [socket.socket(fileno=each) for each in forwarded]
        )

    async def start(self, job: Job, output: int, mark: str) -> Process:
        listed = functools.cache(lambda: outside_sockets(job.layout, job.env))

        async def attempt() -> Process:
            # A socket may go between being listed and being covered. A new list would bring new such ones.
            with await asyncio.to_thread(lambda: self._options(job, remaining(listed()))) as options:
                return await self._spawn(job, options.fileno(), output, mark)

        for _ in range(_RETRIES):
            with contextlib.suppress(SetupError, FileNotFoundError):
                return await attempt()
        return await attempt()

    async def _spawn(self, job: Job, options: int, output: int, mark: str) -> Process:
        namespaces = (
            {name: file.fileno() for name, file in job.offline.namespaces.items()} if job.offline else {}
        )
        joins = [f"--{name}=/proc/self/fd/{descriptor}" for name, descriptor in namespaces.items()]
        argv = [self.nsenter, "--preserve-credentials", *joins, "--"] if joins else []
        # With -p, the announcing shell reads no start-up file.
        argv += [self.bwrap, "--args", str(options), "--", job.argv[0], "-pc", _ANNOUNCE, "blitz", *job.argv]
        # These programs run outside, so they get neither the command's variables nor its folder.
        return await _launch(argv, {mark: "1"}, output, [options, *namespaces.values(), *job.keep], job.traps)

    def _options(self, job: Job, sockets: set[Path]) -> IO[bytes]:
        """In a file, because every user can read a command line, and these hold the environment."""
        options = ["--unshare-user", "--unshare-pid", "--unshare-ipc", "--cap-drop", "ALL"]
        if self.forbids_namespaces:
            options.append("--disable-userns")
        options += mount_arguments(job.layout, job.env, sockets)
        options += ["--chdir", str(job.layout.workspace)]
        for name, value in job.env.items():
            options += ["--setenv", name, value]
        return _file_of(options)


async def can_trap(backend: object) -> bool:
    """It takes Linux 5.9, a bubblewrap that is not setuid, and no container that traps calls itself."""
    if not isinstance(backend, Bubblewrap):
        return False
    if backend not in _traps_work:
        # A full disk says nothing about the next try.
        with contextlib.suppress(OSError):
            _traps_work[backend] = _release() >= (5, 9) and await _try_traps(backend)
    return _traps_work.get(backend, False)


class _Trial(list[str]):
    def before(self, act: Act, path: str, target: str = "") -> None:
        self.append(path)

    def settle(self) -> bool:
        return False


async def _try_traps(backend: Bubblewrap) -> bool:
    with tempfile.TemporaryDirectory(prefix="blitz-trial-") as name, tempfile.TemporaryFile() as output:
        folder, seen = real(Path(name)), _Trial()
        job = Job(
            ["/bin/sh", "-c", ": > trial"],
            {},
            Layout(folder, folder, {folder: Right.WRITE}),
            None,
            (),
            Traps(seen),
        )
        try:
            await (await backend.start(job, output.fileno(), "BLITZ_TRIAL")).wait()
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EMFILE, errno.EAGAIN):
                raise
        return str(folder / "trial") in seen and (folder / "trial").exists()


def _release() -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))


def _file_of(options: Sequence[str]) -> IO[bytes]:
    file = tempfile.TemporaryFile()  # noqa: SIM115
    file.write(b"".join(os.fsencode(option) + b"\0" for option in options))
    file.seek(0)
    return file


async def _launch(
    argv: Sequence[str],
    env: Mapping[str, str],
    output: int,
    keep: Sequence[int] = (),
    traps: Traps | None = None,
) -> Process:
    """Return once the inside has announced itself with a NUL on stderr."""
    loop = asyncio.get_running_loop()
    ours, theirs = socket.socketpair()
    ours.setblocking(False)
    with ours:
        with theirs:
            start = traps.spawn if traps else spawn
            process: Process = await start(argv, Path("/"), env, output, theirs.fileno(), keep)
        said = b""
        try:
            async with asyncio.timeout(_SETUP_SECONDS):
                while b"\0" not in said and (more := await loop.sock_recv(ours, 4096)):
                    said += more
        except TimeoutError:
            os.killpg(process.pid, signal.SIGKILL)
            raise TimeoutError(f"The sandbox was not ready after {_SETUP_SECONDS} seconds.") from None
    if b"\0" not in said:
        status = await process.wait()
        raise SetupError(said.decode(errors="replace").strip() or f"exit {status}")
    return process
