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
from blitzd.models.call_syntax import Passage, WrittenCall, find_calls, outside, without_markup
from blitzd.tools.arguments import tool_name

_SAYS_SO = re.compile(
    r"\b(for (example|instance)|an example|examples?:|e\.g\.|illustrat|quoting|quoted"
    r"|(not|n't|never) (be )?(run|running|execut))",
    re.IGNORECASE,
)
# These count only in the sentence that leads up to a call.
_INTRODUCES = re.compile(
    r"\b(such as|like (this|so)|looks? like|would|could|might|you can)\b"
    r"|\b(example|sample|format|syntax|contains?|contents?|says|reads|holds|shows|has|written)\b.{0,80}:\W*$",
    re.IGNORECASE,
)
_INTENT = re.compile(
    r"\bI('ll| will(?! not)|( am|'m) going to| need to)|\blet('s| me(?! know))", re.IGNORECASE
)
_ASKS_FOR_WORDS = re.compile(
    r"\b(explain|example|show|describe|quote|looks? like|how|what|(don't|do not|without) (run|call|mak|execut))",
    re.IGNORECASE,
)
_ABOUT_CALLS = re.compile(
    r"\b(an?|tool|function)[ _-]calls?\b|\b(call|use) (an?|the|your) (\S+ )?tools?\b|\b(would|to) (you )?call\b"
    r"|\b(read|create|delete|replace_in)_file\b|\brun_shell_command\b",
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
    prose = without_markup(outside(reply.text, passages))
    is_echo = _repeats_what_it_read(reply.text, passages, transcript)
    lead = re.split(r"(?<=[.!?])\s+", without_markup(reply.text[: passages[0].start])[-_COMPARED_CHARS:])[-1]
    says_so = bool(_SAYS_SO.search(prose))
    is_explained = says_so or bool(_INTRODUCES.search(lead))
    request = transcript.request.text
    is_wanted_as_text = bool(_ASKS_FOR_WORDS.search(request) and _ABOUT_CALLS.search(request))
    is_last = not without_markup(reply.text[passages[-1].end :])
    was_asked_again = transcript.fruitless_replies > 0

    is_quoted = (
        is_echo or is_wanted_as_text or (is_explained and not is_last) or (says_so and was_asked_again)
    )
    if prose and is_quoted and not _INTENT.search(prose):
        return reply
    if not all(passage.calls for passage in passages):
        return _malformed(reply, "it could not be read")
    is_markup = all(passage.is_markup for passage in passages)
    # A model that has made real calls seldom writes one as plain JSON, except to show it.
    is_doubtful = not is_markup and (not is_last or (_has_made_calls(transcript) and not was_asked_again))
    if is_echo or is_explained or is_wanted_as_text or is_doubtful:
        return _malformed(reply, "it was written as text")
    calls = [_as_tool_call(call, specs) for passage in passages for call in passage.calls]
    return replace(reply, text=prose, calls=calls, finish=Finish.TOOL_CALLS)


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
    messages = (entry.message for entry in transcript.context.entries)
    for read in (_letters(each.text) for each in messages if not isinstance(each, AssistantMessage)):
        if any(copy in read for copy in copies):
            return True
        if any(values and tool in read and values[:_COMPARED_CHARS] in read for tool, values in wanted):
            return True
    return False


def _letters(text: str) -> str:
    """Without line numbers, layout and punctuation."""
    return _NOT_A_LETTER.sub("", text)


def _as_tool_call(call: WrittenCall, specs: Mapping[str, ToolSpec]) -> ToolCall:
    name, arguments = tool_name(call.tool, specs), dict(call.arguments)
    if call.is_untyped and name in specs:
        for key, about in json.loads(specs[name].parameters).get("properties", {}).items():
            if key in arguments and isinstance(about, dict) and about.get("type", "string") != "string":
                with suppress(ValueError, RecursionError):
                    arguments[key] = json.loads(arguments[key])
    return ToolCall(tool=sendable(call.tool), arguments=sendable(json.dumps(arguments, ensure_ascii=False)))
