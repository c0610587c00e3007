"""Files as the model sees them, and drafts: changes worked out in memory, then written all or not at all."""

import codecs
import os
import re
import stat
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from blitz.text import sendable
from blitz.v1.events_pb2 import FileVersion
from blitzd.core.errors import ToolError
from blitzd.fs.files import Transaction, digest, open_regular
from blitzd.sandbox.workdir import Workdir
from blitzd.tools.base import missing

BOM = "\ufeff"
_SURROGATE = re.compile("[\ud800-\udfff]")
_SHOWN_AS_UNKNOWN = re.compile("[\x00\udc80-\udcff\ufffd]")

EDIT_BYTES = 32 * 1024 * 1024


class Document:
    """`text` holds every byte but the BOM. `view` is `text` as shown: LF for CRLF, U+FFFD for a bad byte."""

    def __init__(self, content: bytes) -> None:
        self.bom = codecs.BOM_UTF8 if content.startswith(codecs.BOM_UTF8) else b""
        body = content[len(self.bom) :]
        self.text = body.decode(errors="surrogateescape")
        # `sendable` would take most of the time, and few files need it.
        is_sendable = b"\0" not in body and self.text.encode(errors="ignore") == body
        self.view = (self.text if is_sendable else sendable(self.text)).replace("\r\n", "\n")
        self._crlfs = len(self.text) - len(self.view)

    @cached_property
    def lines(self) -> list[str]:
        """The lines of `view`, without their ends. The last is what follows the final line end."""
        return self.view.split("\n")

    @cached_property
    def usual_end(self) -> str:
        return "\r\n" if self._crlfs and self._crlfs * 2 > self.view.count("\n") else "\n"

    @cached_property
    def uses_tabs(self) -> bool:
        return "\n\t" in self.view

    def end_near(self, offset: int) -> str:
        """The line ending (LF or CRLF) of the line at this offset of `text`."""
        if not self._crlfs:
            return "\n"
        newline = self.text.find("\n", offset, offset + 10_000)
        if newline < 0:
            return self.usual_end
        return "\r\n" if self.text[newline - 1 : newline] == "\r" else "\n"

    def text_offsets(self, view_offsets: Iterable[int]) -> Iterator[int]:
        """Convert ascending offsets in `view` to offsets in `text`."""
        hidden, crlf = 0, self.text.find("\r\n")
        for offset in view_offsets:
            while 0 <= crlf < offset + hidden:
                hidden, crlf = hidden + 1, self.text.find("\r\n", crlf + 2)
            yield offset + hidden

    def line_numbers(self, view_offsets: Iterable[int]) -> Iterator[int]:
        """Convert ascending offsets in `view` to line numbers, from 1."""
        number, last = 1, 0
        for offset in view_offsets:
            number, last = number + self.view.count("\n", last, offset), offset
            yield number

    def encode(self, text: str) -> bytes:
        """The content of the file once it holds `text`."""
        return self.bom + (text.removeprefix(BOM) if self.bom else text).encode(errors="surrogateescape")


def storable(text: str) -> str:
    """Replace lone surrogates in a model's text, which would be mistaken for the file's undecodable bytes."""
    return _SURROGATE.sub("\ufffd", text)


def split_lines(text: str) -> list[str]:
    """Lines with their endings. Unlike `str.splitlines`, only LF ends a line."""
    *whole, rest = text.split("\n")
    return [line + "\n" for line in whole] + ([rest] if rest else [])


def end_of(line: str) -> str:
    if line.endswith("\r\n"):
        return "\r\n"
    return "\n" if line.endswith("\n") else ""


def count_lines(content: bytes) -> int:
    is_unfinished = content and not content.endswith(b"\n")
    return content.count(b"\n") + (1 if is_unfinished else 0)


def restore_bytes(new: str, original: str) -> str:
    """Put back the bytes of `original` that the model saw as U+FFFD, if `new` has as many U+FFFD."""
    pieces = new.split("\ufffd")
    if len(pieces) == 1 or len(unknown := _SHOWN_AS_UNKNOWN.findall(original)) != len(pieces) - 1:
        return new
    return "".join(piece + byte for piece, byte in zip(pieces, [*unknown, ""], strict=True))


@dataclass
class Change:
    path: Path
    name: str
    before: bytes | None
    """None if there is no file. For a symlink, its target."""
    after: bytes | None
    outdated: str | None
    """The digest that the agent last saw, if the file has changed since."""
    mode: int | None = None
    origin: Path | None = None
    """The file that is moved here."""
    unseen: bool = False
    """The edit tells the agent nothing of the rest of the file."""

    def version(self) -> FileVersion:
        if self.after is None:
            return FileVersion(path=self.name, changed=True)
        # Editing a part of a file doesn't show the agent what someone else did to the rest.
        known = digest(self.after) if self.outdated is None else self.outdated
        return FileVersion(path=self.name, digest=known, changed=True, unseen=self.unseen)


class Draft:
    """Pending changes to files. Paths must come from `Workdir.resolve_writable`. Every method may block."""

    def __init__(self, workdir: Workdir) -> None:
        self.workdir = workdir
        self._files: dict[Path, Change] = {}

    @property
    def changes(self) -> list[Change]:
        moved = {path for file in self._files.values() if file.origin for path in (file.origin, file.path)}
        return [
            file
            for file in self._files.values()
            if file.before != file.after or file.mode is not None or file.path in moved
        ]

    def versions(self) -> list[FileVersion]:
        return [file.version() for file in self.changes]

    def exists(self, path: Path) -> bool:
        return self._file(path).after is not None

    def read(self, path: Path) -> bytes:
        """The file's content with secrets masked, which is how the model has seen it and will quote it."""
        return self.workdir.secrets.masked_content(self._content(path))

    def _content(self, path: Path) -> bytes:
        content = self._file(path).after
        if content is None:
            raise missing(self.workdir, path)
        return content

    def edit(self, path: Path, content: bytes) -> None:
        """Set content that was made from what `read` returned."""
        if len(content) > EDIT_BYTES:
            raise self._too_large(path)
        file = self._file(path)
        file.after = self.workdir.secrets.unmasked_content(
            content, file.after or file.before or b"", file.name
        )

    def overwrite(self, path: Path, content: bytes) -> None:
        self._refuse_if_outdated(path)
        self.edit(path, content)

    def delete(self, path: Path) -> None:
        self._content(path)
        self._refuse_if_outdated(path)
        file = self._file(path)
        file.after, file.mode, file.origin = None, None, None

    def move(self, source: Path, target: Path) -> None:
        content, old, new = self._content(source), self._file(source), self._file(target)
        new.after, new.outdated, new.mode = content, old.outdated, old.mode
        new.origin = old.origin or (source if old.before is not None else None)
        old.after, old.mode, old.origin = None, None, None

    def set_executable(self, path: Path, executable: bool) -> None:
        file = self._file(path)
        on_disk = file.origin or path
        mode = stat.S_IMODE(on_disk.stat().st_mode) if on_disk.exists() else 0o644
        wanted = mode | (mode & 0o444) >> 2 if executable else mode & ~0o111
        file.mode = None if wanted == mode else wanted

    def commit(self) -> None:
        changes = self.changes
        with Transaction() as disk:
            moved = {file.origin: disk.set_aside(file.origin) for file in changes if file.origin}
            for file in changes:
                if file.after is None and file.path not in moved:
                    disk.set_aside(file.path)
            for file in changes:
                if file.origin:
                    disk.move(moved[file.origin], file.path)
                if file.after is not None:
                    disk.write(file.path, file.after, file.mode)

    def _file(self, path: Path) -> Change:
        if path not in self._files:
            name, content = self.workdir.relative(path), self._load(path)
            seen = self.workdir.seen.get(name)
            outdated = seen if content is not None and seen not in (None, digest(content)) else None
            self._files[path] = Change(path, name, content, content, outdated)
        return self._files[path]

    def _load(self, path: Path) -> bytes | None:
        if path.is_symlink():
            return os.fsencode(path.readlink())
        if not path.exists():
            return None
        if path.is_dir():
            raise ToolError(f"{self.workdir.relative(path)} is a folder; name a file inside it.")
        if path.stat().st_size > EDIT_BYTES:
            raise self._too_large(path)
        with open_regular(path) as file:
            return file.read()

    def _refuse_if_outdated(self, path: Path) -> None:
        file = self._file(path)
        if file.outdated is not None and file.after is not None:
            raise ToolError(f"{file.name} has changed since you last read it. Read it again first.")

    def _too_large(self, path: Path) -> ToolError:
        name = self.workdir.relative(path)
        return ToolError(
            f"{name} is past the {EDIT_BYTES >> 20} MiB limit of file tools. Use a command instead."
        )
