"""Asking a person, for the parts that sit below the inbox."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from blitz.v1.types_pb2 import Decision

PreviewFormat = Literal["command", "diff", "markdown"]


@dataclass(frozen=True)
class Preview:
    """What a person is shown before approving a call."""

    text: str
    format: PreviewFormat


class Person(Protocol):
    """The person behind one tool call. Asking raises RefusedError if nobody is there."""

    def earlier(self) -> tuple[Preview, Decision] | None:
        """What they were shown and what they decided, if that was before a restart."""
        ...

    async def approve(self, preview: Preview, reason: str, rules: Sequence[str]) -> Decision:
        """Allow or deny. `rules` are what they may have remembered."""
        ...

    async def answer(self, question: str, options: Sequence[str]) -> str:
        """Raises RefusedError if they decline to."""
        ...
