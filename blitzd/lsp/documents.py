"""Keeping a server's picture of the workspace in step with the disk."""

import asyncio
import itertools
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from blitzd.fs.walking import walk
from blitzd.lsp.languages import Language
from blitzd.lsp.shapes import Diagnostic
from blitzd.lsp.text import read_text

_MAX_OPEN = 12
_PROJECT_FILES = (".toml", ".json", ".mod", ".sum", ".work", ".lock", ".cfg", ".ini", ".clangd", "_flags.txt")
_CREATED, _CHANGED, _DELETED = 1, 2, 3

Stamps = dict[str, tuple[int, int, int]]


@dataclass
class Document:
    text: str
    version: int
    published: list[Diagnostic] | None = None
    is_current: bool = False
    """Nothing has changed, here or in another file, since its diagnostics were published."""
    awaits_diagnostics: bool = True
    """The server has yet to publish anything for the last text that it was sent."""


def stamps(root: Path, language: Language) -> Stamps:
    found, endings = {}, (*language.extensions, *_PROJECT_FILES)
    for entry in walk(root, root):
        if entry.path.lower().endswith(endings):
            with suppress(OSError):
                status = (root / entry.path).stat()
                found[entry.path] = status.st_mtime_ns, status.st_ctime_ns, status.st_size
    return found


class OpenDocuments:
    def __init__(
        self, root: Path, language: Language, notify: Callable[[str, object], None], start: Stamps
    ) -> None:
        self.opened: dict[Path, Document] = {}
        """Ordered from least to most recently used."""
        self._root, self._language, self._notify, self._stamps = root, language, notify, start
        self._versions = itertools.count(1)

    async def catch_up(self, texts: Mapping[Path, str]) -> bool:
        """Report changes on disk, and open `texts`. Return whether any file was created or deleted."""
        others = [path for path in self.opened if path not in texts]
        old = self._stamps
        new, on_disk = await asyncio.to_thread(
            lambda: (stamps(self._root, self._language), {path: _read_unless_link(path) for path in others})
        )
        self._stamps = new
        change_types = {
            name: _CHANGED if name in old else _CREATED for name in new if new[name] != old.get(name)
        }
        change_types |= dict.fromkeys(old.keys() - new.keys(), _DELETED)
        for path, text in {**on_disk, **texts}.items():
            self.show(path, text)
        for path in list(self.opened)[: -max(_MAX_OPEN, len(texts))]:
            self.show(path, None)
        if change_types:
            changes = [
                {"uri": (self._root / name).as_uri(), "type": kind} for name, kind in change_types.items()
            ]
            self._notify("workspace/didChangeWatchedFiles", {"changes": changes})
            self._outdate_diagnostics()
        return new.keys() != old.keys()

    def show(self, path: Path, text: str | None) -> None:
        """Send the server this text for the file. None closes the file, so the server reads the disk."""
        document = {"uri": path.as_uri()}
        opened = self.opened.pop(path, None)
        if text is None:
            if opened:
                self._notify("textDocument/didClose", {"textDocument": document})
                self._outdate_diagnostics()
        elif opened is None:
            opened = self.opened[path] = Document(text, next(self._versions))
            whole = {"languageId": self._language.id_of(path), "version": opened.version, "text": text}
            self._notify("textDocument/didOpen", {"textDocument": document | whole})
        else:
            self.opened[path] = opened
            if opened.text != text:
                opened.text = text
                self._outdate_diagnostics()
                self.send_again(path)

    def send_again(self, path: Path) -> None:
        opened = self.opened[path]
        opened.version, opened.awaits_diagnostics = next(self._versions), True
        document = {"uri": path.as_uri(), "version": opened.version}
        change = {"textDocument": document, "contentChanges": [{"text": opened.text}]}
        # Without this, clangd says nothing about a text that it has seen.
        self._notify("textDocument/didChange", change | {"forceRebuild": True})

    def _outdate_diagnostics(self) -> None:
        for opened in self.opened.values():
            opened.is_current = False


def _read_unless_link(path: Path) -> str | None:
    """A file that has become a symlink may point to something that the sandbox hides."""
    return read_text(path) if path.resolve() == path else None
