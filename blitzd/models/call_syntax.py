"""Finding tool calls in a reply's text, in the spellings of the various families of models."""

import ast
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import IntEnum, auto
from itertools import islice
from typing import Any

_DECODER = json.JSONDecoder(strict=False)
# Each attempt may read to the end of the text, so their number bounds the time.
_MAX_ATTEMPTS = 200
_MAX_PARSED_CHARS = 2**17
_NAME = r"[\w.-]{1,200}"
_NAME_KEYS = ("name", "tool", "tool_name", "function", "function_name", "action", "recipient_name")
_ARGUMENT_KEYS = ("arguments", "parameters", "args", "input", "params", "tool_input", "action_input")

_WRAPPER = (
    r"(?:[\w|\uff5c]{1,20}[:|\uff5c]|[|\uff5c])?"
    r"(?:(?:tool|function)[_\u2581]?(?:calls?|use|code)\w{0,20}(?:\u2581\w{1,10})?|python_tag|(?:START|END)_ACTION)[|\uff5c]?"
)
_OPENER = rf"<(?i:{_WRAPPER})>|\[TOOL_(?:CALLS|REQUEST)\]|\bfunctools(?=\[)"
_MARKUP = re.compile(
    rf"</?(?i:{_WRAPPER})>|\[END_TOOL_REQUEST\]|</?tools>|</(?:function|invoke)>"
    r"|<\|(?:call|eom_id|eot_id|im_end|end|start\|>assistant<\|channel|channel)\|>(?:commentary|analysis)?"
)
_HEADS = re.compile(
    rf"<function=\"?(?P<a>{_NAME})\"?>"
    rf"|<[\w:|\uff5c]{{0,20}}(?:invoke|function) name=\"(?P<b>{_NAME})\"\s*>"
    rf"|(?:<\|channel\|>\w+ )?\bto=(?P<c>{_NAME})[^{{\n]{{0,80}}(?={{)"
    rf"|^Action: *(?P<d>{_NAME})\s+Action Input:",
    re.MULTILINE,
)
_NAME_AFTER_OPENER = re.compile(
    rf"\s*(?:function<\uff5ctool\u2581sep\uff5c>|call:)?({_NAME})(?::\d+)?\s*"
    r"(?:\[CALL_ID\]\w+)?(?:\[ARGS\]|<\uff5ctool\u2581sep\uff5c>|<\|tool_call_argument_begin\|>)?"
)
_PARAMETER = re.compile(
    r"\s*(?:<parameter=\"?([\w-]+)\"?>(.*?)</parameter>"
    r"|<[\w:|\uff5c]{0,20}parameter name=\"([\w-]+)\"[^<>]{0,40}>(.*?)</[\w:|\uff5c]{0,20}parameter>"
    r"|<arg_key>([\w-]+)</arg_key>\s*<arg_value>(.*?)</arg_value>"
    r"|<(\w+)>(.*?)</\7>)",
    re.DOTALL,
)
_END_OF_PARAMETERS = re.compile(r"\s*</[\w:|\uff5c]{1,60}>")
_JSON_START = re.compile(r"\s*(```(?:json)?\s*)?(?=[{\[])")
_FENCE_END = re.compile(r"\s*```")
_SPACE = re.compile(r"\s*")
_NEXT = re.compile(
    rf"(?P<opener>{_OPENER})|(?P<head>{_HEADS.pattern})"
    r"|(?P<fence>`{3,}+|^ *~{3,}+)(?P<language>[\w-]*)"
    r"|(?P<quote>``[^\n]{1,2000}?``|`[^`]{1,2000}`|^ *>(?!>>\w).*|<code>[^\n]{0,2000}?</code>)"
    r"|(?P<json>(?:^|(?<=[:.;>]))[ \t]*(?=\[?\s{0,40}\{\s{0,40}[\"']))"
    r"|^[ \t]*(?P<python>(?=\[?(?:print\()?(?P<function>[\w.]{1,200})\(\s{0,40}\w+ ?=))"
    r"|^[ \t]*<(?P<element>\w+)>(?=\s*<\w+>)",
    re.MULTILINE,
)
_TRACE = re.compile(
    rf"(?:<\w{{1,20}} )?\b(?:{'|'.join(_NAME_KEYS)})[\"']? ?[:=] ?[\"']?({_NAME})[\"']?"
    rf"|<(?:tool_)?name>({_NAME})<|<({_NAME}) \w+=|<\w{{1,30}}>call:({_NAME})|>>>({_NAME})"
    rf"|\{{\s{{0,9}}\"({_NAME})\": ?\{{|^(?:print\()?({_NAME})\([\"'{{]",
    re.MULTILINE,
)
_DESCRIPTION = re.compile(r"[\s,]{0,20}\"?description")
_DATA_LANGUAGES = (
    "",
    "json",
    "jsonc",
    "json5",
    "yaml",
    "yml",
    "xml",
    "tool_code",
    "tool_call",
    "tool",
    "text",
)
_NAMED_IN_JSON = re.compile(rf"[\"'](?:{'|'.join(_NAME_KEYS)})[\"']\s*:\s*[\"']({_NAME})[\"']")
_HAS_ARGUMENTS = re.compile(rf"[\"'](?:{'|'.join(_ARGUMENT_KEYS)})[\"']\s*:")


class Form(IntEnum):
    """How a call is written, from what is least likely to be meant as one."""

    CODE = auto()
    """As a program or a settings file might have it."""
    JSON = auto()
    MARKUP = auto()
    """In a model's own markup for calls."""


@dataclass(frozen=True)
class WrittenCall:
    tool: str
    arguments: dict[str, Any]
    is_untyped: bool = False
    """Its syntax has only strings, so the tool's schema must say which values are JSON."""
    is_flat: bool = False
    """Its arguments stand beside its name, as in any JSON object."""


@dataclass(frozen=True)
class Passage:
    """A part of a text that is written as calls."""

    start: int
    end: int
    calls: list[WrittenCall]
    """Empty if it can't be read."""
    form: Form


def find_calls(text: str, is_tool: Callable[[str], bool]) -> list[Passage]:
    """Inline code, block quotes, and blocks of a program's code are passed over."""
    scanner = _Scanner(text, is_tool)
    return list(scanner.passages()) or list(islice(_traces(text, scanner.quotes, is_tool), 1))


def _traces(text: str, quotes: list[tuple[int, int]], is_tool: Callable[[str], bool]) -> Iterator[Passage]:
    """What looks like a call, in a spelling that can't be read."""
    starts, ends = [0, *(end for _, end in quotes)], [*(start for start, _ in quotes), len(text)]
    for start, end in zip(starts, ends, strict=True):
        for found in _TRACE.finditer(text, start, end):
            name = found[found.lastindex or 0]
            # A short name, such as grep or read, is an everyday word too.
            is_named = (
                "_" in name
                or found[0].startswith("<")
                or _HAS_ARGUMENTS.search(text, found.end(), found.end() + 80)
            )
            is_definition = _DESCRIPTION.match(text, found.end())
            if is_tool(name) and is_named and not is_definition:
                line = text.rfind("\n", 0, found.start()) + 1
                yield Passage(line, len(text), [], Form.MARKUP if found[0].startswith("<") else Form.CODE)


def without_markup(text: str) -> str:
    return _MARKUP.sub("", text).strip(" \t\r\n;")


@dataclass
class _Scanner:
    text: str
    is_tool: Callable[[str], bool]
    at: int = 0
    attempts: int = 0
    is_in_fence: bool = False
    parsed_chars: int = 0
    quotes: list[tuple[int, int]] = field(default_factory=list)
    """The spans that were passed over as quoted."""

    def passages(self) -> Iterator[Passage]:
        while self.attempts < _MAX_ATTEMPTS and (found := _NEXT.search(self.text, self.at)):
            self.at = found.end()
            if passage := self._passage(found):
                yield passage
            self.at = max(self.at, found.start() + 1)

    def _passage(self, found: re.Match[str]) -> Passage | None:
        start = found.start()
        named = found["function"] or found["element"]
        if found["quote"]:
            self.quotes.append(found.span())
        if found["quote"] or (named and not self.is_tool(named)) or (found["fence"] and self.is_in_fence):
            return None
        self.attempts += 1
        if found["fence"]:
            return self._fenced(start, found["fence"].strip(), found["language"].lower())
        if found["opener"]:
            return self._after_opener(start)
        if name := found["a"] or found["b"] or found["c"] or found["d"] or found["element"]:
            calls = self._arguments_of(name)
            return Passage(start, self.at, calls, Form.MARKUP) if calls or self.is_tool(name) else None
        calls = self._python() if found["function"] else self._json()
        if calls and any(self.is_tool(call.tool) for call in calls):
            is_code = found["function"] or any(call.is_flat for call in calls)
            return Passage(start, self.at, calls, Form.CODE if is_code else Form.JSON)
        return self._broken_json(start) if self.at == found.end() else None

    def _fenced(self, start: int, fence: str, language: str) -> Passage | None:
        mark, line_end = (
            f"(?<!{fence[0]}){fence}{fence[0]}*+",
            self.text.find("\n", self.at) % (len(self.text) + 1),
        )
        closing = re.compile(mark).search(self.text, self.at, line_end)
        closing = closing or re.compile(rf"{mark}[ \t\r]*+$", re.MULTILINE).search(self.text, self.at)
        if not closing:
            return None
        body, self.at = self.text[self.at : closing.start()].strip(), closing.end()
        inner = _Scanner(
            body, self.is_tool, 0, self.attempts, is_in_fence=True, parsed_chars=self.parsed_chars
        )
        passages = list(inner.passages())
        self.attempts, self.parsed_chars = inner.attempts, inner.parsed_chars
        if not passages or without_markup(outside(body, passages)).strip(",\n "):
            if language not in _DATA_LANGUAGES:
                self.quotes.append((start, self.at))
            return None
        calls = [call for each in passages for call in each.calls] if all(p.calls for p in passages) else []
        return Passage(start, self.at, calls, min(Form.JSON, *(each.form for each in passages)))

    def _after_opener(self, start: int) -> Passage | None:
        after = self.at
        following = _NEXT.match(self.text, _end_of(_SPACE, self.text, after))
        if following and (following["opener"] or following["head"]):
            return None
        calls = self._json() or self._python()
        if not calls and (named := _NAME_AFTER_OPENER.match(self.text, after)):
            self.at = named.end()
            calls = self._arguments_of(named[1])
            if not calls and not self.is_tool(named[1]):
                # The tag is only spoken of.
                return None
        elif not calls and not _JSON_START.match(self.text, after):
            return None
        self.at = self.at if calls else len(self.text)
        return Passage(start, self.at, calls, Form.MARKUP)

    def _broken_json(self, start: int) -> Passage | None:
        head = self.text[self.at : self.at + 400]
        named = _NAMED_IN_JSON.search(head)
        if not (named and self.is_tool(named[1]) and _HAS_ARGUMENTS.search(head)):
            return None
        self.at = len(self.text)
        return Passage(start, self.at, [], Form.JSON)

    def _arguments_of(self, name: str) -> list[WrittenCall]:
        if isinstance(arguments := self._value(), dict):
            return [WrittenCall(name, arguments)]
        arguments = {}
        while parameter := _PARAMETER.match(self.text, self.at):
            key, value = (part for part in parameter.groups() if part is not None)
            # These formats put a value on lines of its own.
            arguments[key], self.at = value.removeprefix("\n").removesuffix("\n"), parameter.end()
        if not (end := _END_OF_PARAMETERS.match(self.text, self.at)):
            return []
        self.at = end.end()
        return [WrittenCall(name, arguments, is_untyped=True)]

    def _value(self) -> Any:
        if not (start := _JSON_START.match(self.text, self.at)):
            return None
        try:
            value, self.at = _DECODER.raw_decode(self.text, start.end())
        except (ValueError, RecursionError):
            return None
        if start[1]:
            self.at = _end_of(_FENCE_END, self.text, self.at)
        return value

    def _json(self) -> list[WrittenCall]:
        value = self._value()
        if isinstance(value, dict):
            value = value.get("tool_calls") or [value.get("tool_call") or value.get("function_call") or value]
        calls = [_as_call(each) for each in value] if isinstance(value, list) else []
        return [call for call in calls if call] if all(calls) else []

    def _python(self) -> list[WrittenCall]:
        """`[read_file(path="a.py")]`. It is parsed, and never evaluated."""
        start = _end_of(_SPACE, self.text, self.at)
        for end in islice(re.compile(r"\)\]?(?=[ \t]*(?:$|<))", re.MULTILINE).finditer(self.text, start), 20):
            self.parsed_chars += end.end() - start
            if self.parsed_chars > _MAX_PARSED_CHARS:
                break
            try:
                node = ast.parse(self.text[start : end.end()], mode="eval").body
                calls = [_python_call(each) for each in (node.elts if isinstance(node, ast.List) else [node])]
            except (SyntaxError, ValueError, TypeError, OverflowError, RecursionError, MemoryError):
                continue
            self.at = end.end()
            return calls
        return []


def outside(text: str, passages: list[Passage]) -> str:
    """The text that is in none of the passages."""
    starts, ends = [0, *(each.end for each in passages)], [*(each.start for each in passages), len(text)]
    return "".join(text[start:end] for start, end in zip(starts, ends, strict=True))


def _end_of(pattern: re.Pattern[str], text: str, at: int) -> int:
    return found.end() if (found := pattern.match(text, at)) else at


def _as_call(value: object) -> WrittenCall | None:
    if isinstance(value, dict) and isinstance(value.get("function"), dict):
        value = value["function"]
    # A tool's definition has a name and parameters too.
    if not isinstance(value, dict) or ("description" in value and "parameters" in value):
        return None
    key = next((key for key in _NAME_KEYS if isinstance(value.get(key), str)), None)
    arguments = next((value[key] for key in _ARGUMENT_KEYS if key in value), None)
    if key is None:
        return None
    if is_flat := arguments is None and key != "name":
        arguments = {name: each for name, each in value.items() if name != key}
    if isinstance(arguments, str):
        arguments = _Scanner(arguments, bool)._value()
    return WrittenCall(value[key], arguments, is_flat=is_flat) if isinstance(arguments, dict) else None


def _python_call(node: ast.expr) -> WrittenCall:
    if isinstance(node, ast.Call) and ast.unparse(node.func) == "print" and len(node.args) == 1:
        node = node.args[0]
    if not isinstance(node, ast.Call) or node.args:
        raise ValueError
    arguments = {str(each.arg): ast.literal_eval(each.value) for each in node.keywords}
    return WrittenCall(ast.unparse(node.func), json.loads(json.dumps(arguments)))
