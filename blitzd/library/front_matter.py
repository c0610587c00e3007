"""The YAML at the top of a Markdown file, as people really write it."""

import codecs
import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import yaml

from blitz.text import one_line, sendable
from blitzd.core.files import open_regular
from blitzd.library.agents import UnreadableError

MAX_BYTES = 2**20

_MAX_DEPTH = 40
_MAX_VALUES = 20_000
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_OPENING = re.compile(r"\s*---[^\S\n]*(\n|\Z)")
_CLOSING = re.compile(r"^(---|\.\.\.)[^\S\n]*$", re.MULTILINE)
_PROSE = re.compile(
    r"(description|display[_-]?name|argument[_-]?hint|when[_-]to[_-]use|compatibility) *:(.*)", re.IGNORECASE
)
_KEY = re.compile(r"(\s*)[\"']?([\w-]+)[\"']?\s*:")


@dataclass(frozen=True)
class Entry:
    key: str
    value: object
    """Text for any scalar, so that `name: 007` and `name: no` stay as written."""
    line: int


def read_bytes(path: Path) -> bytes:
    """At most one byte more than `decode` accepts."""
    try:
        with open_regular(path) as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UnreadableError(str(path), None, f"it can't be read: {error.strerror}") from error


def decode(content: bytes, source: str) -> str:
    """The text, with no trace of how an editor saved it."""
    if len(content) > MAX_BYTES:
        raise UnreadableError(source, None, "it is over the limit of 1 MiB. Shorten it")
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = content.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise UnreadableError(source, line, "it is not UTF-8 text. Save it as UTF-8") from error
    if "\0" in text:
        raise UnreadableError(source, None, "it is not UTF-8 text. Save it as UTF-8")
    return "\n".join(line.rstrip() for line in re.split(r"\r*\n|\r", text))


def has_front_matter(text: str) -> bool:
    return bool(_OPENING.match(text))


def split(text: str, source: str, is_key: Callable[[str], bool]) -> tuple[list[Entry], str]:
    """The entries and the body. `is_key` tells where a description that is not valid YAML ends."""
    if not (opening := _OPENING.match(text)):
        return [], text.strip()
    above = opening[0].count("\n")
    if not (closing := _CLOSING.search(text, opening.end())):
        raise UnreadableError(source, above, "the front matter never ends. Close it with a line of ---")
    # The blank lines make YAML count lines as the file does.
    front = "\n" * above + text[opening.end() : closing.start()]
    return yaml_entries(front, source, is_key, above), text[closing.end() :].strip()


def yaml_entries(front: str, source: str, is_key: Callable[[str], bool], above: int = 0) -> list[Entry]:
    try:
        try:
            return _entries(front, source)
        except yaml.YAMLError:
            return _entries(_with_prose_quoted(front, is_key), source)
    except (yaml.YAMLError, ValueError) as error:
        mark = getattr(error, "context_mark", None) or getattr(error, "problem_mark", None)
        if isinstance(error, yaml.parser.ParserError) and "block" in (error.context or ""):
            mark = error.problem_mark
        cause = one_line(getattr(error, "problem", None) or str(error), 120)
        raise UnreadableError(source, (mark.line if mark else above) + 1, f"bad YAML: {cause}") from error


def _entries(front: str, source: str) -> list[Entry]:
    _refuse_bombs(front, source)
    root = yaml.compose(front, _LOADER)
    if root is None:
        return []
    if not isinstance(root, yaml.MappingNode):
        raise UnreadableError(source, root.start_mark.line + 1, "the front matter must be `key: value` lines")
    return [Entry(str(key.value), _value(value), key.start_mark.line + 1) for key, value in root.value]


def _value(node: yaml.Node) -> object:
    if isinstance(node, yaml.ScalarNode):
        return None if node.tag.endswith(":null") else sendable(node.value)
    return yaml.constructor.SafeConstructor().construct_document(node)


def _refuse_bombs(front: str, source: str) -> None:
    """Measure it as it would be with its aliases spelled out, before anything is built."""
    total = 0
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    for event in yaml.parse(front, _LOADER):
        if isinstance(event, yaml.AliasEvent):
            total += sizes.get(event.anchor, 0)
        elif isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = 1 + len(event.value) // 100
            total += sizes[event.anchor]
        elif isinstance(event, yaml.CollectionStartEvent):
            # Until it closes, an alias of it would hold itself.
            sizes[event.anchor] = _MAX_VALUES
            opened.append((event.anchor, total))
            total += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = total - before
        if total > _MAX_VALUES or len(opened) > _MAX_DEPTH:
            line = event.start_mark.line + 1 if event.start_mark else None
            raise UnreadableError(source, line, "the front matter is too large or too deep. Simplify it")


def _with_prose_quoted(front: str, is_key: Callable[[str], bool]) -> str:
    """Each line keeps its number. No line that may be a key is taken for prose, even an indented one."""
    lines = front.split("\n")
    for start, line in enumerate(lines):
        if not (prose := _PROSE.fullmatch(line)) or re.fullmatch(r"\s*[|>][+-]?", prose[2]):
            continue
        end = start + 1
        while end < len(lines) and not ((key := _KEY.match(lines[end])) and is_key(key[2])):
            end += 1
        words = "\n".join([prose[2], *lines[start + 1 : end]]).strip()
        lines[start:end] = [f"{prose[1]}: {json.dumps(words, ensure_ascii=False)}", *[""] * (end - start - 1)]
    return "\n".join(lines)
