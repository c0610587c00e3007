"""The words of a pattern."""

import re
import shlex

ANY = "*"
# Stands for an escaped star, since no argument can hold it.
_STAR = "\0"


def split(pattern: str) -> list[str]:
    return shlex.split(re.sub(r"\\.", lambda m: _STAR if m[0] == r"\*" else m[0], pattern, flags=re.DOTALL))


def quote(text: str) -> str:
    """The word of a pattern that matches exactly this text."""
    return r"\*".join(shlex.quote(piece) if piece else "" for piece in text.split("*")) or "''"


def fits(wanted: str, text: str) -> bool:
    first, *rest = (piece.replace(_STAR, "*") for piece in wanted.split("*"))
    if not rest:
        return text == first
    at = len(first)
    for piece in rest[:-1]:
        at = text.find(piece, at)
        if at < 0:
            return False
        at += len(piece)
    return text.startswith(first) and text[at:].endswith(rest[-1])


def without_assignments(words: list[str]) -> list[str]:
    count = next((at for at, word in enumerate(words) if not re.match(r"\w+\+?=", word)), len(words))
    return words[count:]
