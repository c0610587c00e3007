"""What a request asks for, and how far a weak model has come with it, as read off the conversation."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self

from blitz.v1.events_pb2 import ToolCall
from blitzd.core.model import APPEND, AssistantMessage, ChatMessage, ToolMessage, UserMessage

READ, REPLACE, CREATE = "read_file", "replace_in_file", "create_file"
WRITE_FUNCTION = "write_function"
_LOOKING = {READ, "list_files", "grep", "glob", "load_tools"}
NUMBERED_LINE = re.compile(r"^\d+\t(.*)", re.MULTILINE)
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
_ADDITION = re.compile(r"\b(add|append|write|extend|include|list|mention|document)\b", re.IGNORECASE)
_DEFINED = re.compile(r"\b(?:def|function|func|fn) (\w+)")
_NEW_FUNCTION = re.compile(r"\b(add|write) an? (\w+ )?(function|method)\b", re.IGNORECASE)
_OUTSIDE_FUNCTION = re.compile(
    r"\b(rename|import|is not defined|(delete|remove) (the )?(\w+ )?(function|method))", re.IGNORECASE
)
_RENAME = re.compile(
    r"\brename (?:the )?(?:\w+ )?`?(\w+)(?:\(\))?`? (?:in \S+ )?to `?(\w+)(?![.\w]\w)", re.IGNORECASE
)
_FAILING = re.compile(r"^(?=.*test)(?=.*\b(fail|pass))", re.IGNORECASE | re.DOTALL)
_TEST_IS_WRONG = re.compile(
    r"\b(add|update|write|fix) (the|an?) tests?\b|\btest is (wrong|outdated)", re.IGNORECASE
)
_NEW_FILE = re.compile(r"\b(create|new (\w+ )?(file|module|script)|write)\b", re.IGNORECASE)
_QUESTION = re.compile(
    r"\?|^(what|why|how|where|which|describe|list|show|tell|plan)\b"
    r"|\b(explain|review|suggest|advi[cs]e|recommend|summari[sz]e)\b",
    re.IGNORECASE,
)
# After so many steps a model may give up, even if it has changed nothing.
_MAX_FORCED_STEPS = 6


@dataclass(frozen=True)
class Step:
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
    def is_edit(self) -> bool:
        return self.has_acted and self.tool in (REPLACE, CREATE, APPEND, WRITE_FUNCTION)

    @property
    def has_broken_syntax(self) -> bool:
        return self.is_edit and "now has a syntax error" in self.result.text


@dataclass
class Progress:
    """How far the latest request has come. A fold over the messages."""

    request: str = ""
    steps: list[Step] = field(default_factory=list)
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
            call, lines = self._calls[message.call], "\n".join(NUMBERED_LINE.findall(message.text))
            was_attached = call.tool == READ and bool(lines) and lines in self._opening
            is_repeat = was_attached or (call.arguments, message.text) in self._results
            self.steps.append(Step(call.tool, call.arguments, message, is_repeat))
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
        return list(dict.fromkeys(filter(_FILE_NAME.fullmatch, words_in(self._opening))))

    @property
    def has_every_name(self) -> bool:
        """It came with a map that lists files, and not one that is cut down to folders."""
        return "The workspace has:" in self._opening and "\n./: " not in self._opening

    @property
    def read(self) -> list[str]:
        return [
            *self.attached,
            *(step.path for step in self.steps if step.tool == READ and not step.result.failed),
        ]

    @property
    def wants_new_file(self) -> bool:
        """The request says so, or names a file that has not been read."""
        named = filter(_FILE_NAME.fullmatch, words_in(self.request))
        is_unread = (not any(path.endswith(name) for path in self.read) for name in named)
        return bool(_NEW_FILE.search(self.request)) or any(is_unread)

    @property
    def wants_addition(self) -> bool:
        return bool(_ADDITION.search(self.request))

    @property
    def is_about_a_function(self) -> bool:
        """It asks for a new one, or for a change inside one that it names."""
        named = set(_DEFINED.findall(self._seen)).intersection(re.findall(r"\w+", self.request))
        return bool(
            _NEW_FUNCTION.search(self.request) or (named and not _OUTSIDE_FUNCTION.search(self.request))
        )

    @property
    def renaming(self) -> tuple[str, str] | None:
        """The old name and the new, if every place that has the old one is that whole word."""
        found = _RENAME.search(self.request)
        if not found or re.search(rf"\w{found[1]}|{found[1]}\w", self._seen):
            return None
        return found[1], found[2]

    @property
    def _seen(self) -> str:
        files = self._opening.partition("<attachment")[2]
        return "\n".join([files, *(step.result.text for step in self.steps if step.tool == READ)])

    @property
    def is_about_failing_tests(self) -> bool:
        return bool(_FAILING.search(self.request)) and not _TEST_IS_WRONG.search(self.request)

    @property
    def has_edited(self) -> bool:
        return any(step.is_edit for step in self.steps)

    @property
    def unchanged(self) -> list[str]:
        """The files that the request names, but for tests, which the model would be glad to change."""
        changed = [step.path for step in self.steps if step.has_acted]
        return [
            file
            for file in self.attached
            if not any(path.endswith(file) for path in changed) and not is_test(file)
        ]


def is_test(path: str) -> bool:
    return bool(re.search(r"(^|[/._-])(test|spec)s?[/._-]", "/".join(path.split("/")[-2:])))


def words_in(text: str) -> list[str]:
    return [word.rstrip("./-") for word in _WORD.findall(text)]


def request_in(message: UserMessage) -> str:
    """What the user wrote, without what Blitz has added to it."""
    return message.text.partition("<blitz>")[0].partition("<attachment")[0].strip()
