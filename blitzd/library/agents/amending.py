"""Changing some keys of an agent file. Only their lines are written anew, so every other byte stays."""

import io
import json
import re
import textwrap
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from blitz.errors import UsageError
from blitz.text import one_line
from blitzd.library.agents.list_lines import with_items
from blitzd.library.agents.parsing import KNOWN_KEYS, SYNONYMS, canonical, is_key
from blitzd.library.agents.tool_lists import split_list
from blitzd.library.front_matter import Entry, UnreadableError, decode, has_front_matter, split

Value = str | list[str] | None
"""None removes the key."""

SETTABLE = [key for key in KNOWN_KEYS if key not in (*SYNONYMS, "name", "custom_tools")]

_LISTS = ("tools", "disallowed_tools", "delegate_tools", "skills", "env_allowlist")
_PROSE = ("description", "display_name")
_LINE = re.compile(r"[^\r\n]*(?:\r*\n|\r)|[^\r\n]+")
_NO_VALUE = re.compile(r"#|\s*$")
# Only the flags and numbers that YAML writes back exactly as they were typed.
_FLAG_OR_NUMBER = re.compile(r"true|false|(0|[1-9]\d{0,17})(\.\d{0,3}[1-9]|\.0)?")
# A `key: value` line, but not the `user:` and `assistant:` turns of an example in a description.
_SIMPLE_KEY = re.compile(r"(?!user:|assistant:)[a-z][\w-]*: [^:]*$")


def as_text(value: object) -> str:
    """A key's value as the text of a form field."""
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return ", ".join(value)
    return json.dumps(value, default=str)


def changes_of(given: Sequence[tuple[str, str | None]]) -> dict[str, Value]:
    changes: dict[str, Value] = {}
    for written, text in given:
        if (key := canonical(written[:60])) not in SETTABLE:
            raise UsageError(f"{one_line(written, 60)} can't be set. Choose from {', '.join(SETTABLE)}.")
        if key in changes:
            raise UsageError(f"{key} is given twice. Give it once.")
        changes[key] = None if text is None else _value(key, text)
    return changes


def amended(content: bytes, source: str, changes: Mapping[str, Value], instructions: str | None) -> bytes:
    entries, body = split(decode(content, source), source, is_key)
    before = _values(entries)
    wanted = {key: value for key, value in changes.items() if not _holds(before, key, value)}
    if instructions is not None:
        instructions = decode(instructions.encode(), "the instructions").strip()
    # Prose that is not valid YAML swallows the lines after it, so the second try rewrites it quoted.
    prose = {key: as_text(before[key]) for key in _PROSE if before.get(key)}
    for rewritten in (wanted, prose | wanted):
        file = _File(content, source)
        # With no front matter above them, instructions that begin with --- would be read as front matter.
        if rewritten or (instructions or "").startswith("---"):
            file.set_keys(entries, rewritten)
        if instructions not in (None, body):
            file.set_body(instructions or "")
        with suppress(UnreadableError):
            after = _values(split(decode(file.content, source), source, is_key)[0])
            kept = all(after.get(key) == value for key, value in before.items() if key not in wanted)
            if kept and all(_holds(after, key, value) for key, value in wanted.items()):
                return file.content
    # If the file has grown too large, raise that error instead.
    decode(file.content, source)
    raise UsageError(f"that change would disturb other keys of {source}. Make it with `blitz agent edit`.")


class _File:
    """An agent file being edited. Lines are numbered as `decode` numbers them, and keep their endings."""

    def __init__(self, content: bytes, source: str) -> None:
        text = content.decode()
        self._bom = "\ufeff" if text.startswith("\ufeff") else ""
        lines: list[str] = _LINE.findall(text.removeprefix(self._bom))
        first_end = re.search(r"\r*\n|\r", text)
        self._end = first_end[0] if first_end else "\n"
        closing = -1
        if has_front_matter(decode(content, source)):
            opening = next(n for n, line in enumerate(lines) if line.strip())
            closing = next(
                n for n, line in enumerate(lines) if n > opening and line.rstrip() in ("---", "...")
            )
        self._head, self._body = lines[: closing + 1], lines[closing + 1 :]

    @property
    def content(self) -> bytes:
        return "".join([self._bom, *self._head, *self._body]).encode()

    def set_keys(self, entries: Sequence[Entry], changes: Mapping[str, Value]) -> None:
        head = self._head = self._head or self._lines("---\n---")
        starts = [entry.line - 1 for entry in entries]
        ends = [*starts[1:], len(head) - 1]
        indent = re.split(r"[^ ]", head[starts[0]])[0] if starts else ""
        present = {canonical(entry.key) for entry in entries}
        for key, value in changes.items():
            if key not in present and value is not None:
                head[-1:-1] = self._lines(textwrap.indent(_entry(key, value, ""), indent))
        # From the bottom up, so that the line numbers above stay valid.
        for entry, start, end in reversed(list(zip(entries, starts, ends, strict=False))):
            if (key := canonical(entry.key)) in changes:
                while end > start + 1 and _is_apart(head[end - 1].removeprefix(indent), key):
                    end -= 1
                old = textwrap.dedent("".join(line.rstrip() + "\n" for line in head[start:end]))
                value = changes[key]
                new = "" if value is None else _entry(entry.key, value, old)
                head[start:end] = self._lines(textwrap.indent(new, indent))

    def set_body(self, instructions: str) -> None:
        if self._head and not self._head[-1].endswith(("\r", "\n")):
            self._head[-1] += self._end
        gap = next((n for n, line in enumerate(self._body) if line.strip()), 0)
        self._body[gap:] = self._lines(instructions)

    def _lines(self, text: str) -> list[str]:
        return [line + self._end for line in text.removesuffix("\n").split("\n")] if text else []


def _values(entries: Sequence[Entry]) -> dict[str, object]:
    return {canonical(entry.key): entry.value for entry in entries}


def _is_apart(line: str, key: str) -> bool:
    """Whether a line below a key is no part of its value, even if the loader reads it as more prose."""
    return bool(_NO_VALUE.match(line) or (key in _PROSE and _SIMPLE_KEY.match(line)))


def _value(key: str, text: str) -> Value:
    if key not in _LISTS:
        return decode(text.encode(), key).strip()
    try:
        return split_list(text)
    except ValueError as error:
        raise UsageError(f"bad {key}: {error}.") from error


def _holds(values: Mapping[str, object], key: str, value: Value) -> bool:
    if value is None:
        return key not in values
    if key not in values:
        return False
    with suppress(UsageError):
        return _value(key, as_text(values[key])) == value
    return False


def _entry(spelling: str, value: str | list[str], old: str) -> str:
    """One key as YAML, with the comments and style of its `old` lines if those are YAML."""
    if isinstance(value, list) and (lines := with_items(old, value)):
        return lines
    # ruamel keeps comments, which PyYAML can't, but it is too slow to use for each prompt.
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    writer = YAML()
    writer.preserve_quotes, writer.width = True, 2**20
    dash = re.search(r"^( *)- ", old, re.MULTILINE)
    offset = len(dash[1]) if dash else 2
    writer.indent(sequence=offset + 2, offset=offset)
    try:
        mapping = writer.load(old)
    except (YAMLError, ValueError):
        mapping = None
    if not isinstance(mapping, dict) or list(mapping) != [spelling]:
        mapping = {}
    mapping[spelling] = _styled(value, mapping.get(spelling), is_prose=canonical(spelling) in _PROSE)
    writer.dump(mapping, written := io.StringIO())
    return written.getvalue()


def _styled(value: str | list[str], old: Any, *, is_prose: bool) -> object:
    from ruamel.yaml.comments import CommentedSeq
    from ruamel.yaml.scalarstring import DoubleQuotedScalarString, LiteralScalarString

    if isinstance(value, str):
        if not value.replace("\n", "").isprintable():
            return DoubleQuotedScalarString(value)
        if "\n" in value:
            return LiteralScalarString(value)
        return json.loads(value) if _FLAG_OR_NUMBER.fullmatch(value) and not is_prose else value
    if value == ["inherit"] or (value and isinstance(old, str)):
        return ", ".join(value)
    if not (value and isinstance(old, CommentedSeq)):
        old = CommentedSeq()
        old.fa.set_flow_style()
    # ruamel stores comments by index, so move each comment to its item's new index.
    comments = {str(old[n]): comment for n, comment in old.ca.items.items()}
    old.ca.items.clear()
    while old:
        old.pop()
    old.extend(value)
    old.ca.items.update({n: comments[item] for n, item in enumerate(value) if item in comments})
    return old
