"""Keeping every file ahead of work that no trap follows, and finding afterwards what changed.

Such work is a command on macOS, on an old kernel or outside the sandbox, or a call to an MCP server.
Installed packages and tools' caches are skipped. Everything here blocks.
"""

import hashlib
import marshal
import os
import stat
import time
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from blitzd.undo.archive import FileStates, is_hashed, signature
from blitzd.undo.changes import (
    NO_FOLDER,
    Change,
    GoneError,
    Role,
    Roles,
    SnapshotError,
    State,
    blob_id,
    in_added_folder,
    is_built,
    is_cache,
    is_object,
)
from blitzd.undo.listing import Entries, ListedFile, ListedFolder, Listing
from blitzd.undo.tree import is_file, is_unreadable

_MAX_FILES = 1_000_000
_MAX_COPIED_IF_APPROVED = 32 * 2**20
# Restoring one file reads its whole bundle.
_BUNDLE_BYTES = 64 * 1024
# A folder with more entries is listed in parts, so that one change in it does not cost as much as all.
_MAX_UNSPLIT, _PARTS = 2000, 64
_SECOND_NS = 10**9
_TICK_NS = 20_000_000

_signature_of = attrgetter("st_mode", "st_ino", "st_size", "st_mtime_ns", "st_ctime_ns")

_Stats = Mapping[str, os.stat_result]


class _Folder(NamedTuple):
    """A folder as it is now, or a part of a large one."""

    path: str
    key: str
    stamp: str
    stats: _Stats
    """By bare name."""


@dataclass
class Scanner:
    """A scan asks `stat` about every file, and does the rest only in folders where an answer has changed."""

    states: FileStates
    listings: Path
    """Where the id of each checkout's last listing is noted."""
    _last: Listing = field(default_factory=Listing)

    def keep_all(self, roles: Roles, room: int, *, is_approved: bool) -> Listing:
        """Raises SnapshotError. No trim may run meanwhile, or take what the listing needs until `forget`."""
        archive = self.states.archive
        note = self.listings / hashlib.sha256(bytes(roles.root)).hexdigest()[:16]
        is_known = self._last.blob and archive.renew(self._last.blob, spare=True)
        earlier = self._last if is_known else self._noted_in(note)
        copier, folders, size = _Copier(self.states, room, is_approved), {}, 0
        for folder in self._folders(roles):
            listed = earlier.folders.get(folder.key)
            if listed and listed.stamp == folder.stamp:
                copier.use(listed.took)
            else:
                entries = copier.keep(_covered(folder, roles), listed.entries() if listed else {})
                # Work that is not approved needs a true copy of a file that is only linked.
                is_linked = any(map(_is_large_and_linked, folder.stats.values()))
                listed = ListedFolder.of("" if is_linked else folder.stamp, entries)
            folders[folder.key] = listed
            if (size := size + listed.size) > _MAX_FILES:
                raise SnapshotError(f"it has over {_MAX_FILES:,} files")
        self._last = earlier.followed_by(folders, archive)
        self.listings.mkdir(mode=0o700, parents=True, exist_ok=True)
        note.write_text(self._last.blob)
        return self._last

    def compare(self, roles: Roles, blob: str) -> tuple[list[Change], dict[str, int]]:
        """The changes to files since a listing, and the earlier mode of each folder that changed."""
        listing = self._last if blob == self._last.blob else Listing.read(self.states.archive, blob)
        before, now = self._differing(roles, listing)
        # Only look into newly unreadable folders. The files of one that was so all along are not new.
        closed = {
            name: info
            for name, info in now.items()
            if is_unreadable(info.st_mode) and before.get(name) != info.st_mode
        }
        with self.states.tree.made_readable(closed):
            if closed:
                modes = {name: before[name] for name in closed if name in before}
                before, now = self._differing(roles, listing)
                before, now = before | modes, now | closed
            return self._compare(before, now)

    def forget(self) -> None:
        self._last = Listing()

    def _noted_in(self, note: Path) -> Listing:
        """The checkout's last listing, less the files whose copies have been trimmed since."""
        try:
            listing = Listing.read(self.states.archive, note.read_text())
        except (OSError, GoneError):
            return Listing()
        stored = self.states.archive.names()

        def intact(folder: ListedFolder) -> ListedFolder:
            if stored.issuperset(folder.needs):
                return folder
            entries = folder.entries().items()
            return ListedFolder.of(
                "",
                {
                    name: each
                    for name, each in entries
                    if isinstance(each, int) or each.state.stored_as in stored
                },
            )

        return replace(listing, folders={name: intact(each) for name, each in listing.folders.items()})

    def _differing(self, roles: Roles, listing: Listing) -> tuple[Entries, dict[str, os.stat_result]]:
        """The entries, then and now, of each folder that may have changed."""
        unmatched = dict(listing.folders)
        now: dict[str, os.stat_result] = {}
        for folder in self._folders(roles):
            listed = unmatched.get(folder.key)
            if listed and listed.stamp == folder.stamp:
                del unmatched[folder.key]
            else:
                now |= _covered(folder, roles)
        return {name: each for folder in unmatched.values() for name, each in folder.entries().items()}, now

    def _compare(self, before: Entries, now: _Stats) -> tuple[list[Change], dict[str, int]]:
        changes, folders = [], {}
        for name in {*before, *now}:
            entry, info = before.get(name), now.get(name)
            if isinstance(entry, int) and (info is None or info.st_mode != entry):
                folders[name] = entry
            elif not isinstance(entry, int) and info and stat.S_ISDIR(info.st_mode):
                folders[name] = NO_FOLDER
            file = entry if isinstance(entry, ListedFile) else None
            if _is_unchanged(name, file, info):
                continue
            with suppress(FileNotFoundError):
                changes.append(Change(name, file and file.state, self.states.now(name, info)))
        return changes, folders

    def _folders(self, roles: Roles) -> Iterator[_Folder]:
        outside = [str(roles.common)] if roles.common and not roles.common.is_relative_to(roles.root) else []
        paths = ["", *outside, *(os.path.relpath(each, roles.root) for each in roles.added)]
        # Which files count depends on where git's folders are.
        salt, seen = f"{roles.own} {roles.common}", set()
        while paths:
            if (path := paths.pop()) in seen:
                continue
            seen.add(path)
            stats = self.states.tree.stats_in(path)
            for key, part in _parts(path, stats).items():
                yield _Folder(path, key, _stamp(part, salt), part)
            inner = (_name(path, name, roles) for name, info in stats.items() if stat.S_ISDIR(info.st_mode))
            paths += (each for each in inner if each and not is_cache(each))


@dataclass
class _Copier:
    """Keeps the files of one scan, within the room that there is.

    For approved work, a large file is only linked, which is no guard against a write in place.
    """

    states: FileStates
    room: int
    is_approved: bool
    began: int = field(default_factory=time.time_ns)

    def keep(self, stats: _Stats, earlier: Entries) -> Entries:
        """The entries of one folder. Its small files are bundled, since a copy of each is slow to make."""
        entries: Entries = {}
        small = {}
        for name, info in stats.items():
            if stat.S_ISDIR(info.st_mode):
                entries[name] = info.st_mode
            elif isinstance(file := earlier.get(name), ListedFile) and self._still_serves(file, info):
                entries[name] = file
                self.use(file.took)
            elif stat.S_ISREG(info.st_mode) and is_hashed(name, info):
                small[name] = info
            else:
                entries[name] = self._kept(name, info)
        entries |= self._bundled(small)
        return entries | {name: self._kept(name, info) for name, info in small.items() if name not in entries}

    def use(self, size: int) -> None:
        self.room -= size
        if size and self.room < 0 and not self.is_approved:
            raise SnapshotError("a copy of its files would not fit in undo.max_mib")

    def _still_serves(self, file: ListedFile, info: os.stat_result) -> bool:
        is_same = bool(file.state.stored_as) and file.signature == _signature(info, file.state)
        return is_same and (self.is_approved or not _is_large_and_linked(info))

    def _bundled(self, stats: _Stats) -> dict[str, ListedFile]:
        """Leaves out what can't be read or stored."""
        files: dict[str, ListedFile] = {}
        contents: dict[str, bytes] = {}
        size = 0
        for name, content in self.states.tree.read_neighbours(sorted(stats)):
            if size + len(content) > _BUNDLE_BYTES:
                files |= self._bundle(contents, stats)
                contents, size = {}, 0
            contents[name], size = content, size + len(content)
        return files | self._bundle(contents, stats)

    def _bundle(self, contents: Mapping[str, bytes], stats: _Stats) -> dict[str, ListedFile]:
        files = {}
        with suppress(OSError):
            copies = self.states.archive.keep_bundle(list(contents.values())) if contents else []
            for (name, content), copy in zip(contents.items(), copies, strict=True):
                state = State(stats[name].st_mode, blob_id(content), copy)
                files[name] = ListedFile(self._trusted(stats[name], state), state, len(content))
        self.use(sum(each.took for each in files.values()))
        return files

    def _kept(self, name: str, info: os.stat_result) -> ListedFile:
        link = self.is_approved and info.st_size > min(_MAX_COPIED_IF_APPROVED, self.room)
        try:
            state, took = self.states.keep(name, info, link=link, spare=True)
        except FileNotFoundError:
            return ListedFile(None, State.unhashed(info), 0)
        except OSError as error:
            # A file that this user can't read, a command can delete but can't edit.
            if not (self.is_approved or is_built(name) or isinstance(error, PermissionError)):
                raise SnapshotError(f"{name} can't be copied ({error.strerror})") from error
            state, took = State.unhashed(info), 0
        self.use(took)
        return ListedFile(self._trusted(info, state), state, took)

    def _trusted(self, info: os.stat_result, state: State) -> list[int] | None:
        # A file that is written twice within one tick of the clock keeps its times. FAT's tick is 2 s.
        tick = _TICK_NS if info.st_ctime_ns % _SECOND_NS else 2 * _SECOND_NS
        return None if state.is_hashed and info.st_ctime_ns > self.began - tick else _signature(info, state)


def _parts(path: str, stats: _Stats) -> Mapping[str, _Stats]:
    if len(stats) <= _MAX_UNSPLIT:
        return {path: stats}
    parts = defaultdict[int, dict[str, os.stat_result]](dict)
    for name, info in stats.items():
        parts[zlib.crc32(os.fsencode(name)) % _PARTS][name] = info
    return {f"{path}\0{number}": part for number, part in parts.items()}


def _stamp(stats: _Stats, salt: str) -> str:
    # Version 2 gives equal bytes for equal values.
    encoded = marshal.dumps((salt, list(stats), list(map(_signature_of, stats.values()))), 2)
    return hashlib.sha1(encoded, usedforsecurity=False).hexdigest()


def _name(folder: str, entry: str, roles: Roles) -> str | None:
    """As `Change.path` spells it. None for the checkout or its git directory, met in an added folder."""
    path = f"{folder}/{entry}" if folder else entry
    if not in_added_folder(path):
        return path
    absolute = os.path.normpath(f"{roles.root}/{path}")
    return None if absolute == str(roles.common) else roles.name_of(absolute)


def _covered(folder: _Folder, roles: Roles) -> dict[str, os.stat_result]:
    """The folder's entries that undo covers, by their paths."""
    named = ((_name(folder.path, entry, roles), info) for entry, info in folder.stats.items())
    return {
        name: info
        for name, info in named
        if name
        and (stat.S_ISDIR(info.st_mode) or (is_file(info) and roles.role(name) in (Role.FILE, Role.STORE)))
    }


def _is_unchanged(name: str, file: ListedFile | None, info: os.stat_result | None) -> bool:
    if file is None:
        return not signature(info)
    if file.signature is None or info is None:
        return False
    # Git updates an object's mtime whenever it would write the object again.
    width = 3 if is_object(name) else None
    return file.signature[:width] == _signature(info, file.state)[:width]


def _signature(info: os.stat_result, state: State) -> list[int]:
    # A program can set an mtime back, but not a ctime. The archive's own hard links change that, though.
    return list(_signature_of(info)[: None if state.is_hashed else -1])


def _is_large_and_linked(info: os.stat_result) -> bool:
    return info.st_size > _MAX_COPIED_IF_APPROVED and info.st_nlink > 1 and is_file(info)
