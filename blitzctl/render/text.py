"""Writing to a terminal. Whatever a user, file or model wrote goes through `safe` or `paint`."""

import os
import re
import sys
from collections.abc import Callable
from functools import cache
from typing import Literal, TextIO

import click

Writer = Callable[[str], None]
Format = Literal["text", "json", "stream-json"]
Style = Literal["plain", "bold", "dim", "red", "green", "yellow", "cyan"]

_LINE_END = re.compile(r"\r(?=\n|\Z)")
# Control characters, the marks that reorder text, and halves of surrogate pairs.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def safe(text: str) -> str:
    """`text` with each character that a terminal would obey made visible."""
    return _UNSAFE.sub(_shown, _LINE_END.sub("", text))


def _shown(match: re.Match[str]) -> str:
    code = ord(match[0])
    return chr(0x2400 + code) if code < 0x20 else f"<U+{code:04X}>"


def paint(text: str, style: Style = "plain") -> str:
    text = safe(text)
    if style == "plain" or not text:
        return text
    return _template(style).format(text)


@cache
def _template(style: Style) -> str:
    colour = None if style in ("bold", "dim") else style
    return click.style("{}", bold=style == "bold" or None, dim=style == "dim" or None, fg=colour)


def for_stream(stream: TextIO, painted: str) -> str:
    """`painted`, less its colours unless they are wanted on `stream`."""
    colour = stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    return painted if colour else click.unstyle(painted)


def write(stream: TextIO, painted: str) -> None:
    stream.write(for_stream(stream, painted))
    stream.flush()


class Buffer:
    """Gathers many small writes into one. Writes to different streams keep their order."""

    def __init__(self) -> None:
        self._stream = sys.stdout
        self._parts: list[str] = []

    def writer(self, stream: TextIO) -> Writer:
        def add(painted: str) -> None:
            if stream is not self._stream:
                self.flush()
                self._stream = stream
            self._parts.append(painted)

        return add

    def flush(self) -> None:
        if self._parts:
            painted, self._parts = "".join(self._parts), []
            write(self._stream, painted)


def out(painted: str = "") -> None:
    write(sys.stdout, f"{painted}\n")


def say(text: str) -> None:
    out(safe(text))


def hint(text: str) -> None:
    write(sys.stderr, f"{paint(text, 'dim')}\n")


def warning(text: str) -> str:
    return f"{paint('warning:', 'yellow')} {safe(text)}"


def error_text(text: str) -> str:
    return f"{paint('error:', 'red')} {safe(text)}"


def warn(*texts: str) -> None:
    for text in texts:
        write(sys.stderr, f"{warning(text)}\n")


def print_error(text: str) -> None:
    write(sys.stderr, f"{error_text(text)}\n")


def fenced(text: str, language: str = "") -> str:
    """Markdown that shows the text as it is, whatever fences it holds."""
    fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", text))])
    body = text.removesuffix("\n")
    return f"{fence}{language}\n{body}\n{fence}"
