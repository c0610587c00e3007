"""Where a conversation stands, as a fold over its log: the model's context and the loop's next step."""

import json
from collections.abc import Iterable
from copy import deepcopy
from dataclasses import dataclass, field, replace
from enum import StrEnum

from blitz.v1 import events_pb2 as ev
from blitz.v1.events_pb2 import ContextCompacted, ToolCall
from blitz.words import CallStatus, HookOutcome, Sender
from blitzd.agent.repeats import Repeats
from blitzd.core.events import Body
from blitzd.core.model import (
    NOT_A_TURN,
    AssistantMessage,
    ChatMessage,
    Finish,
    ToolMessage,
    UserMessage,
    media_size,
    without_media,
)
from blitzd.library.skills import standing_key
from blitzd.library.templates import command_text
from blitzd.settings.hooks import HookEvent
from blitzd.tools.deferred import as_written, offered_tools
from blitzd.tools.skills import ActivateSkill

# On the low side for prose and code, so that estimates err towards compacting early.
BYTES_PER_TOKEN = 3.5

_DROPPED = "[This output was dropped to save room. Make the call again if you need it.]"
_MEDIA_DROPPED = "[What it showed was dropped to save room.]"
_FRAMING_BYTES = 32
# A trim, which is the last resort, leaves instructions this many times the room of any other text.
_STANDING_SHARE = 32

CONTEXT_TOPIC = "context"
COMPACTED_TOPIC = "compacted"


class Method(StrEnum):
    DROP_OUTPUTS = "drop_outputs"
    SUMMARIZE = "summarize"
    TRIM = "trim"


@dataclass
class Entry:
    seq: int
    """The seq of the event that brought the message into the context."""
    message: ChatMessage
    task_of: str = ""
    """If the user wrote the message, the id of its run. No compaction touches it during that run."""
    standing: str = ""
    """As in MessageQueued: it holds instructions or a skill, which compaction keeps."""
    is_command: bool = False
    """It is a /command's text, which is part of the task though the user did not write it."""
    size: int = field(init=False)

    def __post_init__(self) -> None:
        message = self.message
        texts = [message.text]
        if isinstance(message, AssistantMessage):
            texts += [message.provider_state, *(call.tool + call.arguments for call in message.calls)]
        self.size = sum(len(text.encode()) + _FRAMING_BYTES for text in texts if text)
        if not isinstance(message, AssistantMessage):
            self.size += media_size(message.media)


class Context:
    """The messages that the model sees, and how many tokens they take."""

    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.preamble_size = 0
        """The bytes of the system prompt and the tools."""
        self._entries_size = 0
        self._counted = (0, 0)
        """The provider's latest count of tokens, and the size of what it counted."""
        self._dropped_size = 0
        """The bytes of output dropped since that count."""

    @property
    def size(self) -> int:
        return self.preamble_size + self._entries_size

    @property
    def tokens(self) -> int:
        """An estimate, from the provider's latest count and the bytes added or removed since."""
        return self.tokens_at(self.size)

    @property
    def tokens_upper_bound(self) -> int:
        """An upper bound: each new byte may be a token, and what was dropped may have been few tokens."""
        counted, counted_size = self._counted
        return counted + max(self.size + self._dropped_size - counted_size, 0)

    def tokens_at(self, size: int) -> int:
        counted, counted_size = self._counted
        return max(round(counted + (size - counted_size) / BYTES_PER_TOKEN), 0)

    def add(self, entry: Entry) -> None:
        self.entries.append(entry)
        self._entries_size += entry.size

    def rewrite(self, result: ToolMessage) -> None:
        """Replace the result of that call, if it is here."""
        for at, entry in enumerate(self.entries):
            if isinstance(entry.message, ToolMessage) and entry.message.call == result.call:
                self.entries[at] = replace(entry, message=result)
                self._entries_size += self.entries[at].size - entry.size

    def count(self, tokens: int) -> None:
        self._counted = tokens, self.size
        self._dropped_size = 0

    def messages(self) -> list[ChatMessage]:
        """The messages to send. Consecutive user messages are joined, as some chat templates demand."""
        messages: list[ChatMessage] = []
        for entry in self.entries:
            message = entry.message
            if (
                isinstance(message, UserMessage)
                and messages
                and isinstance(last := messages[-1], UserMessage)
            ):
                message = UserMessage(f"{last.text}\n\n{message.text}", (*last.media, *message.media))
                messages.pop()
            messages.append(message)
        return messages

    def compact(self, how: ContextCompacted, run: str) -> None:
        self.entries = compacted(self.entries, how, run)
        before, self._entries_size = self._entries_size, size_of(self.entries)
        if how.method == Method.DROP_OUTPUTS and self._counted[0]:
            self._dropped_size += before - self._entries_size
        else:
            # Too little is left of what the provider counted.
            self._counted, self._dropped_size = (0, 0), 0


def preamble_size(system: ev.SystemChanged) -> int:
    return len(system.prompt.encode()) + sum(tool.ByteSize() for tool in offered_tools(system.tools))


def size_of(entries: Iterable[Entry]) -> int:
    return sum(entry.size for entry in entries)


def compacted(entries: list[Entry], how: ContextCompacted, run: str) -> list[Entry]:
    old = [entry for entry in entries if entry.seq <= how.through_seq]
    recent = entries[len(old) :]
    match how.method:
        case Method.DROP_OUTPUTS:
            return [*map(_without_output, old), *recent]
        case Method.SUMMARIZE:
            summary = f"<blitz>A summary stands in for the earlier conversation:\n\n{how.summary}</blitz>"
            latest = {entry.standing.partition("\n")[0]: entry for entry in entries if entry.standing}
            standing = set(map(id, latest.values()))
            kept = [_as_message(entry) for entry in old if entry.task_of == run or id(entry) in standing]
            return [*kept, Entry(how.through_seq, UserMessage(summary)), *recent]
    return [*(entry if entry.task_of == run else _trimmed(entry, how.max_chars) for entry in old), *recent]


def without_middle(text: str, max_chars: int) -> str:
    if len(text) <= max_chars:
        return text
    note = "\n[… trimmed to fit the context; ask for less at a time …]\n"
    half = max(max_chars - len(note), 2) // 2
    return text[:half] + note + text[-half:]


def _as_message(entry: Entry) -> Entry:
    """A loaded skill, parted from the call that loaded it."""
    if isinstance(entry.message, ToolMessage):
        return replace(entry, message=UserMessage(f"<blitz>You loaded this:\n\n{entry.message.text}</blitz>"))
    return entry


def _without_output(entry: Entry) -> Entry:
    is_long = entry.size > 4 * len(_DROPPED) + _FRAMING_BYTES
    if isinstance(entry.message, ToolMessage) and is_long and not entry.standing:
        return replace(entry, message=replace(entry.message, text=_DROPPED, media=()))
    return entry


def _trimmed(entry: Entry, max_chars: int) -> Entry:
    message, max_chars = entry.message, max_chars * (_STANDING_SHARE if entry.standing else 1)
    if isinstance(message, AssistantMessage):
        message = replace(message, calls=[_trimmed_call(call, max_chars) for call in message.calls])
    elif media_size(message.media) > max_chars:
        message = without_media(message, lambda _: _MEDIA_DROPPED)
    return replace(entry, message=replace(message, text=without_middle(message.text, max_chars)))


def _trimmed_call(call: ToolCall, max_chars: int) -> ToolCall:
    if len(call.arguments) <= max_chars:
        return call
    arguments = json.dumps({"trimmed": without_middle(call.arguments, max_chars // 2)}, ensure_ascii=False)
    return ToolCall(id=call.id, tool=call.tool, provider_id=call.provider_id, arguments=arguments)


class Transcript:
    def __init__(self) -> None:
        self.context = Context()
        self.system = ev.SystemChanged()
        self.offered: list[ev.ToolSpec] = []
        """The tools that a request describes in full."""
        self.deferred: list[ev.ToolSpec] = []
        self.repeats = Repeats()
        self.undelivered: dict[int, ev.MessageQueued] = {}
        self.prepared: set[int] = set()
        """The undelivered messages that have a PromptPrepared."""
        self.touched: list[str] = []
        """The files that this run has named or been given."""
        self.held_answers: set[int] = set()
        """The replies since the user's last message at which a Stop hook kept the agent going."""
        self.unanswered: dict[str, ev.ToolCall] = {}
        self.started: dict[str, ev.ToolStarted] = {}
        self.last_reply: ev.ModelReplied | None = None
        """The model's reply, for as long as nothing has followed it."""
        self.replies = 0
        self.fruitless_replies = 0
        """Replies in a row that held neither a call nor a whole answer."""
        self.failed_checks = 0
        self.check: ev.CommandFinished | None = None
        """The result of the check command for the current answer."""
        self.hooks: ev.CommandFinished | None = None
        """The result of the project's hooks for the current answer."""
        self.request = ev.MessageQueued()
        """The last user message that was delivered."""
        self.said = ""
        """The last thing that the model said in this run."""
        self.relayed = False
        """This run has passed on a task's answer as its own."""
        self.warned_of_size = False
        self._results: dict[str, Entry | None] = {}
        self._cut_off = False

    @property
    def is_answered(self) -> bool:
        reply = self.last_reply
        return reply is not None and _is_answer(reply) and not self.undelivered

    def apply(self, body: Body | None, event: ev.Event) -> None:
        self.repeats.apply(body, event)
        self._converse(body, event)
        self.touched += _files_of(body)
        match body:
            case ev.RunCreated():
                self.said, self._cut_off, self.touched = "", False, []
            case ev.PromptPrepared():
                self.prepared.add(body.message)
                self.undelivered[body.message] = _as_prepared(self.undelivered[body.message], body)
            case ev.HookFinished():
                self._note_hook(body)
            case ev.RunConfigured():
                self.fruitless_replies, self.failed_checks = 0, 0
                self.check = self.hooks = None
                self.relayed = False
            case ev.CommandFinished(purpose="check"):
                self.check = body
                self.failed_checks += not body.passed
            case ev.CommandFinished(purpose="hook"):
                self.hooks = body
                self.failed_checks += not body.passed
            case ev.Notice() if body.topic == CONTEXT_TOPIC:
                self.warned_of_size = True
            case ev.ContextCompacted():
                self.context.compact(body, event.run)
                self.warned_of_size = False

    def _converse(self, body: Body | None, event: ev.Event) -> None:
        match body:
            case ev.SystemChanged():
                self.system, self.offered = body, offered_tools(body.tools)
                names = {tool.name for tool in self.offered}
                self.deferred = [tool for tool in body.tools if tool.name not in names]
                self.context.preamble_size = preamble_size(body)
            case ev.MessageQueued():
                self.undelivered[event.seq] = body
            case ev.MessagesDelivered():
                self.prepared.difference_update(body.messages)
                for seq in body.messages:
                    self._deliver(self.undelivered.pop(seq), event)
            case ev.MessagesWithdrawn():
                for seq in body.messages:
                    del self.undelivered[seq]
            case ev.ModelReplied():
                self._add_reply(body, event.seq)
            case ev.ToolStarted():
                self.started[body.call] = body
            case ev.ToolFinished():
                self._add_result(body, event.seq)

    def _deliver(self, message: ev.MessageQueued, event: ev.Event) -> None:
        self.last_reply = self.check = self.hooks = None
        if message.sender == Sender.USER:
            self.request, self._cut_off = message, False
            self.held_answers.clear()
            self.context.add(Entry(event.seq, UserMessage(message.text), task_of=event.run))
            if expansion := command_text(message.invocation.parts):
                self.context.add(Entry(event.seq, UserMessage(expansion), event.run, message.standing, True))
        else:
            tag = "task_report" if message.sender == Sender.TASK else "blitz"
            self.context.add(
                Entry(event.seq, UserMessage(f"<{tag}>{message.text}</{tag}>"), standing=message.standing)
            )
        for attached in message.attachments:
            text = f'<attachment path="{attached.path}">\n{attached.text}\n</attachment>'
            self.context.add(Entry(event.seq, UserMessage(text, tuple(attached.media))))

    def _add_reply(self, reply: ev.ModelReplied, seq: int) -> None:
        calls, written = reply.calls, [as_written(call) for call in reply.calls]
        message = AssistantMessage(reply.model, reply.text, written, reply.reasoning, reply.provider_state)
        if reply.input_tokens:
            self.context.count(reply.input_tokens)
        self.context.add(Entry(seq, message))
        self.last_reply = reply
        self.relayed |= reply.finish == Finish.RELAYED
        self.replies += reply.finish not in NOT_A_TURN
        self.fruitless_replies = 0 if calls or _is_answer(reply) else self.fruitless_replies + 1
        if reply.text.strip():
            self.said = self.said + reply.text if self._cut_off else reply.text
            self._cut_off = reply.finish == Finish.LENGTH
        self._cut_off &= not calls
        self.unanswered = {call.id: call for call in calls}
        self._results = dict.fromkeys(self.unanswered)

    def _add_result(self, result: ev.ToolFinished, seq: int) -> None:
        del self.unanswered[result.call]
        self.started.pop(result.call, None)
        has_failed = result.status != CallStatus.OK
        is_skill = result.tool == ActivateSkill.name and not has_failed
        self._results[result.call] = Entry(
            seq,
            ToolMessage(result.call, result.output, has_failed, tuple(result.media)),
            standing=standing_key(result.summary) if is_skill else "",
        )
        # Results enter together and in the order of their calls, whichever ended first.
        if not self.unanswered:
            self.last_reply = None
            for entry in filter(None, self._results.values()):
                entry.seq = seq
                self.context.add(entry)

    def _note_hook(self, hook: ev.HookFinished) -> None:
        if hook.event in (HookEvent.STOP, HookEvent.SUBAGENT_STOP) and hook.outcome == HookOutcome.BLOCKED:
            self.held_answers.add(self.replies)
        if hook.HasField("call_output") and (entry := self._results.get(hook.call)):
            result = ToolMessage(hook.call, hook.call_output, False)
            self._results[hook.call] = replace(entry, message=result)
            self.context.rewrite(result)


def _files_of(body: Body | None) -> Iterable[str]:
    if isinstance(body, ev.MessageQueued | ev.PromptPrepared):
        return [each.path for each in body.attachments]
    return body.paths if isinstance(body, ev.ToolStarted) else ()


def _as_prepared(message: ev.MessageQueued, prepared: ev.PromptPrepared) -> ev.MessageQueued:
    message = deepcopy(message)
    message.attachments.extend(prepared.attachments)
    if prepared.text:
        del message.invocation.parts[:]
        message.invocation.parts.add(text=prepared.text)
    return message


def _is_answer(reply: ev.ModelReplied) -> bool:
    whole = reply.finish not in (Finish.LENGTH, Finish.REFUSAL, Finish.MALFORMED, Finish.INTERRUPTED)
    return whole and not reply.calls and bool(reply.text.strip())
