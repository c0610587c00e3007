"""The files whose content git prints from its history, where no sandbox hides them."""

import re
from collections.abc import Callable, Iterator

_HEADER = re.compile(
    r"""^diff\ (?: --git\ "?\w/(.+?)"?\ "?\w/(.+?)"?
    | --git\ "?(.+?)"?\ "?\3"?  # With --no-prefix.
    | --(?:cc|combined)\ "?(.+?)"?  # Of a merge.
    )\n""",
    re.MULTILINE | re.VERBOSE,
)
# The lines of a diff by words have no signs, so only the next file or commit ends it.
_BODY_BY_WORDS = re.compile(r"(?:(?!diff --|commit [0-9a-f]{7}).*\n|(?!diff --).+$)*+")
_BY_WORDS = re.compile(r"--word-diff|--color-words")
_GIT_GREP = re.compile(r"\bgit\b[^|;&\n]*\sgrep\s")
_WITH_CONTEXT = re.compile(r"\s-[A-Za-z]*[ABCWp\d]|--\S*context|--show-function")
_GIT_BLOB = re.compile(r"""\bgit\b[^|;&\n]*?\s(?:show|cat-file)\s[^|;&\n]*:([^\s|;&'")]+)""")
_LEFT_OUT = "[Left out: a rule denies reading this file.]\n"
_MAX_PATH = 300
_BODY = re.compile(r"(?:(?:[-+@\\ ]|index |new |old |deleted |(?:dis)?similarity |rename |copy ).*\n?|\n)*+")


class DeniedDiffFilter:
    """Leaves out the diffs of denied files, which git prints from copies that no sandbox hides."""

    def __init__(self, is_denied: Callable[[str], bool], command: str = "") -> None:
        self._is_denied = is_denied
        self._body = _BODY_BY_WORDS if _BY_WORDS.search(command) else _BODY
        self._is_inside = False

    def feed(self, text: str) -> str:
        pieces, done = [], self._skip_body(text, 0) if self._is_inside else 0
        for header in _HEADER.finditer(text, done):
            if any(self._is_denied(path) for path in header.groups() if path):
                pieces += [text[done : header.end()], _LEFT_OUT]
                done = self._skip_body(text, header.end())
                if text.startswith(_LEFT_OUT, done):
                    done += len(_LEFT_OUT)  # It has been through a filter already.
        return "".join([*pieces, text[done:]])

    def _skip_body(self, text: str, start: int) -> int:
        end = _end_of_body(text, start, self._body)
        self._is_inside = end == len(text)
        return end


def diffed_files(text: str) -> Iterator[tuple[str, str]]:
    """For each file in a diff: its path, and its old and new lines without their signs."""
    for header in _HEADER.finditer(text):
        hunks = text[header.end() : _end_of_body(text, header.end())].partition("\n@@")[2]
        yield header[header.lastindex or 0], "\n".join(line[1:] for line in hunks.split("\n")[1:])


def shown_files(command: str) -> list[str]:
    """The paths that a command such as `git show HEAD~:.env` prints."""
    return _GIT_BLOB.findall(command)


class GrepOutput:
    """Reads the output of a command line, if that runs `git grep`."""

    def __init__(self, command: str) -> None:
        self._is_grep = bool(_GIT_GREP.search(command))
        # After the path, a line of context has `-` or `=` in place of `:`. A file's name may hold those too.
        self._sign = re.compile(r"(?<=.)[:=-]" if _WITH_CONTEXT.search(command) else r"(?<=.):")

    def without_denied(self, text: str, is_denied: Callable[[str], bool]) -> str:
        def shown(found: re.Match[str]) -> str:
            heads = (head for head, path in self._starts(found[0]) if is_denied(path))
            head = None if found[0].endswith(": Permission denied\n") else next(heads, None)
            return f"{head} {_LEFT_OUT}" if head else found[0]

        return re.sub(r".+\n?", shown, text) if self._is_grep else text

    def matched_files(self, text: str) -> Iterator[tuple[str, str]]:
        """For each line of output: every path that it may start with, and the matched text after that."""
        for line in text.splitlines() if self._is_grep else ():
            for head, path in self._starts(line):
                yield path, re.sub(r"^\d+[:=-]", "", line[len(head) :])

    def _starts(self, line: str) -> Iterator[tuple[str, str]]:
        """Each way to read the line's start as `PATH:` or `REVISION:PATH:`, as (that start, the path)."""
        first, colon, rest = line[:_MAX_PATH].partition(":")
        for before, field in (("", first + colon), (first + colon, "".join(rest.partition(":")[:2]))):
            for end in self._sign.finditer(field):
                yield before + field[: end.end()], field[: end.start()].strip('"')


def _end_of_body(text: str, start: int, form: re.Pattern[str] = _BODY) -> int:
    body = form.match(text, start)
    return body.end() if body else start
