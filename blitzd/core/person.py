"""Asking a person, for the parts that sit below the inbox."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol


@dataclass(frozen=True)
class Preview:
    """What a person is shown before approving a call."""

    text: str
    format: Literal["command", "diff", "markdown"]


class Person(Protocol):
    """The person behind one tool call. Both methods raise RefusedError on a no, or with nobody there."""

    async def approve(self, preview: Preview) -> None: ...

    async def answer(self, question: str, options: Sequence[str]) -> str: ...
