"""Reading the words that clients send."""

from enum import StrEnum
from typing import TypeVar

from blitz.errors import UsageError
from blitz.text import one_line

Word = TypeVar("Word", bound=StrEnum)


def word_of(kind: type[Word], text: str) -> Word:
    try:
        return kind(text)
    except ValueError:
        what = kind.__name__.lower()
        raise UsageError(f"no {what} {one_line(text, 40)!r}. Choose from: {', '.join(kind)}.") from None
