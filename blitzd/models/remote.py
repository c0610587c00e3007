"""A model behind an HTTP endpoint, whichever route reaches it."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field, replace

from blitz.text import sendable
from blitz.v1.events_pb2 import Delta
from blitzd.core.clock import Clock
from blitzd.core.media import NOUNS
from blitzd.core.model import Failure, ModelError, ModelInfo, Prompt, Reply
from blitzd.models.assembly import Assembly
from blitzd.models.credentials import Credential
from blitzd.models.endpoints import Endpoint
from blitzd.models.failures import explain
from blitzd.models.route import Route, RouteError
from blitzd.models.senses import Senses
from blitzd.models.silence import Silence
from blitzd.models.stale_thinking import StaleThinking


@dataclass(frozen=True)
class RemoteModel:
    info: ModelInfo
    endpoint: Endpoint
    credential: Credential
    route: Route
    slots: AbstractAsyncContextManager[object]
    """Held for the length of a call, to bound the calls that the endpoint gets at once."""
    clock: Clock
    senses: Senses
    stale: StaleThinking = field(default_factory=StaleThinking)

    async def complete(self, prompt: Prompt, on_delta: Callable[[Delta], None]) -> Reply:
        warnings: list[str] = []
        while True:
            sent = self.senses.fit(self.stale.left_out_of(prompt))
            try:
                return replace(await self._call(sent, on_delta), warnings=tuple(warnings))
            except RouteError as error:
                if self.stale.learn(error, prompt):
                    continue
                if not (kind := self.senses.learn(error, sent)):
                    raise explain(error, self.info.name, self.endpoint, self.credential) from None
                instead = "with their text" if kind == "pdf" else "without"
                warnings.append(f"{self.info.name} refused {NOUNS[kind]}, so it goes on {instead}.")

    async def _call(self, prompt: Prompt, on_delta: Callable[[Delta], None]) -> Reply:
        assembly = Assembly()
        async with (
            self.slots,
            self.route.stream(prompt) as pieces,
            Silence(self.endpoint).timed(self.clock) as heard,
        ):
            async for piece in pieces:
                heard()
                assembly.add(piece)
                if piece.text or piece.reasoning:
                    on_delta(Delta(text=sendable(piece.text), reasoning=sendable(piece.reasoning)))
        if reply := assembly.reply():
            return reply
        raise ModelError(Failure.CUT, f"the reply from {self.endpoint.label} ended before it was complete.")
