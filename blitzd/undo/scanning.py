"""Keeping every file ahead of work that no trap follows, and finding afterwards what changed.

Such work is a command on macOS, on an old kernel or outside the sandbox, or a call to an MCP server.
Installed packages and tools' caches are skipped. Everything here blocks.
"""

import hashlib
import json
import os
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from blitzd.undo.archive import FileStates, signature
from blitzd.undo.changes import (
    NO_FOLDER,
    Change,
    GoneError,
    Role,
    Roles,
    SnapshotError,
    State,
    decode_state,
    encode_state,
    in_added_folder,
    is_built,
    is_cache,
    is_object,
)
from blitzd.undo.tree import is_file, is_unreadable

_MAX_FILES = 1_000_000
_MAX_COPIED_IF_APPROVED = 32 * 2**20
# A file that is written twice within one tick of the clock keeps its time.
_TICK_NS = 20_000_000

Listing = dict[str, list[Any]]
"""Path -> [a folder's mode], or [a file's signature, its state, the bytes that its copy took up]."""


@dataclass(frozen=True)
class Scanner:
    states: FileStates
    roles: Roles
    listings: Path
    """Where the id of each checkout's last listing is noted."""

    def keep_all(self, room: int, *, is_approved: bool) -> tuple[str, set[str]]:
        """Returns the listing's id, and the archive entries that the listing needs. Raises SnapshotError.

        For approved work, a large file is only linked, which is no guard against a write in place.
        """
        note = self.listings / hashlib.sha256(bytes(self.roles.root)).hexdigest()[:16]
        earlier: Listing = {}
        with suppress(OSError, GoneError):
            earlier = json.loads(self.states.archive.read(note.read_text()))
        stored = self.states.archive.names()
        earlier = {name: each for name, each in earlier.items() if _stored_as(each) in stored}
        listing: Listing = {}
        for name, info in self._entries():
            if stat.S_ISDIR(info.st_mode):
                listing[name] = [info.st_mode]
            else:
                listing[name] = entry = self._kept(name, info, earlier.get(name), room, is_approved)
                room -= entry[2]
            if len(listing) > _MAX_FILES:
                raise SnapshotError(f"it has over {_MAX_FILES:,} files")
        blob = self.states.archive.keep(json.dumps(listing).encode(), spare=True)
        self.listings.mkdir(mode=0o700, parents=True, exist_ok=True)
        note.write_text(blob)
        return blob, {blob, *map(_stored_as, listing.values())}

    def compare(self, blob: str) -> tuple[list[Change], dict[str, int]]:
        """The changes to files since a listing, and the earlier mode of each folder that changed."""
        listing: Listing = json.loads(self.states.archive.read(blob))
        now = dict(self._entries())
        # Only look into newly unreadable folders. The files of one that was so all along are not new.
        if closed := [
            name
            for name in now
            if is_unreadable(now[name].st_mode) and listing.get(name) != [now[name].st_mode]
        ]:
            with self.states.tree.made_readable(closed):
                now = dict(self._entries()) | {name: now[name] for name in closed}
                return self._compare(listing, now)
        return self._compare(listing, now)

    def _compare(
        self, listing: Listing, now: dict[str, os.stat_result]
    ) -> tuple[list[Change], dict[str, int]]:
        changes, folders = [], {}
        for name in {*listing, *now}:
            entry, info = listing.get(name, []), now.get(name)
            if entry and info and entry[0] == _signature_list(info):
                continue
            if len(entry) == 1 and (info is None or info.st_mode != entry[0]):
                folders[name] = entry[0]
            elif len(entry) != 1 and info and stat.S_ISDIR(info.st_mode):
                folders[name] = NO_FOLDER
            was, before = (entry[0], decode_state(entry[1])) if len(entry) > 1 else (None, None)
            if before is None and not signature(info):
                continue
            if was and info and is_object(name) and was[:3] == _signature_list(info)[:3]:
                continue
            with suppress(FileNotFoundError):
                changes.append(Change(name, before, self.states.now(name, info)))
        return changes, folders

    def _kept(
        self, name: str, info: os.stat_result, earlier: list[Any] | None, room: int, is_approved: bool
    ) -> list[Any]:
        is_large = info.st_size > _MAX_COPIED_IF_APPROVED
        if earlier and earlier[0] == _signature_list(info):
            is_only_linked = is_large and info.st_nlink > 1
            if is_approved or not is_only_linked:
                return earlier
        try:
            state, took = self.states.keep(
                name, info, link=is_approved and (is_large or info.st_size > room), spare=True
            )
        except FileNotFoundError:
            return [None, encode_state(State.unhashed(info)), 0]
        except OSError as error:
            # A file that this user can't read, a command can delete but can't edit.
            if not (is_approved or is_built(name) or isinstance(error, PermissionError)):
                raise SnapshotError(f"{name} can't be copied ({error.strerror})") from error
            state, took = State.unhashed(info), 0
        if took > room and not is_approved:
            raise SnapshotError("a copy of its files would not fit in undo.max_mib")
        is_too_new = state.is_hashed and info.st_ctime_ns > time.time_ns() - _TICK_NS
        return [None if is_too_new else _signature_list(info), encode_state(state), took]

    def _entries(self) -> Iterator[tuple[str, os.stat_result]]:
        roles = self.roles
        outside = [str(roles.common)] if roles.common and not roles.common.is_relative_to(roles.root) else []
        added = [os.path.relpath(each, roles.root) for each in roles.added]

        def skips(name: str) -> bool:
            return is_cache(name) or (in_added_folder(name) and self._spelt(name) is None)

        for top in ("", *outside, *added):
            for name, info in self.states.tree.walk(top, skips):
                if (spelt := self._spelt(name) if top in added else name) and (
                    stat.S_ISDIR(info.st_mode)
                    or (is_file(info) and roles.role(spelt) in (Role.FILE, Role.STORE))
                ):
                    yield spelt, info

    def _spelt(self, name: str) -> str | None:
        """A name without detours. None for the checkout itself, which an added folder may hold."""
        return self.roles.name_of(os.path.normpath(self.roles.root / name))


def _stored_as(entry: list[Any]) -> str:
    return State(*entry[1]).stored_as if len(entry) > 1 else ""


def _signature_list(info: os.stat_result) -> list[int]:
    # The ctime would be surer than the mtime, but making a hard link changes it.
    return [info.st_mode, info.st_ino, info.st_size, info.st_mtime_ns]
