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

from blitzd.sandbox.traps import QUIET_MS, FileOp
from blitzd.undo.archive import FileStates, signature
from blitzd.undo.changes import (
    NO_FOLDER,
    Role,
    Roles,
    State,
    folders_above,
    in_added_folder,
    in_git_dir,
    is_built,
    is_cache,
    output_folder,
)
from blitzd.undo.log import UndoLog
from blitzd.undo.refs import GitWatcher, Repository
from blitzd.undo.tree import is_file

_MAX_SETTLED_AT_ONCE = 200

Keep = Callable[[str, os.stat_result, FileOp], State]
"""Stores a file's content within the limit. Raises RefusedWriteError."""


@dataclass(frozen=True)
class WriteWatcher:
    log: UndoLog
    states: FileStates
    roles: Roles
    repository: Repository
    keep: Keep
    _holds_source: dict[str, bool] = field(default_factory=dict)

    @cached_property
    def git(self) -> GitWatcher:
        return GitWatcher(self.log, self.states, self.repository)

    def before(self, act: FileOp, name: str | None, target: str | None = None) -> None:
        """Keep what `act` is about to change. None stands for a path that undo does not cover."""
        if act not in (FileOp.MOVE, FileOp.EXCHANGE):
            if name and act is FileOp.MKDIR:
                self._note_new_folders([name])
            elif name and (act not in (FileOp.REMOVE, FileOp.CHMOD) or self.states.tree.stat(name)):
                self._touch(act, name)
            return
        ends = [end for end in (name, target) if end]
        for end in ends:
            self._touch(FileOp.MOVE if end == name or act is FileOp.EXCHANGE else FileOp.REMOVE, end)

    def before_moving_folder(self, source: str, name: str | None, target: str | None) -> None:
        """`source` is the folder's absolute path, and `name` its name in the checkout."""
        self.before(FileOp.MKDIR, target)
        for path, info in self.states.tree.walk(source):
            old, new = (end and end + path[len(source) :] for end in (name, target))
            self.before(FileOp.MOVE, old, new)
            if stat.S_ISDIR(info.st_mode):
                self.before(FileOp.MKDIR, new)

    def settle(self) -> bool:
        """Note how the command has left the files that it has closed, so that later edits are not its own.

        Returns whether any file is still open, or yet to be looked at.
        """
        waiting, quiet_since = self.git.settle(), time.monotonic() - QUIET_MS / 1000
        unsettled = (each for each in list(self.log.touched.items()) if not each[1].is_settled)
        done = 0
        for name, touched in (each for each in unsettled if not is_built(each[0])):
            if touched.at > quiet_since:
                waiting = True
                continue
            with suppress(OSError):
                info = self.states.tree.stat(name)
                # The file is unchanged, so the system call that was let through may not have run yet.
                if signature(info) == touched.signature:
                    continue
                if self.is_being_written(name, info) or (done := done + 1) > _MAX_SETTLED_AT_ONCE:
                    waiting = True
                    if done > _MAX_SETTLED_AT_ONCE:
                        break
                    continue
                # The file's writer may have finished only now.
                info = self.states.tree.stat(name)
                self.log.add("after", name, self.states.now(name, info))
                touched.signature = signature(info)
        return waiting

    def is_being_written(self, name: str, info: os.stat_result | None) -> bool:
        """Asks for a lease, which Linux refuses on a file that is open for writing. Any refusal counts."""
        if info is None or not stat.S_ISREG(info.st_mode) or sys.platform != "linux":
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
        """Whether a file is build output. A folder named `build` is source if git tracks a file in it."""
        if in_added_folder(name):
            return is_cache(name)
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

    def _touch(self, act: FileOp, name: str) -> None:
        role = self.roles.role(name)
        info = None if role is Role.TRANSIENT else self.states.tree.stat(name)
        if role is Role.TRANSIENT or (info and act is FileOp.LINK):
            return
        if info and act in (FileOp.REMOVE, FileOp.MOVE) and self.roles.in_git(name) is not None:
            # Git can't list refs once their objects are gone.
            self.git.read_refs()
        if info and stat.S_ISDIR(info.st_mode):
            if act is not FileOp.WRITE and name not in self.log.folders:
                self.log.add("folder", name, info.st_mode)
        elif role is Role.REFS:
            self.git.before_ref(name)
        elif role is Role.INDEX:
            if act is FileOp.WRITE and info and info.st_nlink > 1:
                self.states.archive.unshare(self.states.tree, name, info)
            self.git.before_index(name)
        elif role is Role.FILE or (info and (act is not FileOp.WRITE or "/logs/" not in f"/{name}")):
            if (
                act in (FileOp.WRITE, FileOp.CHMOD)
                and info
                and stat.S_ISREG(info.st_mode)
                and info.st_nlink > 1
            ):
                info = self._handle_hard_links(act, name, info)
            self._note_file(act, name, info)

    def _note_file(self, act: FileOp, name: str, info: os.stat_result | None) -> None:
        touched = self.log.touched.get(name)
        if act is FileOp.WRITE and not info:
            # A file tool makes the parent folders as it writes.
            self._note_new_folders(folders_above(name))
        if touched and touched.is_settled and touched.signature == signature(info):
            self.log.add("again", name)
        elif touched is None or touched.is_settled:
            self.log.add("before", name, self.keep(name, info, act) if info and is_file(info) else None)
        touched = self.log.touched[name]
        touched.signature, touched.at = signature(info), time.monotonic()

    def _handle_hard_links(self, act: FileOp, name: str, info: os.stat_result) -> os.stat_result | None:
        """A write in place reaches every hard link of a file, so break the links or keep the other names."""
        tree = self.states.tree
        if act is FileOp.WRITE and self.states.archive.unshare(tree, name, info):
            info = tree.stat(name) or info
        if info.st_nlink == 1 or in_git_dir(name) or (is_cache(name) and act is FileOp.CHMOD):
            return info
        if is_cache(name):
            # The other link is in a package manager's store, which every project on the machine shares.
            with tree.opened(name) as original:
                tree.write_from(name, info.st_mode, Path(f"/dev/fd/{original}"), link=False)
            return tree.stat(name)
        for other in self._names_by_inode.get(info.st_ino, ()):
            if other != name and (other_info := tree.stat(other)) and os.path.samestat(other_info, info):
                self._note_file(act, other, other_info)
        return info

    @cached_property
    def _names_by_inode(self) -> dict[int, list[str]]:
        names: dict[int, list[str]] = {}
        for name, info in self.states.tree.walk("", lambda name: is_cache(name) or in_git_dir(f"{name}/")):
            names.setdefault(info.st_ino, []).append(name)
        return names
