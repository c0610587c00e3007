"""A model behind an HTTP endpoint, whichever route reaches it."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass

from blitz.durations import format_duration
from blitz.text import sendable
from blitz.v1.events_pb2 import Delta
from blitzd.core.model import Failure, ModelError, ModelInfo, Prompt, Reply
from blitzd.models.assembly import Assembly
from blitzd.models.credentials import Credential
from blitzd.models.endpoints import Endpoint
from blitzd.models.failures import explain
from blitzd.models.route import Piece, Route, RouteError


@dataclass(frozen=True)
class RemoteModel:
    info: ModelInfo
    endpoint: Endpoint
    credential: Credential
    route: Route
    slots: AbstractAsyncContextManager[object]
    """Held for the length of a call, to bound the calls that the endpoint gets at once."""

    async def complete(self, prompt: Prompt, on_delta: Callable[[Delta], None]) -> Reply:
        assembly = Assembly()
        try:
            async with self.slots, self.route.stream(prompt) as pieces:
                async for piece in self._in_time(pieces):
                    assembly.add(piece)
                    if piece.text or piece.reasoning:
                        on_delta(Delta(text=sendable(piece.text), reasoning=sendable(piece.reasoning)))
        except RouteError as error:
            raise explain(error, self.info.name, self.endpoint, self.credential) from None
        if reply := assembly.reply():
            return reply
        raise ModelError(Failure.CUT, f"the reply from {self.endpoint.label} ended before it was complete.")

    async def _in_time(self, pieces: AsyncIterator[Piece]) -> AsyncIterator[Piece]:
        setting, seconds = "first_token_timeout", self.endpoint.settings.first_token_timeout
        while True:
            try:
                async with asyncio.timeout(seconds):
                    piece = await anext(pieces)
            except StopAsyncIteration:
                return
            except TimeoutError:
                raise ModelError(
                    Failure.CUT,
                    f"{self.endpoint.label} sent nothing for {format_duration(seconds)}. "
                    f"If it is only slow, raise providers.{self.endpoint.provider}.{setting}.",
                ) from None
            yield piece
            setting, seconds = "stall_timeout", self.endpoint.settings.stall_timeout
