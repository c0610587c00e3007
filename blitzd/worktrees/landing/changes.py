"""A change that waits in a landing queue, and what the queue can decide about it."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Protocol

from blitz.v1.types_pb2 import Proof
from blitzd.worktrees.verifying import CheckSite
from blitzd.worktrees.worktree import Worktree


class Owner(Protocol):
    """The run that a change belongs to, as the queue sees it."""

    def note_progress(self, detail: str) -> None: ...

    def note_proof(self, proof: Proof) -> None: ...

    def warn(self, text: str) -> None: ...

    def begin_landing(self, commit: str, tip: str) -> Awaitable[object]:
        """The branch moves once this is on disk. From now on the change can't be taken out of the queue."""
        ...

    def turn_back(self) -> None:
        """The branch has not moved after all."""
        ...


@dataclass(frozen=True, eq=False)
class Change:
    site: CheckSite
    tip: str
    """The commit that holds all of its work."""
    message: str
    owner: Owner

    @property
    def worktree(self) -> Worktree:
        return self.site.worktree


@dataclass(frozen=True)
class Landed:
    commit: str
    flaky: bool = False
    """A check has failed before on the tree that now passed."""


@dataclass(frozen=True)
class Stale:
    """The worktree has changed, the branch has its work already, or the two now conflict."""


@dataclass(frozen=True)
class Failed:
    """A check fails with this change alone on top of the branch."""

    command: str
    output: str
    could_start: bool


@dataclass(frozen=True)
class Blocked:
    """Something of the user's stands in the way."""

    why: str
    still_holds: Callable[[], Awaitable[bool]] | None = None
    """None if only another try can tell."""


Outcome = Landed | Stale | Failed | Blocked
