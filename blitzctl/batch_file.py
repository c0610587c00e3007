"""Reading a list of work: a Markdown checklist, plain lines, YAML or JSON."""

import json
import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import PurePath

import yaml
from markdown_it import MarkdownIt

from blitz.text import one_line

_BULLET = re.compile(r"(\s*)(?:[-*+]|\d+[.)])(?:\s+|$)(?:\[([\sxX-]?)\](?:\s+|$))?(.*)")
_BOX = re.compile(r"^[^\S\n]*(?:[-*+]|\d+[.)])[^\S\n]+\[[\sxX-]?\]", re.MULTILINE)
_LIKE_A_BOX = re.compile(r"\[\s*\]")
_REMARK = re.compile(r"#+( |$)|[-=]{3,}\s*$")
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


@dataclass(frozen=True)
class WorkList:
    items: list[Item]
    cap: Option | None = None
    """The cost cap of the whole list."""
    left_out: list[int] = field(default_factory=list)
    """Lines that may have been meant as items."""


def read_list(data: bytes, name: str) -> WorkList:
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
    is_markdown = ending in (".md", ".markdown") or bool(_BOX.search(text))
    if is_markdown:
        text = _FRONT_MATTER.sub(lambda found: "\n" * found[0].count("\n"), text)
    return _from_lines(text.expandtabs(4).split("\n"), _markup(text) if is_markdown else None)


def _markup(text: str) -> set[int]:
    """The lines of headings, rules, code blocks and comments."""
    found: set[int] = set()
    for token in MarkdownIt().parse(text):
        is_comment = token.type == "html_block" and token.content.lstrip().startswith("<!--")
        if token.map and (token.type in ("fence", "heading_open", "hr") or is_comment):
            found.update(range(*token.map))
    return found


def _from_lines(lines: list[str], markup: set[int] | None) -> WorkList:
    """The unticked boxes, or else Markdown's bullets, or else the lines. Plain text has no `markup`."""
    hidden = (
        markup if markup is not None else {number for number, line in enumerate(lines) if _REMARK.match(line)}
    )
    shown = [number for number, line in enumerate(lines) if line.strip() and number not in hidden]
    bullets = {number: found for number in shown if (found := _BULLET.fullmatch(lines[number]))}
    boxes = [number for number, found in bullets.items() if found[2] is not None]
    # Bullets that are indented under plain lines are those lines' own text.
    is_list = (
        markup is not None
        and bullets
        and _indent(lines[min(bullets)]) <= min(_indent(lines[each]) for each in shown)
    )
    items, end = [], 0
    if boxes:
        # A bullet with more under it is a group's name.
        groups = {each for each, below in pairwise(shown) if _indent(lines[below]) > _indent(lines[each])}
        left_out = {each for each in shown if _LIKE_A_BOX.search(lines[each])} | (bullets.keys() - groups)
    else:
        left_out = {*shown, *(each for each in hidden if markup is None and lines[each].strip("-=# "))}
    for start in boxes or (list(bullets) if is_list else shown):
        if start < end:
            continue
        end = start + 1
        while end < len(lines) and (not lines[end].strip() or _indent(lines[end]) > _indent(lines[start])):
            end += 1
        left_out.difference_update(range(start, end))
        bullet = bullets.get(start)
        if bullet and (bullet[2] or "").strip():
            continue
        first, rest = (
            bullet[3] if bullet else lines[start],
            textwrap.dedent("\n".join(lines[start + 1 : end])),
        )
        items.append(_item(start + 1, f"{first.strip()}\n{rest}"))
    return WorkList(items, left_out=sorted(number + 1 for number in left_out))


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _from_json(text: str) -> WorkList:
    try:
        json.loads(text)
    except json.JSONDecodeError as error:
        raise LineError(error.lineno, f"it is not JSON: {error.msg.lower()}.") from None
    except RecursionError:
        raise LineError(1, "it is nested too deeply.") from None
    # JSON is YAML but for its tabs, and only YAML's parser says which line a value is on.
    return _from_yaml(text.replace("\t", " "))


def _from_yaml(text: str) -> WorkList:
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
        return WorkList([])
    if not isinstance(top, yaml.SequenceNode):
        raise LineError(_line(top), "it must be a list of items, or have one under `items`.")
    cap = defaults.pop("max-cost-usd", None)
    return WorkList(
        [_yaml_item(node, defaults) for node in top.value],
        Option(_line(cap), list(_values(cap))) if cap else None,
    )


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
