"""Several changes to files, undone together if one of them fails."""

import stat
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Self

from blitzd.core.drafts import draft_beside
from blitzd.core.errors import ToolError
from blitzd.core.files import write_atomically


class Transaction:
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
        """Delete a file. Until the end it is only renamed, so that it can come back with its links."""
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
            # Noted first, because a write in place can fail halfway.
            self._undo.append((path, partial(_restore, path, before)))
            write_atomically(path, content)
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
