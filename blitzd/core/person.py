"""Asking a person, for the parts that sit below the inbox."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from blitz.v1.types_pb2 import Decision


@dataclass(frozen=True)
class Preview:
    """What a person is shown before approving a call."""

    text: str
    format: Literal["command", "diff", "markdown"]


class Person(Protocol):
    """The person behind one tool call. Both methods raise RefusedError if nobody is there."""

    async def approve(self, preview: Preview, reason: str, rules: Sequence[str]) -> Decision:
        """Allow or deny. `rules` are what they may have remembered."""
        ...

    async def answer(self, question: str, options: Sequence[str]) -> str:
        """Raises RefusedError if they decline to."""
        ...
