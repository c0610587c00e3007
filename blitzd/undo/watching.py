"""Keeping the content that a command or a file tool is about to change. Everything here blocks."""

import fcntl
import os
import signal
import stat
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from blitzd.sandbox.traps import QUIET_MS, Act
from blitzd.undo.archive import States, UndoLog, signature
from blitzd.undo.changes import (
    NO_FOLDER,
    Role,
    Roles,
    State,
    folders_above,
    is_built,
    is_cache,
    is_gits,
    output_folder,
)
from blitzd.undo.refs import GitWatch, Repository
from blitzd.undo.tree import is_file

_MAX_SETTLED_AT_ONCE = 200

Keep = Callable[[str, os.stat_result, Act], State]
"""Stores a file's content within the limit. Raises RefusedWriteError."""


# JOINED: Keeping what a command or a file tool is about to change. Every method may block.


@dataclass(frozen=True)
class Watch:
    log: UndoLog
    states: States
    roles: Roles
    repository: Repository
    keep: Keep
    _holds_source: dict[str, bool] = field(default_factory=dict)

    @cached_property
    def git(self) -> GitWatch:
        return GitWatch(self.log, self.states, self.repository)

    def before(self, act: Act, name: str | None, target: str | None = None) -> None:
        """None stands for a path that undo does not cover."""
        if act not in (Act.MOVE, Act.EXCHANGE):
            if name and act is Act.MKDIR:
                self._note_new_folders([name])
            elif name and (act not in (Act.REMOVE, Act.CHMOD) or self.states.tree.stat(name)):
                self._touch(act, name)
            return
        ends = [end for end in (name, target) if end]
        for end in ends:
            self._touch(Act.MOVE if end == name or act is Act.EXCHANGE else Act.REMOVE, end)

    def before_moving_folder(self, source: str, name: str | None, target: str | None) -> None:
        """`source` is its absolute path, and `name` what it is called in the checkout."""
        self.before(Act.MKDIR, target)
        for path, found in self.states.tree.walk(source):
            old, new = (end and end + path[len(source) :] for end in (name, target))
            self.before(Act.MOVE, old, new)
            if stat.S_ISDIR(found.st_mode):
                self.before(Act.MKDIR, new)

    def settle(self) -> bool:
        """Note how the command has left the files that it has closed, so that later edits are not its own.

        Says whether any is still open, or yet to be looked at.
        """
        waiting, lately = self.git.settle(), time.monotonic() - QUIET_MS / 1000
        unsettled = (each for each in list(self.log.touched.items()) if not each[1].is_settled)
        done = 0
        for name, touched in (each for each in unsettled if not is_built(each[0])):
            if touched.at > lately:
                waiting = True
                continue
            with suppress(OSError):
                found = self.states.tree.stat(name)
                # With no change yet, the call that was let through may not have been made.
                if signature(found) == touched.signature:
                    continue
                if self.is_being_written(name, found) or (done := done + 1) > _MAX_SETTLED_AT_ONCE:
                    waiting = True
                    if done > _MAX_SETTLED_AT_ONCE:
                        break
                    continue
                # Its writer may have finished only now.
                found = self.states.tree.stat(name)
                self.log.add("after", name, self.states.now(name, found))
                touched.signature = signature(found)
        return waiting

    def is_being_written(self, name: str, found: os.stat_result | None) -> bool:
        """The kernel refuses a lease on a file that is open for writing. Where it gives none, any may be."""
        if found is None or not stat.S_ISREG(found.st_mode) or sys.platform != "linux":
            return False
        try:
            with self.states.tree.opened(name) as descriptor:
                # An open meanwhile would otherwise end the daemon with SIGIO.
                fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
                fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
                fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
        except OSError:
            return True
        return False

    def is_rebuildable(self, name: str) -> bool:
        """A folder named `build` may as well be source, and then git tracks some of it."""
        if not is_built(name) or is_cache(name) or not self.roles.own:
            return is_built(name)
        if (folder := output_folder(name)) not in self._holds_source:
            self._holds_source[folder] = self.repository.tracks_any_in(folder)
        return not self._holds_source[folder]

    def _note_new_folders(self, names: Iterable[str]) -> None:
        for name in names:
            if name in self.log.folders or self.states.tree.folder_mode(name) != NO_FOLDER:
                return
            self.log.add("folder", name, NO_FOLDER)

    def _touch(self, act: Act, name: str) -> None:
        role = self.roles.role(name)
        found = None if role is Role.TRANSIENT else self.states.tree.stat(name)
        if role is Role.TRANSIENT or (found and act is Act.LINK):
            return
        if found and act in (Act.REMOVE, Act.MOVE) and self.roles.in_git(name) is not None:
            # Git can't list refs once their objects are gone.
            self.git.read_refs()
        if found and stat.S_ISDIR(found.st_mode):
            if act is not Act.WRITE and name not in self.log.folders:
                self.log.add("folder", name, found.st_mode)
        elif role is Role.REFS:
            self.git.before_ref(name)
        elif role is Role.INDEX:
            if act is Act.WRITE and found and found.st_nlink > 1:
                self.states.archive.unshare(self.states.tree, name, found)
            self.git.before_index(name)
        elif role is Role.FILE or (found and (act is not Act.WRITE or "/logs/" not in f"/{name}")):
            if act in (Act.WRITE, Act.CHMOD) and found and stat.S_ISREG(found.st_mode) and found.st_nlink > 1:
                found = self._part_from_links(act, name, found)
            self._note(act, name, found)

    def _note(self, act: Act, name: str, found: os.stat_result | None) -> None:
        touched = self.log.touched.get(name)
        if act is Act.WRITE and not found:
            # A file tool makes them as it writes.
            self._note_new_folders(folders_above(name))
        if touched and touched.is_settled and touched.signature == signature(found):
            self.log.add("again", name)
        elif touched is None or touched.is_settled:
            self.log.add("before", name, self.keep(name, found, act) if found and is_file(found) else None)
        touched = self.log.touched[name]
        touched.signature, touched.at = signature(found), time.monotonic()

    def _part_from_links(self, act: Act, name: str, found: os.stat_result) -> os.stat_result | None:
        """A change in place reaches every name that the file has."""
        tree = self.states.tree
        if act is Act.WRITE and self.states.archive.unshare(tree, name, found):
            found = tree.stat(name) or found
        if found.st_nlink == 1 or is_gits(name) or (is_cache(name) and act is Act.CHMOD):
            return found
        if is_cache(name):
            # The other is in a package manager's store, from which every project on the machine has it.
            with tree.opened(name) as original:
                tree.write_from(name, found.st_mode, Path(f"/dev/fd/{original}"), link=False)
            return tree.stat(name)
        for other in self._names_by_inode.get(found.st_ino, ()):
            if other != name and (about := tree.stat(other)) and os.path.samestat(about, found):
                self._note(act, other, about)
        return found

    @cached_property
    def _names_by_inode(self) -> dict[int, list[str]]:
        names: dict[int, list[str]] = {}
        for name, found in self.states.tree.walk("", lambda name: is_cache(name) or is_gits(f"{name}/")):
            names.setdefault(found.st_ino, []).append(name)
        return names
