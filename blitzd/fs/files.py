"""Reading and writing files without harming them or hanging on them."""

import errno
import hashlib
import os
import secrets
import shutil
import stat
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO, Self

from blitzd.core.errors import ToolError
from blitzd.fs.bytecode import drop_stale_bytecode

_ASIDE = "aside-"

_records: list[Path] = []
"""The folder where the daemon records its drafts. Empty until `record_drafts_in` is called."""

_SNIFF_BYTES = 8192


def record_drafts_in(folder: Path) -> None:
    """Record drafts in `folder` from now on. First delete the last daemon's, and restore its originals."""
    for record in folder.glob("*"):
        with suppress(OSError):
            original, name = record.readlink(), record.name.removeprefix(_ASIDE)
            if name != record.name and not os.path.lexists(original):
                original.with_name(name).rename(original)
            original.with_name(name).unlink(missing_ok=True)
        record.unlink()
    with suppress(OSError):
        folder.mkdir(exist_ok=True)
    _records[:] = [folder]


@contextmanager
def draft_beside(path: Path, *, holds_original: bool = False) -> Iterator[Path]:
    """A temporary name beside `path`, recorded first so that the next daemon can clean up after a kill.

    The file at that name is deleted at the end, unless it `holds_original` and the block failed.
    """
    draft = path.with_name(f".blitz-{secrets.token_hex(6)}.tmp")
    records = [folder / f"{_ASIDE if holds_original else ''}{draft.name}" for folder in _records]
    with suppress(OSError):
        for record in records:
            record.symlink_to(path.absolute())
    try:
        yield draft
    except BaseException:
        if not holds_original:
            _delete(draft, *records)
        raise
    _delete(draft, *records)


def _delete(*paths: Path) -> None:
    for path in paths:
        with suppress(OSError):
            path.unlink()


def digest(content: bytes) -> str:
    """The `FileVersion.digest` of a file with this content."""
    return hashlib.sha256(content).hexdigest()


def open_regular(path: Path | str) -> BinaryIO:
    """Open a file to read. Raises OSError for a folder, and for a pipe or device, which could block."""
    mode = os.stat(path).st_mode  # noqa: PTH116
    if not stat.S_ISREG(mode):
        raise OSError(errno.EINVAL, "Is a folder" if stat.S_ISDIR(mode) else "Not a regular file", str(path))
    return os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb")


def start_of(path: Path | str, size: int) -> bytes:
    """Empty if the file can't be read."""
    try:
        with open_regular(path) as file:
            return file.read(size)
    except OSError:
        return b""


def is_binary(start: bytes) -> bool:
    """Git's test, given the start of a file."""
    return b"\0" in start[:_SNIFF_BYTES]


def holds_text(path: Path | str) -> bool:
    with open_regular(path) as file:
        return not is_binary(file.read(_SNIFF_BYTES))


def write_atomically(path: Path, content: bytes, *, mode: int = 0o666) -> None:
    """Give `path` this content, keeping its mode, owner and links. Its folder must exist.

    Readers see the old content or the new, except where only writing in place can keep all of that.
    `mode` is for a new file.
    """
    path = Path(os.path.realpath(path))
    try:
        old = path.stat()
    except FileNotFoundError:
        _replace(path, content, None, mode)
        return
    if not stat.S_ISREG(old.st_mode):
        raise OSError(errno.EINVAL, "Not a regular file", str(path))
    # A rename needs no right to the file itself, so it would go through a read-only one.
    if old.st_nlink == 1 and os.access(path, os.W_OK):
        with suppress(PermissionError):
            _replace(path, content, old, 0o600)
            return
    _overwrite(path, content)


def _replace(path: Path, content: bytes, old: os.stat_result | None, mode: int) -> None:
    with draft_beside(path) as draft:
        descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            if old:
                os.fchown(descriptor, old.st_uid, old.st_gid)
                shutil.copystat(path, draft)
                os.utime(draft)
            os.fsync(descriptor)
        draft.replace(path)


def _overwrite(path: Path, content: bytes) -> None:
    # Not truncated first, so that a full disk leaves room to put the old content back.
    with path.open("r+b") as file:
        file.write(content)
        file.truncate()
        os.fsync(file.fileno())


class Transaction:
    """Several changes to files, undone together if one of them fails."""

    def __init__(self) -> None:
        self._undo: list[tuple[Path, Callable[[], object]]] = []
        self._aside = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            self._aside.close()
            return
        damaged = []
        for path, undo in reversed(self._undo):
            try:
                undo()
            except OSError:
                damaged.append(str(path))
        if damaged:
            raise ToolError(f"{error}. These could not be put back as they were: {', '.join(damaged)}.")
        self._aside.close()

    def set_aside(self, path: Path) -> Path:
        """Delete a file. It is only renamed until the transaction ends, so it can return with its links."""
        aside = self._aside.enter_context(draft_beside(path, holds_original=True))
        self._rename(path, aside)
        return aside

    def move(self, source: Path, target: Path) -> None:
        self._make_folder(target.parent)
        if target.exists():
            self.set_aside(target)
        self._rename(source, target)

    def write(self, path: Path, content: bytes, mode: int | None = None) -> None:
        self._make_folder(path.parent)
        before = path.read_bytes() if path.exists() else None
        if content != before:
            # The undo is noted first, because a write in place can fail halfway.
            self._undo.append((path, partial(_restore, path, before)))
            write_atomically(path, content)
            drop_stale_bytecode([path])
        if mode is not None:
            old_mode = stat.S_IMODE(path.stat().st_mode)
            path.chmod(mode)
            self._undo.append((path, partial(path.chmod, old_mode)))

    def _rename(self, source: Path, target: Path) -> None:
        source.rename(target)
        self._undo.append((source, partial(target.rename, source)))

    def _make_folder(self, folder: Path) -> None:
        for missing in reversed([each for each in (folder, *folder.parents) if not each.exists()]):
            missing.mkdir()
            self._undo.append((missing, missing.rmdir))


def _restore(path: Path, content: bytes | None) -> None:
    if content is None:
        if path.exists():
            path.unlink()
    elif path.read_bytes() != content:
        write_atomically(path, content)
