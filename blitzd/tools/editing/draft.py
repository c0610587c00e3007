"""Changes to files, worked out in memory and then made all or not at all."""

import os
import stat
from dataclasses import dataclass
from pathlib import Path

from blitz.v1.events_pb2 import FileVersion
from blitzd.core.errors import ToolError
from blitzd.core.files import digest, open_regular
from blitzd.system.place import Place
from blitzd.system.transaction import Transaction
from blitzd.tools.support.wording import missing

EDIT_BYTES = 32 * 1024 * 1024


@dataclass
class Change:
    path: Path
    name: str
    before: bytes | None
    """None where there is no file. For a link, where it points."""
    after: bytes | None
    outdated: str | None
    """If the file changed since the agent saw it: the digest that it saw."""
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
    """Paths are those of `Place.resolve_writable`. Every method may block."""

    def __init__(self, place: Place) -> None:
        self.place = place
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
        """With its secrets masked, as the model has seen it and so quotes it."""
        return self.place.secrets.masked_content(self._content(path))

    def _content(self, path: Path) -> bytes:
        content = self._file(path).after
        if content is None:
            raise missing(self.place, path)
        return content

    def edit(self, path: Path, content: bytes) -> None:
        """Set content that was made from what `read` returned."""
        if len(content) > EDIT_BYTES:
            raise self._too_large(path)
        file = self._file(path)
        file.after = self.place.secrets.unmasked_content(content, file.after or file.before or b"", file.name)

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
            name, content = self.place.relative(path), self._load(path)
            seen = self.place.seen.get(name)
            outdated = seen if content is not None and seen not in (None, digest(content)) else None
            self._files[path] = Change(path, name, content, content, outdated)
        return self._files[path]

    def _load(self, path: Path) -> bytes | None:
        if path.is_symlink():
            return os.fsencode(path.readlink())
        if not path.exists():
            return None
        if path.is_dir():
            raise ToolError(f"{self.place.relative(path)} is a folder; name a file inside it.")
        if path.stat().st_size > EDIT_BYTES:
            raise self._too_large(path)
        with open_regular(path) as file:
            return file.read()

    def _refuse_if_outdated(self, path: Path) -> None:
        file = self._file(path)
        if file.outdated is not None and file.after is not None:
            raise ToolError(f"{file.name} has changed since you last read it. Read it again first.")

    def _too_large(self, path: Path) -> ToolError:
        name = self.place.relative(path)
        return ToolError(
            f"{name} is past the {EDIT_BYTES >> 20} MiB limit of file tools. Use a command instead."
        )
