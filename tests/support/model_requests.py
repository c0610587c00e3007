"""A request to the model server, in one shape for both protocols."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

Json = dict[str, Any]


@dataclass(frozen=True)
class PastCall:
    id: str
    tool: str
    arguments: Any


@dataclass(frozen=True)
class Message:
    role: Literal["user", "assistant", "tool"]
    text: str
    calls: tuple[PastCall, ...] = ()
    thinking: str = ""
    call_id: str | None = None
    """The call that a tool message answers."""


@dataclass(frozen=True)
class Request:
    protocol: Literal["openai", "anthropic"]
    body: Json
    headers: Mapping[str, str]

    @property
    def model(self) -> str:
        return str(self.body["model"])

    @property
    def system(self) -> str:
        if self.protocol == "anthropic":
            return _text(self.body.get("system"))
        return "\n".join(_text(each["content"]) for each in self.body["messages"] if _is_system(each))

    @property
    def offered(self) -> dict[str, Json]:
        """The tools that the request describes, by name."""
        tools = (tool.get("function", tool) for tool in self.body.get("tools", []))
        return {tool["name"]: tool for tool in tools}

    @property
    def tools(self) -> list[str]:
        """Those that the model is told of, in full or by name."""
        if "load_tools" not in self.offered:
            return list(self.offered)
        named = self.offered["load_tools"]["description"].partition(": ")[2].removesuffix(".").split(", ")
        return [*(name for name in self.offered if name not in ("load_tools", "call_tool")), *named]

    @cached_property
    def messages(self) -> list[Message]:
        """The history without the system prompt. Each Anthropic user block is a message of its own."""
        read = _anthropic_messages if self.protocol == "anthropic" else _openai_messages
        return [message for each in self.body["messages"] for message in read(each)]

    @property
    def text(self) -> str:
        return "\n".join(message.text for message in self.messages if message.text)

    @property
    def results(self) -> list[str]:
        return [message.text for message in self.messages if message.role == "tool"]

    @cached_property
    def tokens(self) -> int:
        parts = [self.body.get(part, "") for part in ("system", "tools", "messages")]
        return len(json.dumps(parts, ensure_ascii=False).encode(errors="replace")) // 4


def blocks(content: str | list[Json] | None) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def _text(content: str | list[Json] | None) -> str:
    return "\n".join(block["text"] for block in blocks(content) if block["type"] == "text")


def _is_system(message: Json) -> bool:
    return message["role"] in ("system", "developer")


def _parsed(arguments: str) -> Any:
    try:
        return json.loads(arguments)
    except ValueError:
        return arguments


def _openai_messages(message: Json) -> Iterator[Message]:
    if _is_system(message):
        return
    calls = tuple(
        PastCall(call["id"], call["function"]["name"], _parsed(call["function"]["arguments"]))
        for call in message.get("tool_calls") or []
    )
    thinking = message.get("reasoning_content") or ""
    yield Message(
        message["role"], _text(message.get("content")), calls, thinking, message.get("tool_call_id")
    )


def _anthropic_messages(message: Json) -> Iterator[Message]:
    content = blocks(message["content"])
    if message["role"] == "assistant":
        calls = tuple(PastCall(b["id"], b["name"], b["input"]) for b in content if b["type"] == "tool_use")
        thinking = "".join(block["thinking"] for block in content if block["type"] == "thinking")
        yield Message("assistant", _text(content), calls, thinking)
        return
    for block in content:
        if block["type"] == "tool_result":
            yield Message("tool", _text(block.get("content")), call_id=block["tool_use_id"])
        else:
            yield Message("user", _text([block]))
