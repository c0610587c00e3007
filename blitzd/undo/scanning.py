"""Keeping every file ahead of work that no trap follows, and finding afterwards what changed. It blocks.

That is a command on macOS, on an old kernel or outside the sandbox, and a call to an MCP server. Installed
packages and tools' caches are not looked into.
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

from blitzd.undo.archive import States, signature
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
    is_built,
    is_cache,
    is_object,
)
from blitzd.undo.tree import is_closed, is_file

_MAX_FILES = 1_000_000
_MAX_COPIED_IF_APPROVED = 32 * 2**20
# A file that is written twice within one tick of the clock keeps its time.
_TICK_NS = 20_000_000

Listing = dict[str, list[Any]]
"""By name, a folder's mode; or a file's signature, its state, and the bytes that its copy took up."""


@dataclass(frozen=True)
class Scanner:
    states: States
    roles: Roles
    listings: Path
    """Where the id of each checkout's last listing is noted."""

    def keep_all(self, room: int, *, is_approved: bool) -> tuple[str, set[str]]:
        """The id of the listing, and the names of what it needs in the archive. Raises SnapshotError.

        For approved work, a large file is only linked, which is no guard against a write in place.
        """
        note = self.listings / hashlib.sha256(bytes(self.roles.root)).hexdigest()[:16]
        earlier: Listing = {}
        with suppress(OSError, GoneError):
            earlier = json.loads(self.states.archive.read(note.read_text()))
        stored = self.states.archive.names()
        earlier = {name: each for name, each in earlier.items() if _stored_as(each) in stored}
        listing: Listing = {}
        for name, found in self._entries():
            if stat.S_ISDIR(found.st_mode):
                listing[name] = [found.st_mode]
            else:
                listing[name] = entry = self._kept(name, found, earlier.get(name), room, is_approved)
                room -= entry[2]
            if len(listing) > _MAX_FILES:
                raise SnapshotError(f"it has over {_MAX_FILES:,} files")
        blob = self.states.archive.keep(json.dumps(listing).encode(), spare=True)
        self.listings.mkdir(mode=0o700, parents=True, exist_ok=True)
        note.write_text(blob)
        return blob, {blob, *map(_stored_as, listing.values())}

    def compare(self, blob: str) -> tuple[list[Change], dict[str, int]]:
        """The changes to files, and the earlier modes of the folders that are new, gone or have another."""
        listing: Listing = json.loads(self.states.archive.read(blob))
        now = dict(self._entries())
        # What a folder held that was closed all along was never listed, and is not new.
        if closed := [
            name for name in now if is_closed(now[name].st_mode) and listing.get(name) != [now[name].st_mode]
        ]:
            with self.states.tree.entering(closed):
                now = dict(self._entries()) | {name: now[name] for name in closed}
                return self._compare(listing, now)
        return self._compare(listing, now)

    def _compare(
        self, listing: Listing, now: dict[str, os.stat_result]
    ) -> tuple[list[Change], dict[str, int]]:
        changes, folders = [], {}
        for name in {*listing, *now}:
            entry, found = listing.get(name, []), now.get(name)
            if entry and found and entry[0] == _stamp(found):
                continue
            if len(entry) == 1 and (found is None or found.st_mode != entry[0]):
                folders[name] = entry[0]
            elif len(entry) != 1 and found and stat.S_ISDIR(found.st_mode):
                folders[name] = NO_FOLDER
            was, before = (entry[0], decode_state(entry[1])) if len(entry) > 1 else (None, None)
            if before is None and not signature(found):
                continue
            if was and found and is_object(name) and was[:3] == _stamp(found)[:3]:
                continue
            with suppress(FileNotFoundError):
                changes.append(Change(name, before, self.states.now(name, found)))
        return changes, folders

    def _kept(
        self, name: str, found: os.stat_result, earlier: list[Any] | None, room: int, is_approved: bool
    ) -> list[Any]:
        is_large = found.st_size > _MAX_COPIED_IF_APPROVED
        if earlier and earlier[0] == _stamp(found):
            is_only_linked = is_large and found.st_nlink > 1
            if is_approved or not is_only_linked:
                return earlier
        try:
            state, took = self.states.keep(
                name, found, link=is_approved and (is_large or found.st_size > room), spare=True
            )
        except FileNotFoundError:
            return [None, encode_state(State.unhashed(found)), 0]
        except OSError as error:
            # A command can't change what this user can't even read, but for deleting it.
            if not (is_approved or is_built(name) or isinstance(error, PermissionError)):
                raise SnapshotError(f"{name} can't be copied ({error.strerror})") from error
            state, took = State.unhashed(found), 0
        if took > room and not is_approved:
            raise SnapshotError("a copy of its files would not fit in undo.max_mib")
        is_too_new = state.is_hashed and found.st_ctime_ns > time.time_ns() - _TICK_NS
        return [None if is_too_new else _stamp(found), encode_state(state), took]

    def _entries(self) -> Iterator[tuple[str, os.stat_result]]:
        roles = self.roles
        outside = [str(roles.common)] if roles.common and not roles.common.is_relative_to(roles.root) else []
        for top in ("", *outside):
            for name, found in self.states.tree.walk(top, is_cache):
                if stat.S_ISDIR(found.st_mode) or (
                    is_file(found) and roles.role(name) in (Role.FILE, Role.STORE)
                ):
                    yield name, found


def _stored_as(entry: list[Any]) -> str:
    return State(*entry[1]).stored_as if len(entry) > 1 else ""


def _stamp(found: os.stat_result) -> list[int]:
    # The time of the inode's last change would be surer, but making a link moves it.
    return [found.st_mode, found.st_ino, found.st_size, found.st_mtime_ns]
