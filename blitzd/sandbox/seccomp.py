"""The seccomp filter that holds a process's changes to files, and reading what such a call was given."""

import ctypes
import errno
import os
import platform
import struct
from functools import cache

FlagPositions = frozenset[tuple[str, int]]
"""The calls that are held only if they open for writing, each with the argument that says so."""

WRITES = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC

_EVERYWHERE = "openat2=437 fchmodat2=452"
_32_BIT = (
    "open=5 creat=8 link=9 unlink=10 chmod=15 rename=38 rmdir=40 symlink=83 truncate=92 fchmod=94 "
    "truncate64=193 mkdir=39"
)
# By machine: the number of `seccomp`, and for each ABI that it runs, those of the calls to hold.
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


def memory(pid: int, address: int, size: int) -> bytes:
    """Up to the first page that is not mapped."""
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


def install(opens: FlagPositions) -> int:
    """Returns the descriptor on which the calls arrive."""
    if platform.machine() not in _MACHINES:
        raise OSError(errno.ENOSYS, "no table of this machine's system calls")
    libc, steps = _libc(), ctypes.create_string_buffer(_program(opens))
    program = struct.pack("HP", len(_program(opens)) // 8, ctypes.addressof(steps))
    libc.prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    # The first keeps a signal from failing a call that is being answered. It takes Linux 5.19.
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
            for name, number in (each.split("=") for each in f"{calls} {_EVERYWHERE}".split())
        }
        for abi, calls in _MACHINES[platform.machine()][1].items()
    }


@cache
def _program(opens: FlagPositions) -> bytes:
    """In classic BPF, where a step is a code, how far to jump if true and if false, and a number."""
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
