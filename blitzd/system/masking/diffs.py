"""Git's diffs in a program's output. They show git's own copies of files, which no sandbox hides."""

import re
from collections.abc import Callable, Iterator

_HEADER = re.compile(r'^diff --git "?\w/(.+?)"? "?\w/(.+?)"?\n', re.MULTILINE)
_BODY = re.compile(r"(?:(?:[-+@\\ ]|index |new |old |deleted |(?:dis)?similarity |rename |copy ).*\n?|\n)*+")


class DeniedDiffFilter:
    """Leaves out the diffs of denied files, from text that may come in pieces."""

    def __init__(self, is_denied: Callable[[str], bool]) -> None:
        self._is_denied = is_denied
        self._is_inside = False

    def feed(self, text: str) -> str:
        pieces, done = [], self._skip_body(text, 0) if self._is_inside else 0
        for header in _HEADER.finditer(text, done):
            if self._is_denied(header[1]) or self._is_denied(header[2]):
                pieces += [text[done : header.end()], "[Left out: a rule denies reading this file.]\n"]
                done = self._skip_body(text, header.end())
        return "".join([*pieces, text[done:]])

    def _skip_body(self, text: str, start: int) -> int:
        end = _end_of_body(text, start)
        self._is_inside = end == len(text)
        return end


def diffed_files(text: str) -> Iterator[tuple[str, str]]:
    """The path of each, and its old and new lines without their signs."""
    for header in _HEADER.finditer(text):
        hunks = text[header.end() : _end_of_body(text, header.end())].partition("\n@@")[2]
        yield header[2], "\n".join(line[1:] for line in hunks.split("\n")[1:])


def _end_of_body(text: str, start: int) -> int:
    body = _BODY.match(text, start)
    return body.end() if body else start
