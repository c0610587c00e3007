"""What a /command is, and what it gives back."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from blitz.text import one_line
from blitzctl.slash.seat import Seat, Sent

_MARKUP = re.compile(r"[\\`*\[\]<>|~&!#]|(?<![^\W_])_|_(?![^\W_])")


@dataclass(frozen=True)
class Answer:
    markdown: str = ""
    diff: str = ""
    sent: Sent | None = None
    """It set a run going."""


@dataclass(frozen=True)
class Command:
    name: str
    arguments: str
    about: str
    run: Callable[[Seat, str], Answer]
    """Given what follows the name. It may leave the seat in another session."""
    words: Callable[[Seat], Iterable[str]] = lambda _: ()
    """What its argument may be completed to."""
    moves: bool = False
    """It is for going to another session, which an editor has its own way to do."""


def plain(text: str, width: int = 400) -> str:
    """Someone's text as one line of Markdown that shows as it is."""
    return _MARKUP.sub(r"\\\g<0>", one_line(text, width))


def said(*sentences: str) -> Answer:
    return Answer("\n\n".join(plain(each, 2000) for each in sentences if each))


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *([plain(cell) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def fields(rows: Iterable[tuple[str, str]]) -> str:
    return "\n".join(f"- **{name}:** {plain(value)}" for name, value in rows if value)
