"""Putting whole functions into a file by their names. A body is told by its indentation, in any language."""

import re
from dataclasses import dataclass
from textwrap import dedent, indent

from blitzd.core.errors import ToolError
from blitzd.tools.editing.draft import Document, storable
from blitzd.tools.editing.replacing import indent_of, replace

_HEADER = re.compile(r"[ \t]*(?:\w+ ){0,3}(?:def|function|func|fn) (\w+)")
_CLOSER = re.compile(r"[)\]}]|end\b")
_SIGNATURE = re.compile(r"\)(?: *->.*)?:(?: *#.*)?\n")
_DOCSTRING = re.compile(r"[ \t]+r?(\"{3}|'{3}).*?\1[ \t]*\n", re.DOTALL)
_METHOD = re.compile(r"\(self\b")


@dataclass(frozen=True)
class _Function:
    name: str
    start: int
    end: int


def with_functions(content: bytes, written: str) -> tuple[bytes, list[str]]:
    """Each function takes the place of the one of its name, or else goes at the end. Returns their names too.

    New lines above one, such as an import, stay above it.
    """
    lines = dedent(storable(written).replace("\r\n", "\n")).strip("\n").split("\n")
    functions = [each for each in _functions(lines) if not indent_of(lines[each.start])]
    old = {line.strip() for line in Document(content).lines}
    if not functions or any(line.strip() not in old for line in lines[functions[-1].end :] if line.strip()):
        raise ToolError("content must be whole functions. For any other change, use replace_in_file.")
    done = 0
    for function in functions:
        above = [line for line in lines[done : function.start] if line.strip() and line.strip() not in old]
        content = _put(content, function.name, "\n".join([*above, *lines[function.start : function.end]]))
        done = function.end
    return content, [function.name for function in functions]


def _put(content: bytes, name: str, text: str) -> bytes:
    document = Document(content)
    lines, functions = document.lines, _functions(document.lines)
    match [each for each in functions if each.name == name]:
        case []:
            is_method = functions and _METHOD.search(text.partition("\n")[0])
            margin = indent_of(lines[functions[-1].start]) if is_method else ""
            gap = "" if not document.text.strip() else "\n" if margin else "\n\n"
            return appended(content, gap + indent(text, margin))
        case [function]:
            old = "\n".join(lines[function.start : function.end])
            return replace(content, old, _with_docstring_of(old, indent(text, indent_of(old)))).content
    raise ToolError(f"The file defines {name} more than once. Use replace_in_file.")


def _with_docstring_of(old: str, new: str) -> str:
    """Models leave it out to save words."""
    had, body = _DOCSTRING.match(old, _start_of_body(old)), _start_of_body(new)
    return new[:body] + had[0] + new[body:] if had and body and not _DOCSTRING.match(new, body) else new


def _start_of_body(function: str) -> int:
    return signature.end() if (signature := _SIGNATURE.search(function)) else 0


def _functions(lines: list[str]) -> list[_Function]:
    found = []
    for start, line in enumerate(lines):
        if header := _HEADER.match(line):
            found.append(_Function(header[1], start, _end_of_body(lines, start)))
    return found


def _end_of_body(lines: list[str], start: int) -> int:
    margin, end = indent_of(lines[start]), start + 1
    for number in range(start + 1, len(lines)):
        if line := lines[number].rstrip():
            is_closer = indent_of(line) == margin and _CLOSER.match(line, len(margin))
            if not (is_closer or len(indent_of(line)) > len(margin)):
                break
            end = number + 1
    return end


def appended(content: bytes, text: str) -> bytes:
    """The text starts on a line of its own, and ends its last."""
    document = Document(content)
    gap = "\n" if document.text and not document.text.endswith("\n") else ""
    lines = gap + text.replace("\r\n", "\n").removesuffix("\n") + "\n"
    return document.encode(document.text + lines.replace("\n", document.usual_end))
