"""A route carries one call to a provider. What all routes share is in `RemoteModel`."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Protocol

from blitzd.core.model import Prompt, Usage

Json = dict[str, Any]


@dataclass(frozen=True)
class CallPiece:
    index: int
    id: str
    tool: str
    arguments: str
    extra: Json | None = None
    """What the provider wants back with this call, such as Gemini's thought signature."""


@dataclass(frozen=True)
class Piece:
    """One increment of a streamed reply."""

    text: str = ""
    reasoning: str = ""
    calls: Sequence[CallPiece] = ()
    state: Mapping[str, Any] = field(default_factory=dict)
    """Message field -> data to send back in later requests, such as signed thinking blocks."""
    finish: str | None = None
    """The provider's own finish reason. None if it gave none."""
    usage: Usage | None = None
    finish_detail: str = ""


KEEP_ALIVE = Piece()
"""Stands for bytes that show the connection to be alive, and add nothing. Compare it by identity."""


class ErrorKind(StrEnum):
    STATUS = "status"
    """The provider turned the call down, and only the HTTP status says why."""
    TOO_LONG = "too_long"
    NO_CREDIT = "no_credit"
    BLOCKED = "blocked"
    """The provider's content policy stopped the stream."""
    UNREACHABLE = "unreachable"
    BROKEN = "broken"
    """The connection or the stream failed after the request had gone out."""
    UNSENDABLE = "unsendable"
    """The call can't be made as it is set up."""


class RouteError(Exception):
    """A failure as the route saw it. `detail` is the provider's or a library's text, and may hold a key."""

    def __init__(
        self, kind: ErrorKind, detail: str, status: int = 0, retry_after: float | None = None, said: str = ""
    ) -> None:
        super().__init__(kind)
        self.kind = kind
        self.detail = detail
        self.status = status
        self.retry_after = retry_after
        self.said = said or detail
        """The whole of the error's body, which may name a field that `detail` does not."""


class Route(Protocol):
    sees_keep_alives: bool

    def stream(self, prompt: Prompt) -> AbstractAsyncContextManager[AsyncIterator[Piece]]:
        """Entering waits for the route's own start-up. Leaving closes the HTTP stream."""
        ...
