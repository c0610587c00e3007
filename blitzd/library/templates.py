"""The text of a command or a skill: filling in its arguments, and finding its inline shell."""

import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from blitz.errors import UsageError
from blitz.transport import MAX_PROMPT_BYTES
from blitz.v1.events_pb2 import InvocationPart

_SHELL = re.compile(
    r"^[ \t]*```!\n(?P<block>(?s:.*?))(?:\n[ \t]*```$|\Z)|(?<!\S)!`(?P<line>[^`\n]+)`", re.MULTILINE
)
_FENCE = re.compile(r"^[ \t]*```(?!!)(?s:.*?)(?:^[ \t]*```|\Z)", re.MULTILINE)
# $5.00 and $100 are prices.
_PLACEHOLDER = re.compile(
    r"(?P<escape>(?<!\\)\\)?\$(?:ARGUMENTS\[(?P<index>\d{1,3})\]|(?P<digit>\d)(?!\w|[.,]\d)|(?P<name>[A-Za-z_]\w*))"
)
_AWK_PROGRAM = re.compile(r"\b[gmn]?awk\b(?: +-\w *(?:'[^'\n]*'|[^\s']+))* +'[^']*'")
_COMMENT_LINE = re.compile(r"^[ \t]*#.*\n", re.MULTILINE)
_WORD = re.compile(r""""([^"]*)"(?!\S)|'([^']*)'(?!\S)|(\S+)""")
_QUOTING = re.compile(r"""\$\(|[\\'"()]""")
_BEYOND_QUOTING = re.compile(r"<<|`|\$'|\$\(\(|\$\{\w+[^\w}]|(?<!\S)#|\bcase\b")


@dataclass(frozen=True)
class Template:
    body: str
    names: Sequence[str] = ()
    """The arguments' names, in order, from the key `arguments`."""

    def parts(self, arguments: str) -> list[InvocationPart]:
        """Arguments go in after the split, so that none can become a command. Raises UsageError."""
        if len(_PLACEHOLDER.findall(self.body)) * len(arguments) > MAX_PROMPT_BYTES:
            raise UsageError(
                "with these arguments the prompt is over 8 MiB. Put them in a file, and name it."
            )
        words = ["".join(groups) for groups in _WORD.findall(arguments)]
        return [
            InvocationPart(shell=self._filled(text, words, None))
            if is_shell
            else InvocationPart(text=self._filled(text, words, arguments))
            for text, is_shell in self._pieces()
            if text
        ]

    def _pieces(self) -> Iterator[tuple[str, bool]]:
        end = 0
        for found in _SHELL.finditer(self.body):
            yield self.body[end : found.start()], False
            yield _AWK_PROGRAM.sub(_with_fields_escaped, (found["line"] or found["block"]).strip()), True
            end = found.end()
        yield self.body[end:], False

    @cached_property
    def _first_number(self) -> int:
        """Claude Code now counts from $0. It once counted from $1, and most files still do."""
        texts = (text if is_shell else _FENCE.sub("", text) for text, is_shell in self._pieces())
        found = (each for text in texts for each in _PLACEHOLDER.finditer(text) if not each["escape"])
        return 0 if self.names or any(each["digit"] == "0" or each["index"] for each in found) else 1

    def _filled(self, text: str, words: Sequence[str], typed: str | None) -> str:
        """`typed` is the arguments as they were typed, or None if `text` is a command line."""

        def fill(found: re.Match[str]) -> str:
            if found["name"] not in (None, "ARGUMENTS", *self.names):
                return found[0]
            if found["escape"]:
                return found[0][1:]
            if (values := self._values(found, words)) is None:
                return found[0]
            if typed is None:
                return _as_data(values, text[: found.start()])
            return typed if found["name"] == "ARGUMENTS" else " ".join(values)

        return _PLACEHOLDER.sub(fill, text)

    def _values(self, found: re.Match[str], words: Sequence[str]) -> Sequence[str] | None:
        """None for a number that has no argument, which stays as it is written."""
        if found["name"] == "ARGUMENTS":
            return words
        if found["name"]:
            return words[self.names.index(found["name"]) :][:1]
        index = int(found["index"]) if found["index"] else int(found["digit"]) - self._first_number
        return [words[index]] if 0 <= index < len(words) else None


def command_text(parts: Iterable[InvocationPart]) -> str:
    """The text, with its inline shell not run."""
    return "".join(f"!`{part.shell}`" if part.shell else part.text for part in parts)


def _with_fields_escaped(awk: re.Match[str]) -> str:
    """In an awk program, $1 is a field and no argument."""
    return re.sub(r"(?<!\\)\$\d(?!\w|[.,]\d)", r"\\\g<0>", awk[0])


def _as_data(values: Sequence[str], before: str) -> str:
    """The values, quoted for the place in a command line that follows `before`."""
    text = " ".join(values)
    if shlex.join(values) == text:
        return text
    # A line that starts with # is a comment, unless a quote is open there.
    while (comment := _COMMENT_LINE.search(before)) and not _open_quote(before[: comment.start()]):
        before = before[: comment.start()] + before[comment.end() :]
    if _BEYOND_QUOTING.search(before):
        raise UsageError("the command's shell line can't be given such arguments safely. Give plain words.")
    match _open_quote(before):
        case "'":
            return text.replace("'", "'\\''")
        case '"':
            return re.sub(r'[\\"$`]', r"\\\g<0>", text)
    return shlex.join(values)


def _open_quote(line: str) -> str:
    """The innermost quote or bracket that is still open at the end of `line`."""
    opened, resume = [""], 0
    for found in _QUOTING.finditer(line):
        mark, inner = found[0], opened[-1]
        if found.start() < resume or (inner == "'" and mark != "'"):
            continue
        if mark == "\\":
            resume = found.end() + 1
        elif mark == inner != "(" or (mark, inner) == (")", "("):
            opened.pop()
        elif mark == "$(" or (inner != '"' and mark != ")"):
            opened.append(mark[-1])
    return opened[-1]
