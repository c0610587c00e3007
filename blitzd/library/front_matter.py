"""Reading and checking hand-written files: YAML front matter, JSON and names."""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Annotated, Any, TypeVar

import yaml
from pydantic import BaseModel, BeforeValidator, ValidationError

from blitz.errors import UsageError
from blitz.text import one_line, sendable
from blitz.words import Mode
from blitzd.fs.files import open_regular

MAX_BYTES = 2**20
NAME_RULE = "a name is up to 64 lower-case letters, digits, -, _ and ., and starts with a letter or digit"

_MAX_DEPTH = 40
_MAX_VALUES = 20_000
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_OPENING = re.compile(r"\s*---[^\S\n]*(\n|\Z)")
_CLOSING = re.compile(r"^(---|\.\.\.)[^\S\n]*$", re.MULTILINE)
_PROSE = re.compile(
    r"(description|display[_-]?name|argument[_-]?hint|when[_-]to[_-]use|compatibility) *:(.*)", re.IGNORECASE
)
_BLOCK_SCALAR = re.compile(r"\s*[|>][+-]?")
_KEY = re.compile(r"\s*[\"']?([\w-]+)[\"']?\s*:")
_CLAUDE_MODES = {"bypass-permissions": Mode.BYPASS, "manual": Mode.DEFAULT}

Shape = TypeVar("Shape", bound=BaseModel)


class UnreadableError(UsageError):
    def __init__(self, source: str, line: int | None, cause: str) -> None:
        where = f"{source}:{line}" if line else source
        super().__init__(sendable(f"{where}: {cause.rstrip('.')}."))


@dataclass(frozen=True)
class Entry:
    key: str
    value: object
    """Text for any scalar, so that `name: 007` and `name: no` stay as written."""
    line: int


def read_bytes(path: Path) -> bytes:
    """Read at most one byte more than `decode` accepts, so that `decode` can refuse a larger file."""
    try:
        with open_regular(path) as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UnreadableError(str(path), None, f"it can't be read: {error.strerror}") from error


def decode(content: bytes, source: str) -> str:
    """The file's text, without a BOM, CRLF endings or trailing spaces."""
    if len(content) > MAX_BYTES:
        raise UnreadableError(source, None, "it is over the limit of 1 MiB. Shorten it")
    try:
        text = content.decode("utf-8-sig")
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
    front, body = front_and_body(text, source)
    return yaml_entries(front, source, is_key), body


def front_and_body(text: str, source: str) -> tuple[str, str]:
    """The front matter and the body. The former is padded so that YAML's line numbers match the file's."""
    if not (opening := _OPENING.match(text)):
        return "", text.strip()
    above = opening[0].count("\n")
    if not (closing := _CLOSING.search(text, opening.end())):
        raise UnreadableError(source, above, "the front matter never ends. Close it with a line of ---")
    return "\n" * above + text[opening.end() : closing.start()], text[closing.end() :].strip()


def yaml_entries(front: str, source: str, is_key: Callable[[str], bool]) -> list[Entry]:
    with suppress(yaml.YAMLError, UnicodeError):
        return _entries(front, source)
    try:
        return _entries(_with_prose_quoted(front, is_key), source)
    except yaml.MarkedYAMLError as error:
        # For an error in a block, the context mark is the block's start, which is always the first line.
        is_in_block = isinstance(error, yaml.parser.ParserError) and "block" in (error.context or "")
        mark = error.problem_mark if is_in_block else error.context_mark or error.problem_mark
        line = mark.line + 1 if mark else None
        raise UnreadableError(source, line, f"bad YAML: {one_line(str(error.problem), 120)}") from error
    except yaml.reader.ReaderError as error:
        line = front.count("\n", 0, front.find(chr(error.character))) + 1
        raise UnreadableError(source, line, f"bad YAML: {error.reason}") from error
    except UnicodeError as error:
        raise UnreadableError(source, None, "bad YAML: a tag is not UTF-8") from error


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
    try:
        return yaml.constructor.SafeConstructor().construct_document(node)
    except (ValueError, LookupError, AttributeError, TypeError) as error:
        # PyYAML raises these for a date such as 2025-13-01, and for a tag that does not fit its text.
        problem = "a number, date or tagged value is malformed. Put it in quotes"
        raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark) from error


def _refuse_bombs(front: str, source: str) -> None:
    """Refuse YAML that would be too large or deep with its aliases expanded, before anything is built."""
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
            # An alias of a collection that is still open would be recursive, so it counts as too large.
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
    """Quote prose values, keeping line numbers. A line that may be a key, even indented, ends the prose."""

    def has_key(line: str) -> bool:
        key = _KEY.match(line)
        return key is not None and is_key(key[1])

    lines = front.split("\n")
    for start, line in enumerate(lines):
        if not (prose := _PROSE.fullmatch(line)):
            continue
        key, first_words = prose.groups()
        if _BLOCK_SCALAR.fullmatch(first_words):
            continue
        end = next((n for n in range(start + 1, len(lines)) if has_key(lines[n])), len(lines))
        words = "\n".join([first_words, *lines[start + 1 : end]]).strip()
        # YAML wants a space after the colon, even before a quote.
        if not (first_words.startswith(" ") and _is_quoted(words)):
            lines[start:end] = [f"{key}: {json.dumps(words, ensure_ascii=False)}", *[""] * (end - start - 1)]
    return "\n".join(lines)


def _is_quoted(words: str) -> bool:
    """Whether the text is exactly one well-formed quoted YAML string."""
    with suppress(yaml.YAMLError, UnicodeError):
        # Three tokens: the stream's start, the string and the stream's end.
        return words.startswith(("'", '"')) and len(list(islice(yaml.scan(words, _LOADER), 4))) == 3
    return False


def is_name(name: str) -> bool:
    return bool(re.fullmatch(r"[a-z0-9][a-z0-9._-]{0,63}", name))


def as_name(written: str) -> str:
    return "-".join(written.lower().split())


def snake_case(word: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|[- ]", "_", word.strip()).lower()


def _mode(value: object) -> object:
    if not isinstance(value, str):
        return value
    word = snake_case(value).replace("_", "-")
    return _CLAUDE_MODES.get(word, word)


AnyMode = Annotated[Mode | None, BeforeValidator(_mode)]
"""A permission mode, in Blitz's spelling or Claude Code's."""


def json_object(text: str, source: str) -> dict[str, Any]:
    """Parse a JSON object. A blank text gives {}. Raises UnreadableError."""
    try:
        found = json.loads(text) if text.strip() else {}
        # Written out and read again, so that no escape leaves a lone surrogate in a name or a value.
        found = json.loads(sendable(json.dumps(found, ensure_ascii=False)))
    except json.JSONDecodeError as error:
        cause = f"it is not valid JSON: {error.msg}. Mend that line"
        raise UnreadableError(source, error.lineno, cause) from None
    except (RecursionError, ValueError):
        raise UnreadableError(source, None, "it is nested too deeply, or holds too long a number") from None
    if not isinstance(found, dict):
        raise UnreadableError(source, 1, "it is not a JSON object. Correct it")
    return found


def by_key(entries: Iterable[Entry], source: str, key_of: Callable[[str], str]) -> dict[str, Entry]:
    """Index the entries by key. Raises UnreadableError for a key that is there twice, in any spelling."""
    found: dict[str, Entry] = {}
    for entry in entries:
        key = key_of(entry.key)
        if key in found:
            raise UnreadableError(source, entry.line, f"{key} is already set on line {found[key].line}")
        found[key] = entry
    return found


def validated(shape: type[Shape], entries: Mapping[str, Entry], source: str, **given: object) -> Shape:
    """Raises UnreadableError, with the line of the key that is at fault."""
    try:
        return shape.model_validate({key: entry.value for key, entry in entries.items()} | given)
    except ValidationError as error:
        entry = entries.get(str(error.errors()[0]["loc"][0]))
        line = entry.line if entry else None
        raise UnreadableError(source, line, one_line(cause_of(error), 300)) from error


def cause_of(error: ValidationError) -> str:
    fault = error.errors()[0]
    cause = fault["msg"].removeprefix("Value error, ").replace("Input should", "it must")
    return f"bad {'.'.join(map(str, fault['loc']))}: {cause}"
