"""The messages that the model sees, and how many tokens they are."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import StrEnum

from blitz.v1.events_pb2 import ContextCompacted, ToolCall
from blitzd.core.media import media_size, without_media
from blitzd.core.model import AssistantMessage, ChatMessage, ToolMessage, UserMessage

# On the low side for prose and code, so that estimates err towards compacting early.
BYTES_PER_TOKEN = 3.5

_DROPPED = "[This output was dropped to save room. Make the call again if you need it.]"
_UNSHOWN = "[What it showed was dropped to save room.]"
_FRAMING_BYTES = 32


class Method(StrEnum):
    DROP_OUTPUTS = "drop_outputs"
    SUMMARIZE = "summarize"
    TRIM = "trim"


@dataclass
class Entry:
    seq: int
    """The event that brought it into the context."""
    message: ChatMessage
    task_of: str = ""
    """The run whose task this is, if the user wrote it. No compaction touches it during that run."""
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
    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.preamble_size = 0
        """The bytes of the system prompt and the tools."""
        self._entries_size = 0
        self._counted = (0, 0)
        """The provider's latest count of tokens, and the size of what it counted."""
        self._dropped_size = 0
        """Since that count."""

    @property
    def size(self) -> int:
        return self.preamble_size + self._entries_size

    @property
    def tokens(self) -> int:
        """An estimate."""
        return self.tokens_at(self.size)

    @property
    def most_tokens(self) -> int:
        """A bound: no token is shorter than a byte, and what was dropped may have been very few."""
        counted, counted_size = self._counted
        return counted + max(self.size + self._dropped_size - counted_size, 0)

    def tokens_at(self, size: int) -> int:
        counted, counted_size = self._counted
        return max(round(counted + (size - counted_size) / BYTES_PER_TOKEN), 0)

    def add(self, entry: Entry) -> None:
        self.entries.append(entry)
        self._entries_size += entry.size

    def count(self, tokens: int) -> None:
        self._counted = tokens, self.size
        self._dropped_size = 0

    def messages(self) -> list[ChatMessage]:
        """Messages of the user's that follow each other are joined, as some chat templates demand."""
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
            task = [entry for entry in old if entry.task_of == run]
            return [*task, Entry(how.through_seq, UserMessage(summary)), *recent]
    return [*(entry if entry.task_of == run else _trimmed(entry, how.max_chars) for entry in old), *recent]


def without_middle(text: str, max_chars: int) -> str:
    if len(text) <= max_chars:
        return text
    note = "\n[… trimmed to fit the context; ask for less at a time …]\n"
    half = max(max_chars - len(note), 2) // 2
    return text[:half] + note + text[-half:]


def _without_output(entry: Entry) -> Entry:
    if isinstance(entry.message, ToolMessage) and entry.size > 4 * len(_DROPPED) + _FRAMING_BYTES:
        return replace(entry, message=replace(entry.message, text=_DROPPED, media=()))
    return entry


def _trimmed(entry: Entry, max_chars: int) -> Entry:
    message = entry.message
    if isinstance(message, AssistantMessage):
        message = replace(message, calls=[_trimmed_call(call, max_chars) for call in message.calls])
    elif media_size(message.media) > max_chars:
        message = without_media(message, lambda _: _UNSHOWN)
    return replace(entry, message=replace(message, text=without_middle(message.text, max_chars)))


def _trimmed_call(call: ToolCall, max_chars: int) -> ToolCall:
    if len(call.arguments) <= max_chars:
        return call
    arguments = json.dumps({"trimmed": without_middle(call.arguments, max_chars // 2)}, ensure_ascii=False)
    return ToolCall(id=call.id, tool=call.tool, provider_id=call.provider_id, arguments=arguments)
