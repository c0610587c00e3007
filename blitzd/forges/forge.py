"""What Blitz needs of a forge."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Literal, Protocol


@dataclass(frozen=True)
class PullRequest:
    number: int
    url: str
    title: str
    body: str
    state: Literal["open", "merged", "closed"]
    head: str
    """The commit that it proposes."""


@dataclass(frozen=True)
class Draft:
    """A pull request that is yet to be opened."""

    branch: str
    base: str | None
    """None for the repository's default branch."""
    title: str
    body: str
    is_draft: bool


@dataclass(frozen=True)
class Comment:
    id: str
    author: str
    """What `may_write` knows the author by."""
    name: str
    text: str
    place: str = ""
    """The file and line that it is on."""


@dataclass(frozen=True)
class FailedJob:
    id: str
    name: str
    log: Callable[[], Awaitable[str]]


class Forge(Protocol):
    """One repository on a forge. Each method may raise ForgeError."""

    async def find(self, branch: str) -> PullRequest | None:
        """The branch's open pull request."""
        ...

    async def get(self, number: int) -> PullRequest: ...

    async def create(self, draft: Draft) -> PullRequest: ...

    async def update(self, number: int, title: str, body: str) -> PullRequest: ...

    async def comments(self, number: int) -> list[Comment]: ...

    async def failed_jobs(self, request: PullRequest) -> list[FailedJob]:
        """Those that ran on its head."""
        ...

    async def may_write(self, author: str) -> bool: ...
