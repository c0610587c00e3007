"""What a /command is, and what it gives back."""

import re
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass

from blitz.text import one_line
from blitzctl.session import Prompt, Sent, SessionHandle

_MARKUP = re.compile(r"[\\`*\[\]<>|~&!#]|(?<![^\W_])_|_(?![^\W_])")


@dataclass(frozen=True)
class Output:
    markdown: str = ""
    diff: str = ""
    prompt: Prompt | None = None
    """For `submit` to send, with whatever the person attached to the command."""
    sent: Sent | None = None
    refill: str = ""
    """Text to put into the input line, for the person to edit."""


@dataclass(frozen=True)
class Command:
    name: str
    arguments: str
    about: str
    run: Callable[[SessionHandle, str], Awaitable[Output]]
    """Called with the text after the command's name."""
    completions: Sequence[str] | Callable[[SessionHandle], Awaitable[Sequence[str]]] = ()
    """Completions for the command's argument."""
    switches_session: bool = False
    """Such commands are hidden from editors, which switch sessions themselves."""
    gives_way: bool = False
    """People often have a command of their own with this name. If so, theirs is meant."""


def escaped(text: str, width: int = 400) -> str:
    """Untrusted text as one line of Markdown that renders literally."""
    return _MARKUP.sub(r"\\\g<0>", one_line(text, width))


def paragraphs(*texts: str) -> Output:
    return Output("\n\n".join(escaped(text, 2000) for text in texts if text))


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *([escaped(cell) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def with_table(headings: Sequence[str], rows: Sequence[Sequence[str]], *after: str) -> Output:
    """The table, unless it has no rows, and then some paragraphs."""
    return Output(
        "\n\n".join(filter(None, [table(headings, rows) if rows else "", paragraphs(*after).markdown]))
    )


def fields(rows: Iterable[tuple[str, str]]) -> str:
    return "\n".join(f"- **{name}:** {escaped(value)}" for name, value in rows if value)
