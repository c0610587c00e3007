"""Reading a list of work: a Markdown checklist, plain lines, YAML or JSON."""

import json
import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import PurePath

import yaml
from markdown_it import MarkdownIt

from blitz.text import one_line

_BULLET = re.compile(r"(\s*)(?:[-*+]|\d+[.)])(?:\s+|$)(?:\[([ xX-]?)\](?:\s+|$))?(.*)")
_LIKE_YAML = re.compile(r"^(items:|\s*(- +)?prompt:)", re.MULTILINE | re.IGNORECASE)
_LIKE_JSON = re.compile(r'\s*(\[\s*["{\]]|\{\s*")')
_FRONT_MATTER = re.compile(r"\A---\n.*?\n---\n", re.DOTALL)
_MAX_DEPTH = 8


class LineError(Exception):
    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


@dataclass(frozen=True)
class Option:
    line: int
    values: list[str]


@dataclass(frozen=True)
class Item:
    line: int
    prompt: str
    options: dict[str, Option] = field(default_factory=dict)
    """By the name of the flag, without its dashes."""


def read_items(data: bytes, name: str) -> list[Item]:
    """The ending of `name` says what form it has, or else its content does. Raises LineError."""
    try:
        text = re.sub(r"\r\n?", "\n", data.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise LineError(data.count(b"\n", 0, error.start) + 1, "it is not UTF-8. Save it as that.") from None
    if "\0" in text:
        raise LineError(text.count("\n", 0, text.index("\0")) + 1, "it is not text. Save it as UTF-8.")
    ending = PurePath(name).suffix.lower()
    is_unknown = ending not in (".md", ".markdown", ".txt", ".yaml", ".yml", ".json")
    if ending == ".json" or (is_unknown and _LIKE_JSON.match(text)):
        return _from_json(text)
    if ending in (".yaml", ".yml") or (is_unknown and _LIKE_YAML.search(text)):
        return _from_yaml(text)
    return _from_markdown(_FRONT_MATTER.sub(lambda found: "\n" * found[0].count("\n"), text))


def _from_markdown(text: str) -> list[Item]:
    """The unticked boxes. With no boxes, the bullets; with no bullets, the lines."""
    lines = text.expandtabs(4).split("\n")
    hidden: set[int] = set()
    for token in MarkdownIt().parse(text):
        is_comment = token.type == "html_block" and token.content.lstrip().startswith("<!--")
        if token.map and (token.type in ("fence", "heading_open", "hr") or is_comment):
            hidden.update(range(*token.map))
    shown = {number: line for number, line in enumerate(lines) if line.strip() and number not in hidden}
    bullets = {number: found for number, line in shown.items() if (found := _BULLET.fullmatch(line))}
    boxes = {number: found for number, found in bullets.items() if found[2] is not None}
    # Bullets that are indented under plain lines are those lines' own text.
    is_list = any(_indent(lines[number]) <= min(map(_indent, shown.values())) for number in list(bullets)[:1])
    items, end = [], 0
    for start in boxes or (bullets if is_list else shown):
        if start < end:
            continue
        end = start + 1
        while end < len(lines) and (not lines[end].strip() or _indent(lines[end]) > _indent(lines[start])):
            end += 1
        bullet = bullets.get(start)
        if bullet and (bullet[2] or "").strip():
            continue
        first, rest = (
            bullet[3] if bullet else lines[start],
            textwrap.dedent("\n".join(lines[start + 1 : end])),
        )
        items.append(_item(start + 1, f"{first.strip()}\n{rest}"))
    return items


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _from_json(text: str) -> list[Item]:
    try:
        json.loads(text)
    except json.JSONDecodeError as error:
        raise LineError(error.lineno, f"it is not JSON: {error.msg.lower()}.") from None
    except RecursionError:
        raise LineError(1, "it is nested too deeply.") from None
    # JSON is YAML but for its tabs, and only YAML's parser says which line a value is on.
    return _from_yaml(text.replace("\t", " "))


def _from_yaml(text: str) -> list[Item]:
    try:
        top = yaml.compose(text, yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        raise LineError(mark.line + 1 if mark else 1, f"it is not YAML: {error.problem}.") from None
    except yaml.reader.ReaderError as error:
        raise LineError(text.count("\n", 0, error.position) + 1, "it holds a control character.") from None
    except RecursionError:
        raise LineError(1, "it is nested too deeply.") from None
    defaults: dict[str, yaml.Node] = {}
    if isinstance(top, yaml.MappingNode) and "items" in (defaults := _fields(top)):
        top = defaults.pop("items")
    if top is None:
        return []
    if not isinstance(top, yaml.SequenceNode):
        raise LineError(_line(top), "it must be a list of items, or have one under `items`.")
    return [_yaml_item(node, defaults) for node in top.value]


def _yaml_item(node: yaml.Node, defaults: dict[str, yaml.Node]) -> Item:
    fields = _fields(node) if isinstance(node, yaml.MappingNode) else {"prompt": node}
    if not isinstance(prompt := fields.pop("prompt", None), yaml.ScalarNode):
        raise LineError(
            _line(node), "an item is a text, or has one under `prompt`. Quote a text that holds a colon."
        )
    options = {
        name: Option(_line(value), list(_values(value))) for name, value in (defaults | fields).items()
    }
    return _item(_line(node), "".join(_values(prompt)), options)


def _fields(node: yaml.MappingNode, depth: int = 0) -> dict[str, yaml.Node]:
    merged: dict[str, yaml.Node] = {}
    own: dict[str, yaml.Node] = {}
    for key, value in node.value:
        name = str(key.value).lower().replace("_", "-")
        if name == "<<" and isinstance(value, yaml.MappingNode) and not merged and depth < _MAX_DEPTH:
            merged = _fields(value, depth + 1)
        elif name in own or not isinstance(key, yaml.ScalarNode):
            raise LineError(_line(key), f"the key {one_line(name, 40)} is there twice, or is no word.")
        else:
            own[name] = value
    return merged | own


def _values(node: yaml.Node) -> Iterator[str]:
    """As they were written, so that `no` and `1.10` stay text. A null gives none."""
    for each in node.value if isinstance(node, yaml.SequenceNode) else [node]:
        if not isinstance(each, yaml.ScalarNode):
            raise LineError(
                _line(each), "a value is a word or a list of words. Quote a text that holds a colon."
            )
        if not each.tag.endswith(":null"):
            # JSON spells some characters as two halves, which YAML's parser does not join.
            yield each.value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _line(node: yaml.Node) -> int:
    return int(node.start_mark.line) + 1


def _item(line: int, prompt: str, options: dict[str, Option] | None = None) -> Item:
    if not prompt.strip():
        raise LineError(line, "the item is empty. Say what to do, or delete it.")
    return Item(line, prompt.strip(), options or {})
