"""Short ways to talk to a model without the loop."""

from typing import Any

import pytest

from blitz.v1.events_pb2 import ToolCall, ToolSpec
from blitzd.core.model import (
    AssistantMessage,
    ChatMessage,
    Model,
    ModelError,
    Prompt,
    Reply,
    ToolMessage,
    UserMessage,
)
from blitzd.settings.schema import Settings

READ = ToolSpec(
    name="read_file",
    description="Read a file.",
    parameters='{"type": "object", "properties": {"path": {"type": "string"}}}',
)
GO = UserMessage("go")


def settings(**tables: Any) -> Settings:
    return Settings.model_validate({"auth": {"store": "file"}, **tables})


def prompt(*messages: ChatMessage, max_tokens: int = 4000, turn: int = 0) -> Prompt:
    return Prompt("Be brief.", messages or [GO], [READ], max_tokens, turn)


async def ask(model: Model, *messages: ChatMessage, max_tokens: int = 4000, turn: int = 0) -> Reply:
    return await model.complete(prompt(*messages, max_tokens=max_tokens, turn=turn), lambda _: None)


async def failure(model: Model, *messages: ChatMessage) -> ModelError:
    with pytest.raises(ModelError) as raised:
        await ask(model, *messages)
    return raised.value


async def step(model: Model, history: list[ChatMessage], result: str = "ok") -> Reply:
    """Ask, then add the reply and a result for each of its calls to `history`, as the loop would."""
    reply = await ask(model, *history)
    calls = [
        ToolCall(id=f"c-{len(history)}-{n}", tool=c.tool, arguments=c.arguments, provider_id=c.provider_id)
        for n, c in enumerate(reply.calls)
    ]
    history.append(
        AssistantMessage(model.info.name, reply.text, calls, reply.reasoning, reply.provider_state)
    )
    history += [ToolMessage(call.id, result) for call in calls] or [GO]
    return reply
