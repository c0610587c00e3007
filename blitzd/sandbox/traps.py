"""Seccomp traps, on Linux: hearing of each change that a command is about to make to a file.

A filter holds the command's system call until a thread of the daemon has answered. If the daemon dies,
those calls fail. This guards against accidents: a program that races its own arguments can get past.
"""

import asyncio
import contextlib
import ctypes
import errno
import fcntl
import logging
import os
import platform
import re
import select
import struct
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from enum import Enum, auto
from functools import cache
from pathlib import Path
from typing import NamedTuple, Protocol

from blitzd.core.concurrency import uncancellable
from blitzd.process.tree import marked

FlagPositions = frozenset[tuple[str, int]]
"""(system call, index of its flags argument), for the calls that are held only if they open for writing."""

WRITES = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC

_ON_EVERY_ABI = "openat2=437 fchmodat2=452"
_32_BIT = (
    "open=5 creat=8 link=9 unlink=10 chmod=15 rename=38 rmdir=40 symlink=83 truncate=92 fchmod=94 "
    "truncate64=193 mkdir=39"
)
# Machine -> (the number of `seccomp`, ABI -> the numbers of the system calls to hold).
_MACHINES = {
    "x86_64": (
        317,
        {
            0xC000003E: "open=2 truncate=76 rename=82 rmdir=84 creat=85 link=86 unlink=87 symlink=88 "
            "chmod=90 fchmod=91 openat=257 unlinkat=263 renameat=264 linkat=265 symlinkat=266 fchmodat=268 "
            "renameat2=316 mkdir=83 mkdirat=258",
            0x40000003: f"{_32_BIT} openat=295 unlinkat=301 renameat=302 linkat=303 symlinkat=304 "
            "fchmodat=306 renameat2=353 mkdirat=296",
        },
    ),
    "aarch64": (
        277,
        {
            0xC00000B7: "unlinkat=35 symlinkat=36 linkat=37 renameat=38 truncate=45 fchmod=52 fchmodat=53 "
            "openat=56 renameat2=276 mkdirat=34",
            0x40000028: f"{_32_BIT} openat=322 unlinkat=328 renameat=329 linkat=330 symlinkat=331 "
            "fchmodat=333 renameat2=382 mkdirat=323",
        },
    ),
}
_IO_URING_SETUP = 425

_LOAD, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_ALLOW, _NOTIFY, _FAIL = 0x7FFF0000, 0x7FC00000, 0x00050000
_PR_SET_NO_NEW_PRIVS, _SET_MODE_FILTER = 38, 1
_SPEC_ALLOW, _NEW_LISTENER, _WAIT_KILLABLE = 4, 8, 32
_PAGE = 4096

logger = logging.getLogger(__name__)

QUIET_MS = 20
"""After this long, a system call that was let through can be taken as done."""
_ONLY_NEW = os.O_CREAT | os.O_EXCL
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2

_RECEIVE, _SEND, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082104
_CONTINUE = _WAKE_ON_SAME_CORE = 1
_NOTIFICATION, _RESPONSE = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")

_MAX_PATH = 4096
_MAX_LINKS = 40
_SETTLE_EVERY_MS, _MAX_LAST_SETTLES = 250, 50
_NO_FILE = re.compile(rb"/(dev(?!/shm/)|proc|sys|newroot)/")
_OWN_LINK = re.compile(rb"/(?:dev|proc/self|proc/thread-self)/(fd/\d+|cwd|root)(?:/(.*))?", re.DOTALL)
_STREAMS = {b"/dev/stdin": b"/dev/fd/0", b"/dev/stdout": b"/dev/fd/1", b"/dev/stderr": b"/dev/fd/2"}


def _read_memory(pid: int, address: int, size: int) -> bytes:
    """Read another process's memory, up to the first page that is not mapped."""
    buffer, first = ctypes.create_string_buffer(size), min(size, _PAGE - address % _PAGE)
    ours, theirs = (
        struct.pack("PN", ctypes.addressof(buffer), size),
        struct.pack("PNPN", address, first, address + first, size - first),
    )
    if (
        read := _libc().process_vm_readv(
            pid, ours, ctypes.c_ulong(1), theirs, ctypes.c_ulong(2), ctypes.c_ulong(0)
        )
    ) < 0:
        raise _last_error()
    return buffer.raw[:read]


def _install_filter(opens: FlagPositions) -> int:
    """Install the filter on this thread. Returns the descriptor on which held calls arrive."""
    if platform.machine() not in _MACHINES:
        raise OSError(errno.ENOSYS, "no table of this machine's system calls")
    libc, steps = _libc(), ctypes.create_string_buffer(_program(opens))
    program = struct.pack("HP", len(_program(opens)) // 8, ctypes.addressof(steps))
    libc.prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    # _WAIT_KILLABLE keeps a signal from failing a call that is being answered. It needs Linux 5.19.
    for flags in (_SPEC_ALLOW | _NEW_LISTENER | _WAIT_KILLABLE, _SPEC_ALLOW | _NEW_LISTENER):
        words = map(ctypes.c_long, (_MACHINES[platform.machine()][0], _SET_MODE_FILTER, flags))
        if (listener := libc.syscall(*words, program)) >= 0:
            return int(listener)
    raise _last_error()


@cache
def call_names() -> dict[int, dict[int, str]]:
    return {
        abi: {
            int(number): name
            for name, number in (each.split("=") for each in f"{calls} {_ON_EVERY_ABI}".split())
        }
        for abi, calls in _MACHINES[platform.machine()][1].items()
    }


@cache
def _program(opens: FlagPositions) -> bytes:
    """The filter in classic BPF. An instruction is (opcode, jump if true, jump if false, operand)."""
    steps = []
    for abi, names in call_names().items():
        # Work that is handed to io_uring would pass no filter. Programs do without it.
        block = [(_LOAD, 0, 0, 0), (_IF_EQUAL, 0, 1, _IO_URING_SETUP), (_RETURN, 0, 0, _FAIL | errno.ENOSYS)]
        for number, name in names.items():
            verdict = [(_RETURN, 0, 0, _NOTIFY)]
            if (flags := dict(opens).get(name)) is not None:
                verdict = [
                    (_LOAD, 0, 0, 16 + 8 * flags),
                    (_IF_ANY_BIT, 0, 1, WRITES),
                    *verdict,
                    (_RETURN, 0, 0, _ALLOW),
                ]
            block += [(_IF_EQUAL, 0, len(verdict), number), *verdict]
        steps += [(_LOAD, 0, 0, 4), (_IF_EQUAL, 0, len(block) + 1, abi), *block, (_RETURN, 0, 0, _ALLOW)]
    return b"".join(struct.pack("HBBI", *step) for step in [*steps, (_RETURN, 0, 0, _FAIL | errno.ENOSYS)])


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)


def _last_error() -> OSError:
    return OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


class FileOp(Enum):
    WRITE = auto()
    """Write a file in place, or create one."""
    REMOVE = auto()
    MOVE = auto()
    EXCHANGE = auto()
    LINK = auto()
    """A link, or any other way to create a name that fails if the name is taken."""
    CHMOD = auto()
    MKDIR = auto()


class RefusedWriteError(Exception):
    """The message is for the model."""


class WriteObserver(Protocol):
    """Called in the thread that answers the command."""

    def before(self, act: FileOp, path: str, target: str = "") -> None:
        """The paths are real. `target` is where a move leads. Raises RefusedWriteError."""

    def settle(self) -> bool:
        """Called when the command pauses, and periodically if it doesn't. Returns whether to call again."""


class _Call(NamedTuple):
    """The positions of a system call's arguments. A path is a folder's descriptor and a name."""

    act: FileOp
    path: tuple[int | None, int | None]
    target: tuple[int | None, int] | None = None
    flags: int | None = None


_CALLS = {
    "open": _Call(FileOp.WRITE, (None, 0), flags=1),
    "openat": _Call(FileOp.WRITE, (0, 1), flags=2),
    "openat2": _Call(FileOp.WRITE, (0, 1)),
    "creat": _Call(FileOp.WRITE, (None, 0)),
    "truncate": _Call(FileOp.WRITE, (None, 0)),
    "truncate64": _Call(FileOp.WRITE, (None, 0)),
    "unlink": _Call(FileOp.REMOVE, (None, 0)),
    "rmdir": _Call(FileOp.REMOVE, (None, 0)),
    "unlinkat": _Call(FileOp.REMOVE, (0, 1)),
    "rename": _Call(FileOp.MOVE, (None, 0), (None, 1)),
    "renameat": _Call(FileOp.MOVE, (0, 1), (2, 3)),
    "renameat2": _Call(FileOp.MOVE, (0, 1), (2, 3)),
    "link": _Call(FileOp.LINK, (None, 1)),
    "linkat": _Call(FileOp.LINK, (2, 3)),
    "symlink": _Call(FileOp.LINK, (None, 1)),
    "symlinkat": _Call(FileOp.LINK, (1, 2)),
    "mkdir": _Call(FileOp.MKDIR, (None, 0)),
    "mkdirat": _Call(FileOp.MKDIR, (0, 1)),
    "chmod": _Call(FileOp.CHMOD, (None, 0)),
    "fchmod": _Call(FileOp.CHMOD, (0, None)),
    "fchmodat": _Call(FileOp.CHMOD, (0, 1)),
    "fchmodat2": _Call(FileOp.CHMOD, (0, 1)),
}
_OPENS = frozenset((name, call.flags) for name, call in _CALLS.items() if call.flags is not None)


class TrappedProcess:
    """A process under the seccomp filter, which all its children inherit."""

    def __init__(self, pid: int, ended: Future[int]) -> None:
        self.pid = pid
        self._ended = ended

    @property
    def returncode(self) -> int | None:
        return self._ended.result() if self._ended.done() else None

    async def wait(self) -> int:
        return await asyncio.shield(asyncio.wrap_future(self._ended))


class Traps:
    """The traps of one command. Their threads end just after the last of the command's processes."""

    def __init__(self, observer: WriteObserver | None) -> None:
        """With no observer, every call is let through until `stand_in_for`."""
        self.refusals: list[str] = []
        self._observer = observer

    def stand_in_for(self, other: "Traps") -> None:
        """From now on, report as `other` would have, had it been spawned."""
        self._observer, self.refusals = other._observer, other.refusals

    async def spawn(
        self,
        argv: Sequence[str],
        cwd: Path,
        env: Mapping[str, str],
        stdout: int,
        stderr: int,
        keep: Sequence[int],
    ) -> TrappedProcess:
        """As `command.spawn`. Raises OSError."""
        started: Future[int] = Future()
        ended: Future[int] = Future()

        listening: Future[int | None] = Future()

        def start() -> None:
            # A filter binds only the thread that installs it, and that thread's children.
            try:
                with open(os.devnull, "rb") as nothing:  # noqa: PTH123
                    listening.set_result(_install_filter(_OPENS))
                    process = subprocess.Popen(
                        argv,
                        cwd=cwd,
                        env=marked(env),
                        stdin=nothing,
                        stdout=stdout,
                        stderr=stderr,
                        pass_fds=keep,
                        start_new_session=True,
                    )
            except Exception as error:
                if not listening.done():
                    listening.set_result(None)
                started.set_exception(error)
                return
            started.set_result(process.pid)
            ended.set_result(process.wait())

        threading.Thread(target=self._serve, args=[listening], name="traps", daemon=True).start()
        threading.Thread(target=start, name="trapped", daemon=True).start()
        return TrappedProcess(await uncancellable(asyncio.wrap_future(started)), ended)

    def _serve(self, listening: Future[int | None]) -> None:
        if (listener := listening.result()) is None:
            return
        try:
            with contextlib.suppress(OSError):
                fcntl.ioctl(listener, _SET_FLAGS, _WAKE_ON_SAME_CORE)
            poll, quiet, due = select.poll(), None, time.monotonic() + _SETTLE_EVERY_MS / 1000
            poll.register(listener, select.POLLIN)
            while not (events := poll.poll(quiet)) or events[0][1] & select.POLLIN:
                if not events or time.monotonic() > due:
                    quiet = _SETTLE_EVERY_MS if self._settle() else None
                    due = time.monotonic() + _SETTLE_EVERY_MS / 1000
                if events:
                    self._answer(listener)
                    quiet = QUIET_MS
        finally:
            os.close(listener)
        # Settle now: a background process's changes may not be recorded for hours.
        for _ in range(_MAX_LAST_SETTLES if quiet else 0):
            time.sleep(QUIET_MS / 1000)
            if not self._settle():
                break

    def _settle(self) -> bool:
        try:
            return self._observer is not None and self._observer.settle()
        except Exception:
            logger.exception("can't note how a command has left its files")
            return False

    def _answer(self, listener: int) -> None:
        # Either ioctl fails if the trapped process has been interrupted or killed meanwhile.
        with contextlib.suppress(OSError):
            fcntl.ioctl(listener, _RECEIVE, received := bytearray(_NOTIFICATION.size))
            ticket, pid, _, number, abi, _, *arguments = _NOTIFICATION.unpack(received)
            refusal = self._notify(pid, call_names()[abi][number], arguments)
            fcntl.ioctl(
                listener, _SEND, bytearray(_RESPONSE.pack(ticket, 0, -refusal, 0 if refusal else _CONTINUE))
            )

    def _notify(self, pid: int, name: str, arguments: Sequence[int]) -> int:
        """Tell the observer of a call. Returns the errno to fail the call with, or 0."""
        try:
            if self._observer is not None and (change := _change_of(pid, name, arguments)):
                self._observer.before(*change)
        except RefusedWriteError as refusal:
            self.refusals[1:] = [str(refusal)]
            return errno.EPERM
        except Exception:
            logger.exception("can't follow a call of %s", name)
            return errno.EIO
        return 0


def _change_of(pid: int, name: str, arguments: Sequence[int]) -> tuple[FileOp, str, str] | None:
    call = _CALLS[name]
    act = FileOp.EXCHANGE if name == "renameat2" and arguments[4] & _RENAME_EXCHANGE else call.act
    if call.flags and arguments[call.flags] & _ONLY_NEW == _ONLY_NEW:
        act = FileOp.LINK

    def path_at(folder: int | None, text: int | None) -> str:
        descriptor = _AT_FDCWD if folder is None else ctypes.c_int(arguments[folder]).value
        given = b"" if text is None else _read_memory(pid, arguments[text], _MAX_PATH).partition(b"\0")[0]
        return _resolve(pid, descriptor, given, follow=act in (FileOp.WRITE, FileOp.CHMOD))

    try:
        if name == "openat2" and not int.from_bytes(_read_memory(pid, arguments[2], 8), "little") & WRITES:
            return None
        path = path_at(*call.path)
        return (act, path, path_at(*call.target) if call.target else "") if path else None
    except OSError as error:
        if error.errno == errno.EPERM:
            raise RefusedWriteError(
                "a program hid what it was about to change, so undo could not keep it."
            ) from None
        # The call itself is about to fail in the same way.
        return None


def _resolve(pid: int, folder: int, given: bytes, *, follow: bool) -> str:
    """The real path that a process means. Empty for a device or the like."""
    start = b"root" if given.startswith(b"/") else b"cwd" if folder == _AT_FDCWD else b"fd/%d" % folder
    if own := _OWN_LINK.fullmatch(_STREAMS.get(given, given)):
        start, given = own[1], own[2] or b""
    elif _NO_FILE.match(given):
        return ""
    path = (b"/proc/%d/%s/%s" % (pid, start, given)).rstrip(b"/")
    if not given:
        return str(Path(os.fsdecode(path)).readlink())
    for _ in range(_MAX_LINKS):
        parent, _, name = path.rpartition(b"/")
        if name in (b".", b".."):
            parent, name = path, b""
        descriptor = os.open(parent, os.O_PATH | os.O_DIRECTORY)
        try:
            found = os.path.join(os.readlink(b"/proc/self/fd/%d" % descriptor), name).rstrip(b"/")  # noqa: PTH115, PTH118
            target = _link_target(name, descriptor) if follow and name else None
        finally:
            os.close(descriptor)
        if target is None:
            return os.fsdecode(found)
        path = (b"/proc/%d/root" % pid if target.startswith(b"/") else parent) + b"/" + target.rstrip(b"/")
    return ""


def _link_target(name: bytes, folder: int) -> bytes | None:
    try:
        return os.readlink(name, dir_fd=folder)
    except OSError:
        return None
