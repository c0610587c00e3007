"""Telling a command's changes to refs and the index from those that others make meanwhile. It blocks.

Git holds a lock file while it changes either. Once that is gone, the change is whole and can be noted.
"""

from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field

from blitzd.system.snapshots.changes import GitChange, joined_by_name
from blitzd.system.snapshots.repository import STASH, Repository, differences, is_broken
from blitzd.system.snapshots.states import States
from blitzd.system.snapshots.undo_log import UndoLog

ALL_REFS = "*"
"""Stands among the touched files for a change that may be to any ref."""


@dataclass
class GitWatch:
    log: UndoLog
    states: States
    repository: Repository
    _locks: set[str] = field(default_factory=set)
    _is_by_hand: bool = False
    """A change took no lock, so nothing tells when it is over."""
    _has_paused: bool = False
    """Since the refs were read."""

    def before_ref(self, name: str) -> None:
        inner = self.repository.roles.in_git(name) or ""
        guarded = "reftable/tables.list" if inner.startswith("reftable/") else inner.removeprefix("logs/")
        is_locked = self._note_lock(name.removesuffix(inner) + guarded, is_taking=name.endswith(".lock"))
        self.note_refs(ALL_REFS if inner == "packed-refs" and not is_locked else inner)

    def before_index(self, name: str) -> None:
        self._note_lock(name, is_taking=name.endswith(".lock"))
        self.note_index()

    def read_refs(self) -> None:
        if self.log.refs is None:
            self.log.add("refs", self.repository.refs())
        elif self._has_paused and not self.log.touched_refs and not is_broken(now := self.repository.refs()):
            # Git leaves out a ref whose commit the command has deleted.
            self.log.add("refs", self.log.refs | now)
        self._has_paused = False

    def note_refs(self, inner: str) -> None:
        self.read_refs()
        if inner not in self.log.touched_refs:
            self.log.add("ref", inner)

    def note_index(self) -> None:
        if len(self.log.index) % 2 == 0:
            self._log_index()

    def settle(self) -> bool:
        """Says whether git is still at work."""
        if self._is_by_hand or self.log.scan:
            return False
        if any(map(self.states.tree.stat, self._locks)):
            return True
        self._locks.clear()
        self._has_paused = True
        if len(self.log.index) % 2:
            self._log_index()
        if (
            self.log.refs is not None
            and self.log.touched_refs
            and not is_broken(now := self.repository.refs())
        ):
            self.log.add("settled refs", ref_changes(self.log.refs, now, self.log.touched_refs))
        return False

    def _note_lock(self, name: str, *, is_taking: bool) -> bool:
        """Says whether the change is made under the file's lock."""
        self._locks.add(lock := f"{name.removesuffix('.lock')}.lock")
        is_locked = is_taking or self.states.tree.stat(lock) is not None
        self._is_by_hand |= not is_locked
        return is_locked

    def _log_index(self) -> None:
        tree, name = self.states.tree, f"{self.repository.roles.own}/index"
        found = tree.stat(name)
        # Git replaces an index, and never writes one in place.
        kept = found and self.states.archive.keep_file(tree, name, found, link=True, spare=True)
        self.log.add("index", kept[0] if kept else None)


def ref_changes(
    before: Mapping[str, str], now: Mapping[str, str], touched: Container[str]
) -> list[GitChange]:
    """Git locks a ref's own file even to change a packed one. Any other was changed by someone else."""

    def files_of(ref: str) -> list[str]:
        return [
            ref,
            f"{ref}.lock",
            ALL_REFS,
            "reftable/tables.list",
            *([f"logs/{STASH}"] if ref == STASH else []),
        ]

    return [each for each in differences(before, now) if any(file in touched for file in files_of(each.name))]


def joined(changes: Iterable[GitChange]) -> list[GitChange]:
    return [change for each in joined_by_name(changes).values() for change in each]
