"""A scan's record of every file in a checkout, by folder, and how it is stored. Everything here blocks."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from blitzd.undo.archive import Archive
from blitzd.undo.changes import GoneError, State, encode_state

# A listing is stored whole again once more than one folder in this many differs from its base.
_REBASE_RATIO = 8


class ListedFile(NamedTuple):
    signature: list[int] | None
    """None for a file that could change again and keep its signature."""
    state: State
    took: int
    """The bytes that its copy took up."""


Entries = dict[str, ListedFile | int]
"""Path -> a file, or a folder's mode."""


class ListedFolder(NamedTuple):
    stamp: str
    """A hash of all that `stat` says of its entries. Empty if they must be looked at one by one."""
    size: int
    took: int
    needs: list[str]
    """The archive's entries that hold its files."""
    encoded: str
    """Its entries. Most folders never change, so they are not decoded until one does."""

    @classmethod
    def of(cls, stamp: str, entries: Entries) -> Self:
        files = [each for each in entries.values() if isinstance(each, ListedFile)]
        stored = {
            name: each if isinstance(each, int) else [each.signature, encode_state(each.state), each.took]
            for name, each in entries.items()
        }
        return cls(
            stamp if all(each.signature and each.state.stored_as for each in files) else "",
            len(entries),
            sum(each.took for each in files),
            sorted({each.state.stored_as for each in files} - {""}),
            json.dumps(stored, separators=(",", ":")),
        )

    def entries(self) -> Entries:
        return {
            name: each if isinstance(each, int) else ListedFile(each[0], State(*each[1]), each[2])
            for name, each in json.loads(self.encoded).items()
        }


@dataclass(frozen=True)
class Listing:
    """It is stored as a base and the folders that differ from that, so that a step writes little."""

    folders: Mapping[str, ListedFolder] = field(default_factory=dict)
    blob: str = ""
    base_blob: str = ""
    base: Mapping[str, ListedFolder] = field(default_factory=dict)

    @classmethod
    def read(cls, archive: Archive, blob: str) -> Self:
        """Raises GoneError."""
        match json.loads(archive.read(blob)):
            case [base_blob, changed, removed]:
                base = _decoded(json.loads(archive.read(base_blob)))
                folders = {name: base[name] for name in base.keys() - removed} | _decoded(changed)
                return cls(folders, blob, base_blob, base)
        raise GoneError

    @property
    def needs(self) -> set[str]:
        return {self.blob, self.base_blob}.union(*(each.needs for each in self.folders.values()))

    def followed_by(self, folders: Mapping[str, ListedFolder], archive: Archive) -> "Listing":
        """Store the checkout's next listing."""
        base_blob, base = self.base_blob, self.base
        changed = {name: each for name, each in folders.items() if each != base.get(name)}
        removed = sorted(base.keys() - folders.keys())
        is_near = (len(changed) + len(removed)) * _REBASE_RATIO <= len(base)
        if not (base and is_near and archive.renew(base_blob, spare=True)):
            base_blob, base = archive.keep(json.dumps(folders).encode(), spare=True), folders
            changed, removed = {}, []
        blob = archive.keep(json.dumps([base_blob, changed, removed]).encode(), spare=True)
        return Listing(folders, blob, base_blob, base)


def _decoded(stored: Mapping[str, Iterable[object]]) -> dict[str, ListedFolder]:
    return {name: ListedFolder._make(each) for name, each in stored.items()}
