"""The route on which the daemon makes a model's calls itself, and which models take it."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing, asynccontextmanager
from importlib import import_module
from typing import TYPE_CHECKING

from blitzd.core.model import AssistantMessage, ChatMessage, Prompt
from blitzd.models.direct_route.anthropic_messages import messages_wire
from blitzd.models.direct_route.openai_chat import chat_wire
from blitzd.models.direct_route.wire import Reader, SseParser, Wire, Writer
from blitzd.models.route import KEEP_ALIVE, ErrorKind, Piece, RouteError
from blitzd.models.target import Target

if TYPE_CHECKING:
    from blitzd.models.direct_route.client import Client

_BASE_URLS = {
    "anthropic": "https://api.anthropic.com",
    "openai": "https://api.openai.com/v1",
    "groq": "https://api.groq.com/openai/v1",
    "openrouter": "https://openrouter.ai/api/v1",
    "xai": "https://api.x.ai/v1",
    # Self-hosted: the user must give the URL.
    "hosted_vllm": "",
    "lm_studio": "",
}

# Larger messages take milliseconds to encode, so that is done in a thread.
_MAX_INLINE_SIZE = 2**17
_MESSAGE_OVERHEAD = 1000


def direct_wire(target: Target) -> Wire | None:
    """The URL, headers and protocol for calling the model directly. None if it must go through litellm."""
    endpoint = target.endpoint
    if endpoint.settings.route == "litellm" or endpoint.dialect not in _BASE_URLS:
        return None
    base_url = endpoint.base_url or _BASE_URLS[endpoint.dialect]
    if endpoint.dialect == "anthropic":
        return messages_wire(target, base_url)
    if endpoint.custom or not (target.may_need_responses or _needs_translating(target)):
        return chat_wire(target, base_url)
    return None


def _needs_translating(target: Target) -> bool:
    """OpenAI-compatible providers differ, model by model, in how thinking and cache marks are set."""
    thinking_is_set = target.settings.effort is not None or target.settings.thinking_budget is not None
    return target.endpoint.dialect != "openai" and (thinking_is_set or target.speaks_anthropic)


class LazyClient:
    """The HTTP client, which is loaded by the first call that needs it."""

    def __init__(self) -> None:
        self._client: Client | None = None
        self._loading = asyncio.Lock()

    async def get(self) -> "Client":
        async with self._loading:
            if self._client is None:
                # Importing aiohttp would hold up the loop for a fifth of a second.
                module = await asyncio.to_thread(import_module, "blitzd.models.direct_route.client")
                self._client = module.Client()
            return self._client

    async def close(self) -> None:
        if self._client:
            await self._client.close()


class DirectRoute:
    sees_keep_alives = True

    def __init__(self, http: LazyClient, target: Target, wire: Wire) -> None:
        self._http = http
        self._target = target
        self._wire = wire
        self._writer: Writer | None = None

    @asynccontextmanager
    async def stream(self, prompt: Prompt) -> AsyncIterator[AsyncIterator[Piece]]:
        client = await self._http.get()
        async with aclosing(self._pieces(client, await self._body(prompt))) as pieces:
            yield pieces

    async def _body(self, prompt: Prompt) -> bytes:
        # A review or a summary is one message, and must not evict the conversation's cached writer.
        is_conversation = len(prompt.messages) > 1
        writer, unwritten = None, None
        if is_conversation and self._writer:
            # Taken out while in use, so that a concurrent call can't find it half written.
            writer, self._writer = self._writer, None
            unwritten = writer.unwritten(prompt)
        if writer is None or unwritten is None:
            writer, unwritten = self._wire.writer(self._target), prompt.messages
        heavy = sum(map(_estimated_size, unwritten)) > _MAX_INLINE_SIZE
        body = await asyncio.to_thread(writer.write, prompt) if heavy else writer.write(prompt)
        if is_conversation:
            self._writer = writer
        return body

    async def _pieces(self, client: "Client", body: bytes) -> AsyncGenerator[Piece]:
        events, reader = SseParser(), self._wire.reader()
        async with client.post(self._wire, body, self._target.endpoint.environment) as read:
            while True:
                data = await read()
                for piece in _read(data, events, reader):
                    yield piece
                if not data or events.done or reader.done:
                    break
        yield reader.last_piece()


def _read(data: bytes, events: SseParser, reader: Reader) -> Iterator[Piece]:
    """Parse `data` into one piece. Output that came before an error is yielded first."""
    failure = None
    try:
        try:
            for event in events.feed(data):
                reader.take(event)
        except RouteError as error:
            failure = error
        piece = reader.piece()
    except (LookupError, TypeError, AttributeError, ValueError, OverflowError) as error:
        raise RouteError(
            ErrorKind.BROKEN, "an event does not have the shape that its protocol gives"
        ) from error
    yield piece or KEEP_ALIVE
    if failure:
        raise failure


def _estimated_size(message: ChatMessage) -> int:
    if isinstance(message, AssistantMessage):
        more = len(message.reasoning) + sum(len(call.arguments) for call in message.calls)
    else:
        more = sum(len(each.data) for each in message.media)
    return _MESSAGE_OVERHEAD + len(message.text) + more
