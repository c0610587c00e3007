"""What the model server can be told to answer."""

import asyncio
import json
from dataclasses import dataclass, replace
from typing import Literal, Self


@dataclass(frozen=True)
class Call:
    tool: str
    arguments: str
    id: str | None = None
    extra_content: dict | None = None


@dataclass(frozen=True)
class Reply:
    """One answer of the server. `finish` is in OpenAI's words, whatever the protocol."""

    text: str = ""
    thinking: str = ""
    calls: tuple[Call, ...] = ()
    chunks: int = 1
    finish: str | None = None
    usage: tuple[int, int] | None = None
    cached_tokens: int = 0
    audio_tokens: int = 0
    more_usage: dict | None = None
    native_finish: str | None = None
    stop_details: dict | None = None
    keep_alives: int = 0
    """How many come, at the usual pace, after the text and before the end."""
    same_index: bool = False
    ending: Literal["whole", "cut", "hang", "error"] = "whole"
    status: int = 200
    message: str = ""
    retry_after: float | str | None = None
    gate: asyncio.Event | None = None
    end_gate: asyncio.Event | None = None

    def with_id(self, call_id: str) -> Self:
        """Give every call this id."""
        return replace(self, calls=tuple(replace(each, id=call_id) for each in self.calls))

    def with_text(self, text: str) -> Self:
        return replace(self, text=text)

    def with_thinking(self, thinking: str) -> Self:
        return replace(self, thinking=thinking)

    def with_usage(self, input_tokens: int, output_tokens: int, cached_tokens: int = 0) -> Self:
        return replace(self, usage=(input_tokens, output_tokens), cached_tokens=cached_tokens)

    def with_finish(self, finish: str) -> Self:
        return replace(self, finish=finish)

    @property
    def finish_reason(self) -> str:
        return self.finish or ("tool_calls" if self.calls else "stop")

    @property
    def pieces(self) -> list[str]:
        """The text, in at most `chunks` parts."""
        size = len(self.text)
        parts = (
            self.text[size * n // self.chunks : size * (n + 1) // self.chunks] for n in range(self.chunks)
        )
        return [part for part in parts if part]


def say(
    text: str,
    *,
    chunks: int = 1,
    thinking: str = "",
    finish: str | None = None,
    usage: tuple[int, int] | None = None,
) -> Reply:
    return Reply(text, thinking, chunks=chunks, finish=finish, usage=usage)


def call(tool: str, /, **arguments: object) -> Reply:
    return raw_call(tool, json.dumps(arguments))


def delegate(prompt: str, agent: str = "qa", **more: object) -> Reply:
    return call("invoke_agent", agent_name=agent, prompt=prompt, **more)


def raw_call(tool: str, arguments_text: str, *, id: str | None = None) -> Reply:
    return Reply(calls=(Call(tool, arguments_text, id),))


def calls(*replies: Reply, same_index: bool = False) -> Reply:
    """Several calls in one reply. `same_index` streams them all at index 0, as some servers do."""
    return Reply(calls=tuple(each for reply in replies for each in reply.calls), same_index=same_index)


def hang(text: str = "") -> Reply:
    """Stream `text`, then only keep-alives until the client leaves."""
    return Reply(text, ending="hang")


def cut(text: str = "") -> Reply:
    """Stream `text`, then end cleanly with no finish reason."""
    return Reply(text, ending="cut")


def break_off(text: str = "", message: str = "Overloaded", *, after: asyncio.Event | None = None) -> Reply:
    """Stream `text`, then an error inside the stream, which waits for `after` to be set."""
    return Reply(text, ending="error", message=message, end_gate=after)


def error(
    status: int, retry_after: float | str | None = None, message: str = "Something went wrong."
) -> Reply:
    return Reply(status=status, retry_after=retry_after, message=message)


def held(reply: Reply, event: asyncio.Event) -> Reply:
    """Send nothing until `event` is set."""
    return replace(reply, gate=event)
