"""Hooks as people define them, in Claude Code's format: event -> matchers -> commands."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Literal

import regex
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from blitz.text import one_line, sendable
from blitz.v1.permission_service_pb2 import Grant
from blitz.words import Verdict
from blitzd.core.rules import Rule
from blitzd.core.unused import Unused
from blitzd.settings.claude_code import as_list, translate_rule, value_in
from blitzd.settings.trust import grant_of


class HookEvent(StrEnum):
    SESSION_START = "SessionStart"
    INSTRUCTIONS = "InstructionsLoaded"
    PROMPT = "UserPromptSubmit"
    EXPANSION = "UserPromptExpansion"
    PRE_TOOL = "PreToolUse"
    PERMISSION = "PermissionRequest"
    POST_TOOL = "PostToolUse"
    TOOL_FAILURE = "PostToolUseFailure"
    NOTIFICATION = "Notification"
    SUBAGENT_START = "SubagentStart"
    SUBAGENT_STOP = "SubagentStop"
    PRE_COMPACT = "PreCompact"
    POST_COMPACT = "PostCompact"
    STOP = "Stop"
    STOP_FAILURE = "StopFailure"
    SESSION_END = "SessionEnd"


TOOL_EVENTS = (HookEvent.PRE_TOOL, HookEvent.PERMISSION, HookEvent.POST_TOOL, HookEvent.TOOL_FAILURE)

Owner = Literal["user", "project", "plugin"]

_EVENTS = {event.lower(): event for event in HookEvent}
_DEFAULT_SECONDS = 600
# A person waits for these: for the run to begin, or for `blitz stop` to return.
_SHORTER_SECONDS = {
    HookEvent.PROMPT: 30,
    HookEvent.NOTIFICATION: 30,
    HookEvent.STOP_FAILURE: 30,
    HookEvent.SESSION_END: 10,
}
_MAX_SECONDS = 3600
_MAX_END_SECONDS = 60
_MATCH_SECONDS = 0.05
_NAMES = re.compile(r"[\w ,|-]*")
_REPEAT = re.compile(r"\{,?\d")


@dataclass(frozen=True)
class Hook:
    event: HookEvent
    matcher: str
    command: str
    args: Sequence[str] | None
    """If set, `command` is a program, and no shell reads it."""
    seconds: float
    source: str
    owner: Owner
    condition: Rule | None = None
    """It runs only for the calls that this rule covers."""
    decides: bool = True
    """False for one marked `async`, which can tell the model things but block nothing."""
    plugin_root: str = ""

    @property
    def line(self) -> str:
        return " ".join([self.command, *(self.args or ())])

    @property
    def name(self) -> str:
        return f"{self.event}({self.matcher})" if self.matcher else self.event

    @property
    def grant(self) -> Grant:
        return grant_of(
            self.source, f"hooks.{self.name}", [self.command, *self.args] if self.args else self.command
        )

    def matches(self, names: Sequence[str]) -> bool:
        """`names` are the spellings of what the event is about. A regular expression sees only the first."""
        if not (self.matcher and names):
            return True
        if _NAMES.fullmatch(self.matcher):
            listed = {name.strip().lower() for name in re.split("[,|]", self.matcher)}
            return any(name.lower() in listed for name in names)
        with suppress(TimeoutError):
            return bool(regex.search(self.matcher, names[0], timeout=_MATCH_SECONDS))
        return True


class _Handler(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, defer_build=True)

    command: str = Field(pattern=r"^[^\x00]*[^\x00\s][^\x00]*$")
    args: list[str] | None = None
    timeout: float | None = Field(default=None, gt=0)
    condition: str = Field(default="", alias="if")
    is_async: bool = Field(default=False, alias="async")
    rewakes: bool = Field(default=False, alias="asyncrewake")
    shell: Literal["bash"] = "bash"


def parse_hooks(
    table: Mapping[str, Any], source: str, owner: Owner, plugin_root: str = ""
) -> Iterator[Hook | Unused]:
    """Each handler under the `hooks` key of a file, or why it is not used."""
    for written, groups in table.items():
        event = _EVENTS.get(written.lower())
        for group in as_list(groups):
            group = group if isinstance(group, dict) else {"hooks": group}
            # A handler is often written in its group's place.
            for handler in as_list(value_in(group, "hooks")) if "command" not in group else [group]:
                name = f"the {one_line(sendable(written), 40)} hook"
                kind = str(value_in(handler, "type") or "command") if isinstance(handler, dict) else "command"
                if event is None:
                    yield Unused("hook", name, source, "Blitz has no such event")
                elif kind.lower() != "command":
                    why = f"its type is {one_line(kind, 20)}, and Blitz runs only commands"
                    yield Unused("hook", name, source, why, warns=True)
                else:
                    try:
                        yield _hook(event, value_in(group, "matcher"), handler, source, owner, plugin_root)
                    except ValueError as error:
                        yield Unused("hook", name, source, str(error), warns=True)


def _hook(event: HookEvent, matcher: object, written: object, source: str, owner: Owner, root: str) -> Hook:
    if not isinstance(written, dict):
        raise ValueError('write it like {"type": "command", "command": "./check.sh"}')
    try:
        handler = _Handler.model_validate(
            {key.lower(): each for key, each in written.items() if each is not None}
        )
    except ValidationError as error:
        fault = error.errors()[0]
        raise ValueError(f"bad {fault['loc'][0] if fault['loc'] else 'entry'}: {fault['msg']}") from None
    if handler.condition and event not in TOOL_EVENTS:
        raise ValueError("`if` is only for the events of a tool")
    condition = None
    # If the filter can't be read, the hook runs for every call, which keeps a guard on.
    with suppress(ValueError):
        condition = translate_rule(handler.condition, Verdict.ALLOW, source) if handler.condition else None
    seconds = handler.timeout or _SHORTER_SECONDS.get(event, _DEFAULT_SECONDS)
    return Hook(
        event,
        _checked_matcher(matcher),
        handler.command.strip(),
        handler.args,
        min(seconds, _MAX_END_SECONDS if event is HookEvent.SESSION_END else _MAX_SECONDS),
        source,
        owner,
        condition,
        decides=handler.rewakes or not handler.is_async,
        plugin_root=root,
    )


def _checked_matcher(matcher: object) -> str:
    if not isinstance(matcher, str | None):
        raise ValueError('its matcher must be text, like "Edit|Write"')
    text = sendable(matcher or "").strip()
    if text == "*" or _NAMES.fullmatch(text):
        return text.strip("*")
    # The engine unrolls counted repeats as it compiles, which nothing can interrupt.
    if _REPEAT.search(text):
        raise ValueError("its matcher has a counted repeat, which no tool's name needs")
    try:
        regex.compile(text)
    except (regex.error, RecursionError) as error:
        raise ValueError(f"its matcher is not a valid regular expression: {error}") from None
    return text
