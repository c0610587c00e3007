"""The JSON Schema for a weak model's next step.

Such a model takes whatever it is offered, repeats itself, and reports work that it has not done. So a step's
schema offers only what is of use at that step. It is no part of the prompt, so the server's cache still hits.
"""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import combinations_with_replacement, takewhile
from typing import Self

from blitz.v1.events_pb2 import ToolCall, ToolSpec
from blitzd.core.model import APPEND, AssistantMessage, ChatMessage, Prompt, ToolMessage, UserMessage
from blitzd.models.route import Json

_TEXT: Json = {"type": "string"}
_DEFINITIONS = ("$defs", "definitions")
_READ, _REPLACE, _CREATE = "read_file", "replace_in_file", "create_file"
_LOOKING = {_READ, "list_files", "grep", "glob", "load_tools"}
_NUMBERED_LINE = re.compile(r"^\d+\t(.*)", re.MULTILINE)
_WORD = re.compile(r"[\w./-]++")
_FILE_NAME = re.compile(r"[\w./-]{0,200}\.[A-Za-z]\w{0,7}")
_ATTACHMENT = re.compile(r'^<attachment path="(.*)">$', re.MULTILINE)
_CHANGE = re.compile(
    r"(?<!n't )(?<!not )\b(add|fix|change|rename|remove|delete|create|make|update|replace|implement|correct"
    r"|should)\b(?! (no|nothing)\b)",
    re.IGNORECASE,
)
_CLAIM = re.compile(
    r"(?:(?:has|have) (?:now )?been|\bI(?: have|'ve)?|^) ?(?:successfully )?"
    r"(?:add|fix|chang|renam|remov|delet|creat|updat|replac|implement|correct|modifi|bump)ed\b",
    re.IGNORECASE,
)
_NEW_FILE = re.compile(r"\b(create|new (\w+ )?(file|module|script)|write)\b", re.IGNORECASE)
_QUESTION = re.compile(
    r"\?|^(what|why|how|where|which|describe|list|show|tell|plan)\b"
    r"|\b(explain|review|suggest|advi[cs]e|recommend|summari[sz]e)\b",
    re.IGNORECASE,
)
# After so many steps a model may give up, even if it has changed nothing.
_MAX_FORCED_STEPS = 6
_MAX_CHOICES = 50
_MAX_THOUGHT_CHARS = 500
_MAX_QUOTED_LINES = 10


@dataclass(frozen=True)
class _Step:
    tool: str
    arguments: str
    result: ToolMessage
    is_repeat: bool
    """Its result is one that the model had already."""

    @property
    def path(self) -> str:
        """A call from before replies were constrained may have any name for it, or be no JSON."""
        with suppress(ValueError, AttributeError, RecursionError):
            paths = (value for key, value in json.loads(self.arguments).items() if "path" in key.lower())
            return str(next(paths, ""))
        return ""

    @property
    def has_acted(self) -> bool:
        """A refused call counts, since the model is then to say so."""
        return self.tool not in _LOOKING and not self.result.text.startswith("Error:")

    @property
    def has_broken_syntax(self) -> bool:
        return self.tool in (_REPLACE, APPEND) and "now has a syntax error" in self.result.text


@dataclass
class Progress:
    """How far the latest request has come. A fold over the messages."""

    request: str = ""
    steps: list[_Step] = field(default_factory=list)
    _opening: str = ""
    """The request with all that came with it."""
    _was_sent_back: bool = False
    _calls: dict[str, ToolCall] = field(default_factory=dict)
    _results: set[tuple[str, str]] = field(default_factory=set)

    @classmethod
    def of(cls, messages: Sequence[ChatMessage]) -> Self:
        progress = cls()
        for message in messages:
            progress.add(message)
        return progress

    def add(self, message: ChatMessage) -> None:
        if isinstance(message, AssistantMessage):
            self._was_sent_back |= not (message.calls or message.text)
            self._calls = {call.id: call for call in message.calls}
        elif isinstance(message, ToolMessage):
            call, lines = self._calls[message.call], "\n".join(_NUMBERED_LINE.findall(message.text))
            was_attached = call.tool == _READ and bool(lines) and lines in self._opening
            is_repeat = was_attached or (call.arguments, message.text) in self._results
            self.steps.append(_Step(call.tool, call.arguments, message, is_repeat))
            self._results.add((call.arguments, message.text))
        elif request := request_in(message):
            self.request, self._opening, self.steps, self._results = request, message.text, [], set()
            self._was_sent_back = False

    def is_belied_by(self, answer: str) -> bool:
        return self._has_done_nothing and bool(_CLAIM.search(answer))

    @property
    def may_finish(self) -> bool:
        if self.steps and self.steps[-1].has_broken_syntax:
            return False
        is_to_change = self._was_sent_back or _CHANGE.search(self.request)
        return not (is_to_change and self._has_done_nothing) or len(self.steps) >= _MAX_FORCED_STEPS

    @property
    def _has_done_nothing(self) -> bool:
        """A question needs nothing done."""
        return not _QUESTION.search(self.request) and not any(step.has_acted for step in self.steps)

    @property
    def attached(self) -> list[str]:
        return _ATTACHMENT.findall(self._opening)

    @property
    def mentioned(self) -> list[str]:
        """The files in the request and the map."""
        return list(dict.fromkeys(filter(_FILE_NAME.fullmatch, _words(self._opening))))

    @property
    def read(self) -> list[str]:
        return [
            *self.attached,
            *(step.path for step in self.steps if step.tool == _READ and not step.result.failed),
        ]

    @property
    def wants_new_file(self) -> bool:
        """The request says so, or names a file that has not been read."""
        named = filter(_FILE_NAME.fullmatch, _words(self.request))
        is_unread = (not any(path.endswith(name) for path in self.read) for name in named)
        return bool(_NEW_FILE.search(self.request)) or any(is_unread)

    @property
    def has_edited(self) -> bool:
        return any(step.has_acted and step.tool in (_REPLACE, _CREATE, APPEND) for step in self.steps)

    @property
    def unchanged(self) -> list[str]:
        changed = [step.path for step in self.steps if step.has_acted]
        return [file for file in self.attached if not any(path.endswith(file) for path in changed)]


def _words(text: str) -> list[str]:
    return [word.rstrip("./-") for word in _WORD.findall(text)]


def request_in(message: UserMessage) -> str:
    """What the user wrote, without what Blitz has added to it."""
    return message.text.partition("<blitz>")[0].partition("<attachment")[0].strip()


def arguments_of(tool: ToolSpec, named: set[str]) -> Json:
    """A core tool has only those optional arguments that a result or a message has named."""
    schema: Json = json.loads(tool.parameters)
    if tool.deferrable or "properties" not in schema:
        return schema
    kept = {*schema.get("required", ()), "path"}
    fields = {name: each for name, each in schema["properties"].items() if name in kept or name in named}
    return schema | {"properties": fields, "additionalProperties": False}


def step_schema(prompt: Prompt, tools: Sequence[ToolSpec]) -> Json:
    told = (message.text for message in prompt.messages if not isinstance(message, AssistantMessage))
    named = {word for text in told for word in _words(text)}
    usable = [*tools, *(tool for tool in prompt.deferred if tool.name in named)]
    choices = {tool.name: arguments_of(tool, named) for tool in usable}
    progress, can_edit = Progress.of(prompt.messages), _REPLACE in choices
    _steer(choices, progress)

    answer = json.loads(prompt.answer_schema) if prompt.answer_schema else dict(_TEXT)
    # A `$ref` counts from the root.
    root: Json = {}
    for schema in (*choices.values(), answer):
        for key in schema.keys() & _DEFINITIONS:
            root.setdefault(key, {}).update(schema.pop(key))
    replies = [_reply(False, tool={"const": name}, arguments=schema) for name, schema in choices.items()]
    if progress.may_finish or not can_edit or not replies:
        replies.append(_reply(True, answer=answer))
    return root | {"anyOf": replies}


def _reply(done: bool, **more: Json) -> Json:
    fields = {"thought": _TEXT | {"maxLength": _MAX_THOUGHT_CHARS}, "done": {"const": done}, **more}
    return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}


def _steer(choices: dict[str, Json], progress: Progress) -> None:
    offered, steps = dict(choices), progress.steps
    idle = list(takewhile(lambda step: step.is_repeat or not step.has_acted, reversed(steps)))
    # What has been repeated to no purpose stays out until something has been done.
    for tool in {step.tool for step in idle if step.is_repeat}:
        choices.pop(tool, None)
    if progress.mentioned and not steps:
        choices.pop("list_files", None)
    if _READ in offered and _READ not in choices:
        choices.pop("list_files", None)
        unread = [
            file for file in progress.mentioned if not any(path.endswith(file) for path in progress.read)
        ]
        if unread and steps[-1].is_repeat and not progress.attached and not progress.has_edited:
            choices[_READ] = _held_to(offered[_READ], path=unread[:_MAX_CHOICES])
    if _READ in offered and _REPLACE in offered:
        _steer_edits(choices, offered[_REPLACE], progress)


def _steer_edits(choices: dict[str, Json], replace: Json, progress: Progress) -> None:
    steps = progress.steps
    created = [step.path for step in steps if step.tool == _CREATE and step.has_acted]
    known = list(dict.fromkeys(filter(None, [*progress.read, *created])))[-_MAX_CHOICES:]
    # It would make up the text of a file that it has not read.
    for tool in choices.keys() & {_REPLACE, APPEND}:
        choices[tool] = _held_to(choices[tool], path=known)
        if not known:
            del choices[tool]
    has_missed = any(step.tool == _REPLACE and step.result.failed for step in steps)
    if progress.read and not has_missed and not progress.wants_new_file:
        # Asked to add to a file, it would overwrite that with the addition alone.
        choices.pop(_CREATE, None)
    if (
        steps
        and (last := steps[-1]).path
        and (last.has_broken_syntax or (last.tool == _REPLACE and last.result.failed))
    ):
        lines = _NUMBERED_LINE.findall(last.result.text)[:_MAX_QUOTED_LINES]
        filled = [number for number, line in enumerate(lines) if line.strip()]
        if spans := [
            "\n".join(lines[a : b + 1]).strip() for a, b in combinations_with_replacement(filled, 2)
        ]:
            choices[_REPLACE] = _held_to(replace, path=[last.path], old_text=spans)
        elif "replace_all" in last.result.text:
            choices[_REPLACE] = _held_to(replace, path=[last.path])
        else:
            choices.pop(_REPLACE, None)


def _held_to(schema: Json, **values: Sequence[str]) -> Json:
    return schema | {
        "properties": schema["properties"] | {name: {"enum": each} for name, each in values.items()}
    }
