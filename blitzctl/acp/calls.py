"""A tool call as an editor shows it, from the model's reply to the result."""

import json
import os
from pathlib import Path
from typing import Any

from acp import schema

from blitz.text import one_line, sendable
from blitz.v1 import events_pb2 as ev
from blitz.v1.types_pb2 import Request
from blitz.words import CallStatus, RequestKind
from blitzctl.acp.blocks import text_content
from blitzctl.acp.diffs import Content, read_diff
from blitzctl.render.text import fenced
from blitzctl.slash.command import escaped

_TOOLS_BY_KIND: dict[schema.ToolKind, str] = {
    "read": "read_file list_files view_image view_document view_media lsp get_memory read_mcp_resource",
    "search": "glob grep search_workspace search_memories list_or_search_skills",
    "edit": "create_file replace_in_file delete_snippet apply_patch notebook_edit export_pdf export_docx",
    "delete": "delete_file",
    "execute": "run_shell_command manage_background_process run_skill_script",
    "fetch": "web_fetch web_search browser",
    "think": "todo",
    "switch_mode": "exit_plan_mode",
}
_KINDS = {tool: kind for kind, tools in _TOOLS_BY_KIND.items() for tool in tools.split()}
_SUBJECTS = ("command", "pattern", "path", "url", "query", "question", "agent_name")
_TITLE_WIDTH = 200


def kind_of(tool: str) -> schema.ToolKind:
    return _KINDS.get(tool, "other")


def title_of(tool: str, subject: str) -> str:
    return one_line(subject if tool == "run_shell_command" and subject else f"{tool} {subject}", _TITLE_WIDTH)


def requested(call: ev.ToolCall, root: Path) -> schema.ToolCallStart:
    arguments = _arguments(call)
    texts = {name: sendable(value) for name, value in arguments.items() if isinstance(value, str)}
    where = [os.path.normpath(root / texts["path"])] if "path" in texts else []
    return schema.ToolCallStart(
        tool_call_id=call.id,
        title=title_of(call.tool, next((texts[name] for name in _SUBJECTS if name in texts), "")),
        name=call.tool,
        kind=kind_of(call.tool),
        status="pending",
        locations=[schema.ToolCallLocation(path=path) for path in where],
        raw_input=arguments,
    )


def started(call: ev.ToolStarted) -> schema.ToolCallProgress:
    title = title_of(call.tool, call.summary)
    return schema.ToolCallProgress(tool_call_id=call.call, title=title, status="in_progress")


def finished(call: ev.ToolFinished, root: Path) -> schema.ToolCallProgress:
    content, locations = read_diff(call.diff, root)
    return schema.ToolCallProgress(
        tool_call_id=call.call,
        status="completed" if call.status == CallStatus.OK else "failed",
        content=content or [text_content(fenced(call.output or call.brief))],
        locations=locations or None,
    )


def label_of(request: Request, *, is_own: bool) -> str:
    is_question = request.kind == RequestKind.QUESTION
    what = one_line(request.summary, _TITLE_WIDTH) if is_question else title_of(request.tool, request.summary)
    return what if is_own else f"{request.agent} · {request.run}: {what}"


def for_dialog(request: Request, call_id: str, root: Path, *, is_own: bool) -> schema.ToolCallUpdate:
    """The request as a tool call for a permission dialog, with its diff or command and its reason."""
    text = request.detail or request.summary
    # Markdown can hide words from whoever approves them, so everything but a plan is fenced.
    content: list[Content] = [text_content(text if request.tool == "exit_plan_mode" else fenced(text))]
    locations = None
    if request.detail_format == "diff":
        content, locations = read_diff(request.detail, root)
    elif request.detail_format == "command":
        content = [text_content(fenced(request.detail, "sh"))]
    if request.reason:
        content.append(text_content(escaped(f"It asks because {request.reason}.")))
    return schema.ToolCallUpdate(
        tool_call_id=call_id,
        title=label_of(request, is_own=is_own),
        kind=kind_of(request.tool),
        status="pending",
        content=content,
        locations=locations,
    )


def _arguments(call: ev.ToolCall) -> dict[str, Any]:
    try:
        # Python reads NaN and lone surrogates, which an editor's parser would choke on.
        text = json.dumps(json.loads(call.arguments), ensure_ascii=False, allow_nan=False)
        found = json.loads(sendable(text))
    except (ValueError, RecursionError):
        return {}
    return found if isinstance(found, dict) else {}
