"""Tools for a model that can't call them by itself: each reply is one JSON object, held to a schema."""

import json
from collections.abc import Sequence
from dataclasses import replace

from blitz.text import one_line, sendable
from blitz.v1.events_pb2 import ToolCall, ToolSpec
from blitzd.core.model import (
    APPEND,
    AssistantMessage,
    ChatMessage,
    Finish,
    Prompt,
    Reply,
    ToolMessage,
    UserMessage,
)
from blitzd.models.constrained.progress import WRITE_FUNCTION, Progress, request_in
from blitzd.models.constrained.schema import arguments_of, step_schema

_MAX_RESTATED_CHARS = 400

_HOW = """\
# How to reply

Each reply is one JSON object. To take a step:
{"thought": "what is wrong or missing, and the exact change", "done": false, "tool": "replace_in_file", \
"arguments": {"path": "src/app.c", "old_text": "free(p);", "new_text": "free(p);\\n    p = NULL;"}}
{"thought": "...", "done": false, "tool": "write_function", "arguments": {"path": "src/app.js", \
"content": "function half(n) {\\n    if (!n) {\\n        return 0;\\n    }\\n    return n / 2;\\n}"}}
You then get the tool's result. Only a tool changes a file: to describe a change does nothing.

Once the request is carried out:
{"thought": "why nothing is left", "done": true, "answer": "..."}

Tools:
"""
_APPEND = ToolSpec(
    name=APPEND,
    description="Add new lines at the end of a file.",
    parameters='{"type":"object","properties":{"path":{"type":"string"},"content":{"type":"string"}},'
    '"required":["path","content"]}',
)


def to_json_prompt(prompt: Prompt) -> Prompt:
    """The tools come first, since a server keeps what it has read only up to the first difference."""
    # A deferred tool needs no envelope here: the schema takes it once it has been named.
    tools = prompt.tools[:-1] if prompt.deferred else prompt.tools
    tools = [*tools, *(tool for tool in prompt.deferred if tool.name == WRITE_FUNCTION)]
    if any(tool.name == "create_file" for tool in tools):
        tools = [*tools, _APPEND]
    return replace(
        prompt,
        system="\n".join([_HOW, *map(_described, tools), "", prompt.system]),
        messages=_as_dialogue(prompt.messages),
        tools=[],
        reply_schema=json.dumps(step_schema(prompt, tools)),
    )


def from_json_reply(reply: Reply, prompt: Prompt) -> Reply:
    """A reply that is no such object is left as it is, since a server may ignore the schema."""
    try:
        step = json.loads(reply.text, strict=False)
        thought = sendable(str(step.get("thought") or ""))
        if "tool" not in step:
            answer = step["answer"] if isinstance(step["answer"], str) else _json(step["answer"])
            if Progress.of(prompt.messages).is_belied_by(answer):
                return _malformed(reply, "it reports a change, and no call has changed anything")
            return replace(reply, text=sendable(answer) or thought, finish=Finish.STOP)
        call = ToolCall(tool=sendable(str(step["tool"])), arguments=sendable(_json(step["arguments"])))
    except (ValueError, LookupError, AttributeError, RecursionError):
        if reply.finish is not Finish.LENGTH or reply.calls:
            return reply
        # The schema would not let the next reply go on from the middle of an object.
        return _malformed(reply, "it was cut off at max_tokens")
    return replace(reply, text=thought, calls=[call], finish=Finish.TOOL_CALLS)


def _malformed(reply: Reply, why: str) -> Reply:
    return replace(reply, text="", finish=Finish.MALFORMED, finish_detail=why)


def _described(tool: ToolSpec) -> str:
    return f"- {tool.name}({', '.join(arguments_of(tool, set()).get('properties', ()))}): {tool.description}"


def _as_dialogue(messages: Sequence[ChatMessage]) -> list[ChatMessage]:
    """Only the user's messages and replies, in turn, which any chat template takes."""
    dialogue: list[ChatMessage] = []
    progress = Progress()
    for message in messages:
        progress.add(message)
        if isinstance(message, AssistantMessage):
            dialogue.append(AssistantMessage(message.model, _as_steps(message)))
            continue
        text, media = message.text, tuple(message.media)
        request = one_line(progress.request, _MAX_RESTATED_CHARS)
        if isinstance(message, ToolMessage):
            text = (
                f"<tool_response>\n{text}\n</tool_response>\nThe request was: {request}\n{_advice(progress)}"
            )
        elif request_in(message) not in ("", text.strip()):
            text += f"\n\nThe request is: {request}"
        if dialogue and isinstance(last := dialogue[-1], UserMessage):
            text, media = f"{last.text}\n\n{text}", (*last.media, *media)
            dialogue.pop()
        dialogue.append(UserMessage(text, media))
    return dialogue


def _advice(progress: Progress) -> str:
    last = progress.steps[-1]
    if last.tool == "read_file" and not (last.result.failed or progress.has_edited):
        return f"You have now read {last.path}. Use what it says."
    if last.has_broken_syntax:
        return "Mend that syntax error now."
    if last.has_acted and (left := progress.unchanged):
        return (
            f"You have not changed {', '.join(left)}. Do so if the request calls for it. Else you are done."
        )
    return "If all of it is carried out, you are done. If not, take the next step."


def _as_steps(reply: AssistantMessage) -> str:
    if not reply.calls:
        return _json({"thought": "", "done": True, "answer": reply.text}) if reply.text else ""
    start = f'{{"thought": {_json(reply.text)}, "done": false, "tool": '
    return "\n".join(f'{start}{_json(c.tool)}, "arguments": {c.arguments or "{}"}}}' for c in reply.calls)


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
