"""Deciding whether a call in a reply's text is made, asked for again, or only quoted.

One that is made passes the gate like any other. In doubt it is asked for again, which costs only a turn.
"""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from blitz.text import sendable
from blitz.v1.events_pb2 import ToolCall, ToolSpec
from blitzd.agent.answers import valid_answer
from blitzd.agent.transcript import Transcript
from blitzd.core.model import AssistantMessage, Finish, Reply
from blitzd.models.call_syntax import Form, Passage, WrittenCall, find_calls, outside, without_markup
from blitzd.tools.arguments import tool_name

IN_DOUBT = "a call was written as text"

_EXAMPLE = re.compile(
    r"\b(for (example|instance)|an example|examples?:|looks? like|illustrat|quoting|a quot)", re.IGNORECASE
)
_INTENT = re.compile(
    r"\bI(['\u2019]ll| will|( am|['\u2019]m) going to| need to)|\blet(['\u2019]s| me(?! know))", re.IGNORECASE
)
_HEDGE = re.compile(
    r"n['\u2019]t\b|\b(not|never|refus\w+|if|would|could|might|can|such as|like this)\b", re.IGNORECASE
)
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+")
_ASKS_FOR_WORDS = re.compile(
    r"\b(explain|example|show|describe|quote|looks? like|how|what|don't|do not)\b", re.IGNORECASE
)
_ABOUT_CALLS = re.compile(
    r"\b(an?|tool|function)[ _-]calls?\b|\b(call|use) (an?|the|your) (\S+ )?tools?\b"
    r"|\b(would|to) (you )?call\b|\b(read|create|delete|replace_in)_file\b|\brun_shell_command\b",
    re.IGNORECASE,
)
_NOT_A_LETTER = re.compile(r"[\W\d_]+")
_COMPARED_CHARS = 200


def with_written_calls(reply: Reply, transcript: Transcript, answer_schema: str) -> Reply:
    """The reply with its written calls as real ones, or marked as malformed, or as it is."""
    if reply.finish is not Finish.STOP or not transcript.system.tools:
        return reply
    specs = {spec.name: spec for spec in (*transcript.system.tools, *transcript.offered)}
    passages = find_calls(reply.text, lambda name: tool_name(name, specs) in specs)
    if not passages or (answer_schema and valid_answer(reply.text, answer_schema)[0]):
        return reply
    written = _Written(reply.text, passages, transcript)
    if written.is_quoted:
        return reply
    if not all(passage.calls for passage in passages):
        return _malformed(reply, "a call could not be read")
    if not written.is_meant:
        return _malformed(reply, IN_DOUBT)
    calls = [_as_tool_call(call, specs) for passage in passages for call in passage.calls]
    return replace(reply, text=written.prose, calls=calls, finish=Finish.TOOL_CALLS)


class _Written:
    """The evidence on a reply's written calls. It must be strong, both to run them and to let them be."""

    def __init__(self, text: str, passages: list[Passage], transcript: Transcript) -> None:
        self.prose = without_markup(outside(text, passages))
        before, request = without_markup(text[: passages[0].start]), transcript.request.text
        self._lead = _SENTENCE_END.split(before[-_COMPARED_CHARS:])[-1]
        self._is_last = self.prose == before
        self._is_indented = text[: passages[0].start].rpartition("\n")[2].startswith(("    ", "\t"))
        self._form = min(passage.form for passage in passages)
        self._is_echo = _repeats_what_it_read(text, passages, transcript)
        self._is_wanted_as_text = bool(_ASKS_FOR_WORDS.search(request) and _ABOUT_CALLS.search(request))
        self._was_asked_again = transcript.fruitless_replies > 0
        self._has_made_calls = _has_made_calls(transcript)

    @property
    def is_quoted(self) -> bool:
        if not self.prose or _INTENT.search(self.prose):
            return False
        if self._is_echo or (self._is_wanted_as_text and self._lead.endswith(":")):
            return True
        if self._was_asked_again:
            return bool(_EXAMPLE.search(self.prose))
        return bool(_EXAMPLE.search(self._lead)) and (self._is_wanted_as_text or not self._is_last)

    @property
    def is_meant(self) -> bool:
        if self._is_echo or not self._is_last or self._is_indented:
            return False
        if self._is_wanted_as_text and not (self._form is Form.MARKUP and self._lead.endswith(".")):
            return False
        # A model that has made real calls seldom writes one in any other form, except to show it.
        if self._form is not Form.MARKUP and self._has_made_calls and not self._was_asked_again:
            return False
        if not self.prose:
            return True
        if self._form is Form.CODE or _EXAMPLE.search(self.prose) or not self._lead.endswith((".", ":", "!")):
            return False
        if self._lead.endswith(":") and _HEDGE.search(self._lead):
            return False
        follows_a_statement = self._form is Form.MARKUP and (self._was_asked_again or self._lead[-1] != ":")
        return follows_a_statement or bool(_INTENT.search(self._lead))


def _malformed(reply: Reply, why: str) -> Reply:
    return replace(reply, finish=Finish.MALFORMED, finish_detail=why)


def _has_made_calls(transcript: Transcript) -> bool:
    messages = (entry.message for entry in transcript.context.entries)
    return any(
        call.provider_id for each in messages if isinstance(each, AssistantMessage) for call in each.calls
    )


def _repeats_what_it_read(text: str, passages: Sequence[Passage], transcript: Transcript) -> bool:
    """Whether a call's tool and values stand together in a file, a result or a message, however laid out."""
    calls = [call for passage in passages for call in passage.calls]
    wanted = [
        (_letters(call.tool), _letters(json.dumps(call.arguments, ensure_ascii=False))) for call in calls
    ]
    copies = [_letters(text[each.start : each.end])[:_COMPARED_CHARS] for each in passages]
    for entry in transcript.context.entries:
        read = "" if isinstance(entry.message, AssistantMessage) else _letters(entry.message.text)
        if any(copy in read for copy in copies):
            return True
        # A user who names a tool and its arguments wants the call made.
        if not entry.task_of and any(
            values and tool in read and values[:_COMPARED_CHARS] in read for tool, values in wanted
        ):
            return True
    return False


def _letters(text: str) -> str:
    """Without line numbers, layout and punctuation."""
    return _NOT_A_LETTER.sub("", text)


def _as_tool_call(call: WrittenCall, specs: Mapping[str, ToolSpec]) -> ToolCall:
    arguments = dict(call.arguments)
    if call.is_untyped and (spec := specs.get(tool_name(call.tool, specs))):
        for key, about in json.loads(spec.parameters).get("properties", {}).items():
            if key in arguments and isinstance(about, dict) and about.get("type", "string") != "string":
                with suppress(ValueError, RecursionError):
                    arguments[key] = json.loads(arguments[key])
    return ToolCall(tool=sendable(call.tool), arguments=sendable(json.dumps(arguments, ensure_ascii=False)))
