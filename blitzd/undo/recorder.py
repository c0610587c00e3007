"""Recording each session's changes as snapshots."""

import logging
import os
import shutil
import stat
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from weakref import WeakSet

from blitz.paths import Home
from blitz.text import one_line, sendable
from blitzd.core.concurrency import KeyedLocks
from blitzd.fs.bytecode import drop_stale_bytecode
from blitzd.fs.git_folders import CONFIG_VARIABLES
from blitzd.sandbox.traps import FileOp, RefusedWriteError
from blitzd.settings.schema import Undo
from blitzd.undo.archive import MAX_HASHED_BYTES, Archive, FileStates, Signature, disk_bytes, signature
from blitzd.undo.changes import (
    Change,
    GitChange,
    GoneError,
    Role,
    Roles,
    Snapshot,
    SnapshotError,
    State,
    in_added_folder,
    in_git_dir,
    is_built,
    is_cache,
)
from blitzd.undo.log import UndoLog
from blitzd.undo.refs import ALL_REFS, Repository, differences, is_broken, joined, ref_changes
from blitzd.undo.scanning import Scanner
from blitzd.undo.tree import Tree
from blitzd.undo.watching import WriteWatcher

logger = logging.getLogger(__name__)

_REMEDY = 'If the user wants that, run it with access: "host", which they must approve.'


@dataclass(frozen=True)
class Recording:
    snapshot: str = ""
    """Empty if nothing changed."""
    listed: Sequence[Change] = ()
    """The changes that a person would call the run's: not a build's, and not git's own."""
    losses: Sequence[str] = ()
    """Files that were changed, and that undo can't bring back."""
    is_undoable: bool = False
    """More than a build's files have changed."""
    warning: str = ""
    confirm: Callable[[], None] = lambda: None
    """Call this once the snapshot is in the session's log."""


@dataclass(eq=False)
class Recorder:
    """A `WriteObserver` that records a snapshot of each of a session's steps. Its methods block."""

    archive: Archive
    folder: Path
    root: Path
    env: Mapping[str, str]
    trim: Callable[[], None]
    room: Callable[[], int]
    """How many more bytes the live runs may pin."""
    run: str = ""
    added: Sequence[Path] = ()
    lists_ignored: bool = True
    pinned: set[str] = field(default_factory=set)
    """The archive entries that the live run needs."""
    pinned_bytes: int = 0
    _made: dict[str, State | None] = field(default_factory=dict)
    """Each file as the live run last left it."""
    _copies: dict[tuple[str, Signature], State] = field(default_factory=dict)
    """The kept copies of files opened for writing. A database is opened that way for every query."""
    _lock: threading.RLock = field(default_factory=threading.RLock)

    def __post_init__(self) -> None:
        self._states = FileStates(Tree(self.root), self.archive)
        self._scanner = Scanner(self._states, self.folder / "listings")
        self._begin()

    @property
    def has_changes(self) -> bool:
        return self._watch.log.path is not None

    @property
    def needed(self) -> set[str]:
        """The archive entries that no trim may delete."""
        return self.pinned | {state.copy for state in list(self._watch.log.index) if state}

    def begin_run(self, run: str, added: Sequence[Path] = ()) -> None:
        with self._lock:
            self.added = added
            # Changes that are not yet in a snapshot go on with the folders that they began with.
            if not self.has_changes:
                self._begin(had_git_folder=self._watch.log.header["has_git_folder"])
            self.run = self._watch.log.header["run"] = run
            if self._watch.log.path:
                self._watch.log.add("header", self._watch.log.header)

    def end_run(self) -> None:
        with self._lock:
            self.pinned, self.pinned_bytes, self._made, self._copies = set(), 0, {}, {}
            self._scanner.forget()

    def before(self, act: FileOp, path: str, target: str = "") -> None:
        roles = self._watch.roles
        name, other = roles.name_of(path), roles.name_of(target)
        if not (name or other):
            return
        with self._lock:
            try:
                self._watch.before(act, name, other)
                moves = {
                    FileOp.MOVE: [(path, name, other)],
                    FileOp.EXCHANGE: [(path, name, other), (target, other, name)],
                }
                for source, old, new in moves.get(act, ()):
                    if (info := self._states.tree.stat(source)) and stat.S_ISDIR(info.st_mode):
                        self._watch.before_moving_folder(source, old, new)
            except (OSError, SnapshotError) as error:
                why = error.strerror if isinstance(error, OSError) else error
                raise RefusedWriteError(
                    f"undo could not keep {name or other} ({why}), so it was not changed. {_REMEDY}"
                ) from None

    def settle(self) -> bool:
        with self._lock:
            return self._watch.settle()

    def scan(self, *, is_approved: bool) -> str:
        """Keep all files before untrapped work. On failure: a warning if approved, else RefusedWriteError."""
        with self._lock:
            try:
                if not self._watch.log.scan:
                    with self.archive.untrimmed():
                        listing = self._scanner.keep_all(
                            self._watch.roles, self.room(), is_approved=is_approved
                        )
                        self.pinned |= listing.needs
                    self._watch.log.add("scan", listing.blob)
                if self._watch.roles.own:
                    self._watch.git.note_refs(ALL_REFS)
                    self._watch.git.note_index()
            except (OSError, SnapshotError) as error:
                if not is_approved:
                    raise RefusedWriteError(
                        f"undo can't cover a command in {self.root}: {_cause(error)}. {_REMEDY}"
                    ) from None
                return f"`blitz undo` won't cover this call: {_cause(error)}."
        return ""

    def record(self, *, goes_on: bool = False) -> Recording:
        """Snapshot the changes so far. Never raises. `goes_on`: a background process may still be writing."""
        with self._lock:
            watch = self._watch
            watch.log.close()
            self._begin(had_git_folder=watch.log.header["has_git_folder"])
            if not watch.log.path:
                return Recording()
            try:
                recorded = self._snapshot_of(watch.log, watch)
                if goes_on:
                    self._keep_watching(watch)
            except Exception as error:
                return _failed(watch.log, error)
        with suppress(OSError):
            self.trim()
        return recorded

    def finish(self, log: UndoLog) -> Recording:
        """The snapshot of a log that an earlier daemon left. Never raises."""
        self.added = [Path(each) for each in log.header.get("added", ())]
        self._begin(had_git_folder=log.header["has_git_folder"])
        try:
            return self._snapshot_of(log, self._watch)
        except Exception as error:
            return _failed(log, error)

    def _snapshot_of(self, log: UndoLog, watch: WriteWatcher) -> Recording:
        roles, tree, folders = watch.roles, self._states.tree, dict(log.folders)
        with tree.made_readable(folders):
            changes = [*log.closed, *filter(None, (self._change(name, log) for name in log.touched))]
        if log.scan:
            scanned, gone = self._scanner.compare(self._watch.roles, log.scan)
            changes += [change for change in scanned if change.path not in log.touched]
            folders = gone | folders
        changes = [each for each in changes if each.before != each.after and _is_recorded(each, roles)]
        changes = _with_ignored(sorted(changes, key=lambda change: change.path), watch)
        folders = {name: mode for name, mode in folders.items() if tree.folder_mode(name) != mode}
        git, pack = self._git_changes(log, watch.repository)
        losses = [each.path for each in changes if log.scan and not self._retain(each)]
        self._made |= {change.path: change.after for change in changes}
        drop_stale_bytecode(self.root / each.path for each in changes if not is_cache(each.path))
        snapshot = Snapshot(changes, folders, git, pack)
        blob = self.archive.keep_snapshot(snapshot) if snapshot else ""
        self.pinned |= {blob, pack}
        listed = [self._as_listed(each) for each in changes if self._is_listed(each)]
        return Recording(
            blob, listed, losses, bool(listed or git or any(map(_is_user_file, changes))), confirm=log.discard
        )

    def _begin(self, *, had_git_folder: bool = False) -> None:
        roles = Roles.of(self.root, self.added, had_git_folder=had_git_folder)
        header = {
            "run": self.run,
            "root": str(self.root),
            "added": [str(each) for each in self.added],
            "env": {name: self.env[name] for name in ("PATH", *CONFIG_VARIABLES) if name in self.env},
            "has_git_folder": roles.own == self.root / ".git",
        }
        log = UndoLog(self.folder / "logs", header)
        self._watch = WriteWatcher(log, self._states, roles, Repository(roles, self.env), self._keep)

    def _keep_watching(self, earlier: WriteWatcher) -> None:
        if earlier.log.scan:
            self.scan(is_approved=True)
        for name in (name for name in earlier.log.touched if not is_built(name)):
            with suppress(OSError, RefusedWriteError):
                if earlier.is_being_written(name, self._states.tree.stat(name)):
                    self._watch.before(FileOp.WRITE, name)

    def _keep(self, name: str, info: os.stat_result, act: FileOp) -> State:
        if copy := self._copies.get((name, signature(info))):
            return copy
        # Undo goes back to before the run, so it does not need content that the run itself wrote.
        is_own = name in self._made and self._states.is_now(name, self._made[name])
        is_spare, stays = is_own or self._watch.is_rebuildable(name), act in (FileOp.MOVE, FileOp.CHMOD)
        fits = stays or disk_bytes(info) <= self.room()
        if is_spare and (not fits or (is_own and info.st_size > MAX_HASHED_BYTES)):
            return State.unhashed(info)
        if not fits:
            raise RefusedWriteError(
                f"undo has no room to keep {name} (see undo.max_mib), so it was not changed. {_REMEDY}"
            )
        # A server that has a deleted file open would go on writing to the link.
        is_at_risk = act is FileOp.REMOVE and not is_spare and info.st_size > MAX_HASHED_BYTES
        link = act is not FileOp.WRITE and not (is_at_risk and self._watch.is_being_written(name, info))
        try:
            state, took = self._states.keep(name, info, link=link, spare=is_spare)
        except OSError:
            if is_spare:
                return State.unhashed(info)
            raise
        if not is_spare and state.stored_as not in self.pinned:
            self.pinned.add(state.stored_as)
            self.pinned_bytes += took if stays else disk_bytes(info)
            if not (link or state.is_hashed):
                self._copies[name, signature(info)] = state
        return state

    def _change(self, name: str, log: UndoLog) -> Change | None:
        touched = log.touched[name]
        try:
            info = self._states.tree.stat(name)
            if touched.is_settled:
                return Change(
                    name, touched.before, touched.after, is_shared=signature(info) != touched.signature
                )
            return Change(name, touched.before, self._states.now(name, info))
        except OSError:
            return Change(name, touched.before, None)

    def _git_changes(self, log: UndoLog, repository: Repository) -> tuple[list[GitChange], str]:
        def entries(state: State | None) -> dict[str, str]:
            return repository.index(self.archive.file_of(state), log.refs) if state else {}

        changes, pack = [], b""
        if log.refs is not None:
            now = repository.refs()
            touched = {ALL_REFS} if is_broken(now) else log.touched_refs
            changes = joined([*log.settled_refs, *ref_changes(log.refs, now, touched)])
            pack = repository.pack_of_lost(changes, now)
        info = self._states.tree.stat(f"{repository.roles.own}/index") if log.index else None
        for at in range(0, len(log.index), 2):
            before, *after = log.index[at : at + 2]
            # A trim after a kill may have deleted these copies of the index. The files matter more, so go on.
            with suppress(GoneError):
                if after:
                    changes += differences(entries(before), entries(after[0]))
                elif before != (info and State.unhashed(info)):
                    changes += differences(entries(before), repository.index(refs=log.refs))
        return changes, self.archive.keep(pack) if pack else ""

    def _retain(self, change: Change) -> bool:
        """Mark as needed the old content that a scan kept as spare. False if that content is lost."""
        if change.before is None:
            return True
        self.archive.renew(change.before.stored_as, spare=self._watch.is_rebuildable(change.path))
        return self._states.can_restore(change.path, change.before)

    def _as_listed(self, change: Change) -> Change:
        """With its path as the file tools give it."""
        is_added = in_added_folder(change.path)
        return change._replace(path=os.path.normpath(self.root / change.path)) if is_added else change

    def _is_listed(self, change: Change) -> bool:
        return not change.is_ignored or (
            self.lists_ignored and change.before is not None and _is_user_file(change)
        )


def _is_user_file(change: Change) -> bool:
    return not (in_git_dir(change.path) or is_built(change.path))


def _is_recorded(change: Change, roles: Roles) -> bool:
    return roles.role(change.path) is Role.FILE or change.before is not None


def _with_ignored(changes: Sequence[Change], watch: WriteWatcher) -> list[Change]:
    def is_known(path: str) -> bool:
        return is_cache(path) or in_git_dir(path)

    asked = [change.path for change in changes if not (is_known(change.path) or in_added_folder(change.path))]
    ignored = watch.repository.ignored(asked) if watch.roles.own else set(filter(is_built, asked))
    return [each._replace(is_ignored=is_known(each.path) or each.path in ignored) for each in changes]


def _failed(log: UndoLog, error: Exception) -> Recording:
    return Recording(warning=f"`blitz undo` may not cover this: {_cause(error)}.", confirm=log.discard)


def _cause(error: Exception) -> str:
    if isinstance(error, GoneError):
        return "its copies of the files have been deleted"
    if not isinstance(error, OSError | SnapshotError):
        logger.error("a snapshot failed", exc_info=error)
    return one_line(sendable(str(error)), 200)


class Snapshots:
    """The daemon's one archive, and the recorders that share its size limit."""

    def __init__(self, home: Home) -> None:
        self.folder = home.root / "snapshots"
        self.archive = Archive(self.folder)
        self.undoing = KeyedLocks()
        """A lock for each checkout, held during an undo."""
        self._recorders: WeakSet[Recorder] = WeakSet()
        self._limit = Undo().max_mib * 2**20

    def recorder(self, root: Path, env: Mapping[str, str]) -> Recorder:
        recorder = Recorder(self.archive, self.folder, root, env, self._trim, self._room)
        self._recorders.add(recorder)
        return recorder

    def configure(self, settings: Undo) -> None:
        self._limit = settings.max_mib * 2**20

    def left_unfinished(self) -> Iterator[tuple[str, Recording]]:
        """Each run's changes that were not yet logged when the last daemon died. Call it in a thread."""
        # Up to format 4, a cache of each checkout's files was kept here.
        shutil.rmtree(self.folder / "checkouts", ignore_errors=True)
        for log in UndoLog.left_in(self.folder / "logs"):
            if log.header and Path(log.header["root"]).is_dir():
                yield (
                    log.header["run"],
                    self.recorder(Path(log.header["root"]), log.header["env"]).finish(log),
                )
            else:
                log.discard()

    def _room(self) -> int:
        return self._limit - sum(recorder.pinned_bytes for recorder in list(self._recorders))

    def _trim(self) -> None:
        self.archive.trim(self._limit, lambda: set().union(*(each.needed for each in list(self._recorders))))
