"""The sandbox on Linux: starting bubblewrap, and its offline network."""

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
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, ClassVar

from blitzd.core.concurrency import uncancellable
from blitzd.fs.paths import real
from blitzd.process.command import Process, spawn
from blitzd.sandbox.mounts import TEMP, mount_steps, outside_sockets, still_existing
from blitzd.sandbox.policy import (
    Layout,
    OfflineNetwork,
    PathAccess,
    SandboxJob,
)
from blitzd.sandbox.traps import FileOp, Traps

_RETRIES = 8
_FIRST_FREE_PORT = 1024
_SETUP_SECONDS = 60
# Until this runs, stderr is the launcher's own, which tells a sandbox that failed from a command that did.
_ANNOUNCE = r'printf "\0" >&2; exec "$@" 2>&1'
# Passes a new network's listeners and namespaces to the daemon. Importing `socket` would double its time.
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
# A socket stays in the network that it was made in.
_MAKE_SOCKET = """
import _socket as socket, posix, sys
made = socket.socket(int(sys.argv[1]))
rights = (socket.SOL_SOCKET, socket.SCM_RIGHTS, made.fileno().to_bytes(4, sys.byteorder))
socket.socket(fileno=1).sendmsg([b"."], [rights])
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
    """In its own mount namespace a command could rename pinned folders. Needs bubblewrap 0.8."""

    name: ClassVar[str] = "bubblewrap"
    own_processes: ClassVar[int] = 1
    guards_only_existing_paths: ClassVar[bool] = True

    def temp_inside(self, temp: Path) -> Path:
        return TEMP

    def exit_code(self, status: int) -> int:
        return 128 - status if status - 128 in _FATAL else status

    async def go_offline(self, ports: Sequence[int] = ()) -> OfflineNetwork:
        # Under Ubuntu's AppArmor rules, only bwrap may make namespaces. With --dev it would nest a second
        # user namespace, which would not own the network.
        options = ["--unshare-user", "--unshare-net", "--cap-drop", "ALL", "--ro-bind", "/", "/"]
        if any(port < _FIRST_FREE_PORT for port in ports):
            options += ["--cap-add", "CAP_NET_BIND_SERVICE"]
        descriptors = await _descriptors_from([self.bwrap, *options], _HAND_OVER, ports, 3 + 2 * len(ports))
        listener, user, net, *forwarded = descriptors
        namespaces = {"user": os.fdopen(user, "rb", 0), "net": os.fdopen(net, "rb", 0)}
        return OfflineNetwork(
            socket.socket(fileno=listener), namespaces, [socket.socket(fileno=each) for each in forwarded]
        )

    async def socket_in(self, offline: OfflineNetwork, family: int) -> socket.socket:
        keep = [file.fileno() for file in offline.namespaces.values()]
        [made] = await _descriptors_from(self._entering(offline), _MAKE_SOCKET, [family], 1, keep)
        return socket.socket(fileno=made)

    def _entering(self, offline: OfflineNetwork | None) -> list[str]:
        """The start of a command line that runs in that network. It must inherit the namespaces' files."""
        namespaces = offline.namespaces if offline else {}
        joins = [f"--{name}=/proc/self/fd/{file.fileno()}" for name, file in namespaces.items()]
        return [self.nsenter, "--preserve-credentials", *joins, "--"] if joins else []

    async def start(self, job: SandboxJob, output: int, mark: str) -> Process:
        listed = functools.cache(lambda: outside_sockets(job.layout, job.env))

        # With -p, the announcing shell reads no start-up file.
        argv = [job.argv[0], "-pc", _ANNOUNCE, "blitz", *job.argv]

        async def attempt() -> Process:
            # A socket may vanish before it is masked. Retries only shrink the list, or they would race anew.
            steps = await asyncio.to_thread(
                lambda: mount_steps(job.layout, job.env, still_existing(listed()))
            )
            process, channel = await self.spawn(job, self.options(job, steps), argv, {mark: "1"}, output)
            channel.close()
            return process

        for _ in range(_RETRIES):
            with contextlib.suppress(SetupError, FileNotFoundError):
                return await attempt()
        return await attempt()

    async def spawn(
        self,
        job: SandboxJob,
        options: Sequence[str],
        argv: Sequence[str],
        env: Mapping[str, str],
        output: int,
        info: int | None = None,
    ) -> tuple[Process, socket.socket]:
        """Start `argv` in place of the job's, as `_launch` does. Bubblewrap writes its pids to `info`."""
        keep = [file.fileno() for file in job.offline.namespaces.values()] if job.offline else []
        launcher = [*self._entering(job.offline), self.bwrap]
        if info is not None:
            launcher += ["--info-fd", str(info)]
            keep.append(info)
        # The options go in a file: they hold the environment, and every user can read a command line.
        with _file_of(options) as file:
            # nsenter and bwrap run outside, so they get neither the command's variables nor its cwd.
            argv = [*launcher, "--args", str(file.fileno()), "--", *argv]
            return await _launch(argv, env, output, [file.fileno(), *keep, *job.keep], job.traps)

    def options(self, job: SandboxJob, steps: Iterable[Sequence[str]]) -> list[str]:
        options = ["--unshare-user", "--unshare-pid", "--unshare-ipc", "--cap-drop", "ALL"]
        if self.forbids_namespaces:
            options.append("--disable-userns")
        options += [word for step in steps for word in step]
        options += ["--chdir", str(job.layout.workspace)]
        for name, value in job.env.items():
            options += ["--setenv", name, value]
        return options


async def _descriptors_from(
    launcher: Sequence[str], script: str, numbers: Sequence[int], most: int, keep: Sequence[int] = ()
) -> list[int]:
    """Run a Python script, and take the descriptors that it sends on its stdout."""
    helper = [str(real(Path(sys.executable))), "-I", "-S", "-c", script, *(f"{each:d}" for each in numbers)]
    libraries = {name: os.environ[name] for name in ["LD_LIBRARY_PATH"] if name in os.environ}
    ours, theirs = socket.socketpair()
    with ours, theirs:
        process, channel = await _launch([*launcher, *helper], libraries, theirs.fileno(), keep)
        channel.close()
        await process.wait()
        ours.setblocking(False)
        descriptors = socket.recv_fds(ours, 1, most)[1]
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    return descriptors


async def can_trap(backend: object) -> bool:
    """Traps need Linux 5.9, a bubblewrap that is not setuid, and no container that traps calls itself."""
    if not isinstance(backend, Bubblewrap):
        return False
    if backend not in _traps_work:
        # A failure such as a full disk is not cached: it says nothing about the next try.
        with contextlib.suppress(OSError):
            _traps_work[backend] = _kernel_version() >= (5, 9) and await uncancellable(_try_traps(backend))
    return _traps_work.get(backend, False)


class _TrialObserver(list[str]):
    def before(self, act: FileOp, path: str, target: str = "") -> None:
        self.append(path)

    def settle(self) -> bool:
        return False


async def _try_traps(backend: Bubblewrap) -> bool:
    with tempfile.TemporaryDirectory(prefix="blitz-trial-") as name, tempfile.TemporaryFile() as output:
        folder, seen = real(Path(name)), _TrialObserver()
        job = SandboxJob(
            ["/bin/sh", "-c", ": > trial"],
            {},
            Layout(folder, folder, {folder: PathAccess.WRITE}),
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


def _kernel_version() -> tuple[int, ...]:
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
) -> tuple[Process, socket.socket]:
    """Wait for the program to announce itself with a NUL on stderr. Returns it, and our end of stderr."""
    loop = asyncio.get_running_loop()
    ours, theirs = socket.socketpair()
    ours.setblocking(False)
    with contextlib.ExitStack() as on_failure:
        on_failure.callback(ours.close)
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
        on_failure.pop_all()
    return process, ours
