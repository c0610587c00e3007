"""Tool calls and the conversation as a hook expects them: with Claude Code's names and fields."""

import json
import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from blitz.text import sendable
from blitz.v1.events_pb2 import ToolCall
from blitzd.core.effects import Delegate, Effect, Execute, Read, Write
from blitzd.core.model import AssistantMessage, ChatMessage, ToolMessage
from blitzd.tools.base import Tool
from blitzd.tools.registry import parse_call

_FILE = {"path": "file_path"}
# Our tool -> Claude Code's, and the fields that it names otherwise.
_TOOLS: dict[str, tuple[str, dict[str, str]]] = {
    "run_shell_command": ("Bash", {"background": "run_in_background"}),
    "read_file": ("Read", _FILE),
    "view_image": ("Read", _FILE),
    "view_document": ("Read", _FILE),
    "view_media": ("Read", _FILE),
    "create_file": ("Write", _FILE),
    "replace_in_file": ("Edit", _FILE | {"old_text": "old_string", "new_text": "new_string"}),
    "write_function": ("Edit", _FILE | {"content": "new_string"}),
    "delete_snippet": ("Edit", _FILE | {"text": "old_string"}),
    "notebook_edit": (
        "NotebookEdit",
        {"path": "notebook_path", "source": "new_source", "action": "edit_mode"},
    ),
    "grep": ("Grep", {"ignore_case": "-i"}),
    "glob": ("Glob", {}),
    "list_files": ("LS", {}),
    "web_fetch": ("WebFetch", {}),
    "web_search": ("WebSearch", {}),
    "invoke_agent": ("Agent", {"agent_name": "subagent_type"}),
    "activate_skill": ("Skill", {"name": "skill"}),
    "ask_user_question": ("AskUserQuestion", {}),
    "todo": ("TodoWrite", {"items": "todos"}),
    "exit_plan_mode": ("ExitPlanMode", {}),
}
_NO_TEXT = {"old_string": "", "new_string": ""}
_FILE_HEADING = re.compile(r"^(?:--- .*\n\+\+\+ (.*)|\*\*\* \w+ File: (.*))$", re.MULTILINE)


@dataclass(frozen=True)
class CallView:
    name: str
    input: Mapping[str, Any]
    tool: str
    """Blitz's own name, which a matcher may give too."""

    @property
    def names(self) -> list[str]:
        return [self.name, self.tool, *(["Task"] if self.name == "Agent" else [])]

    @property
    def file(self) -> str:
        return str(self.input.get("file_path", ""))


def views_of(tool: Tool, effects: Sequence[Effect]) -> list[CallView]:
    """A tool that Claude Code lacks is seen by what it does, so that no guard misses it."""
    arguments = _arguments(tool)
    if tool.name not in _TOOLS:
        seen = [CallView(*view, tool.name) for effect in effects for view in _by_effect(tool, effect)]
        return seen or [CallView(tool.name, arguments, tool.name)]
    name, renamed = _TOOLS[tool.name]
    if "path" in renamed:
        arguments["path"] = next(str(each.path) for each in effects if isinstance(each, Read | Write))
    theirs = {renamed.get(key, key): value for key, value in arguments.items()}
    return [CallView(name, _NO_TEXT | theirs if name == "Edit" else theirs, tool.name)]


def with_input(tool: Tool, updated: Mapping[str, Any]) -> Tool:
    """The call with a hook's `updatedInput`. Raises ToolError if that does not fit the tool."""
    ours = {theirs: key for key, theirs in _TOOLS.get(tool.name, ("", {}))[1].items()}
    arguments = {ours.get(key, key): value for key, value in updated.items()}
    if not tool.takes_raw_arguments:
        known = {field.alias or key for key, field in type(tool).model_fields.items()}
        arguments = _arguments(tool) | {key: value for key, value in arguments.items() if key in known}
    return parse_call(ToolCall(tool=tool.name, arguments=json.dumps(arguments)), [type(tool)])


def _arguments(tool: Tool) -> dict[str, Any]:
    fields = tool.model_dump(mode="json", by_alias=True, exclude_unset=True, exclude_none=True)
    if not tool.takes_raw_arguments:
        return fields
    raw = fields["arguments"]
    return dict(json.loads(raw) if isinstance(raw, str) else raw)


def _by_effect(tool: Tool, effect: Effect) -> Iterator[tuple[str, dict[str, Any]]]:
    match effect:
        case Execute():
            yield "Bash", {"command": effect.command}
        case Delegate():
            yield "Agent", _arguments(tool) | {"subagent_type": effect.agent}
        case Write():
            path, lines = str(effect.path), list(_patch_lines(getattr(tool, "patch", ""), effect.path))
            old, new = ("\n".join(line[1:] for line in lines if line.startswith(sign)) for sign in "-+")
            if os.path.lexists(path):
                yield "Edit", {"file_path": path, "old_string": old, "new_string": new}
            else:
                yield "Write", {"file_path": path, "content": new}
            if tool.name == "delete_file":
                yield "Bash", {"command": f"rm {shlex.quote(path)}"}


def _patch_lines(patch: str, file: Path) -> Iterator[str]:
    """The lines of a patch that are about one file. If no heading names it, all of them."""
    first, *rest = _FILE_HEADING.split(patch)
    sections = [(" ".join(filter(None, rest[n : n + 2])), rest[n + 2]) for n in range(0, len(rest), 3)]
    own = [text for heading, text in sections if file.name in heading]
    for text in own or [first, *(text for _, text in sections)]:
        yield from text.splitlines()


def as_transcript(messages: Sequence[ChatMessage], session: str) -> bytes:
    """The model's context, as the lines of JSON that a hook finds at `transcript_path`."""
    lines = []
    for message in messages:
        role, content = "user", _content(message)
        if isinstance(message, AssistantMessage):
            role = "assistant"
        line = {"type": role, "sessionId": session, "message": {"role": role, "content": content}}
        lines.append(json.dumps(line, ensure_ascii=False, separators=(",", ":")))
    return sendable("".join(f"{line}\n" for line in lines)).encode()


def _content(message: ChatMessage) -> object:
    if isinstance(message, ToolMessage):
        return [{"type": "tool_result", "tool_use_id": message.call, "content": message.text}]
    if not isinstance(message, AssistantMessage):
        return message.text
    blocks: list[object] = [{"type": "text", "text": message.text}] if message.text else []
    for call in message.calls:
        (name, renamed), arguments = _TOOLS.get(call.tool, (call.tool, {})), {}
        with suppress(ValueError, RecursionError, AttributeError):
            arguments = {renamed.get(key, key): value for key, value in json.loads(call.arguments).items()}
        blocks.append({"type": "tool_use", "id": call.id, "name": name, "input": arguments})
    return blocks
