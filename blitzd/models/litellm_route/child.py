"""The child processes that run litellm, and the calls in flight on each."""

import asyncio
import itertools
import logging
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from blitzd.core.model import Failure, ModelError
from blitzd.models.failures import secrets_in
from blitzd.models.litellm_route.frames import read_frames, write_frame
from blitzd.models.litellm_route.process import worker_process
from blitzd.models.route import Json

log = logging.getLogger(__name__)

_IDLE_SECONDS = 600
_START_SECONDS = 180
_CANCEL_SECONDS = 10


@dataclass
class _Call:
    frames: asyncio.Queue[Json | None] = field(default_factory=asyncio.Queue)
    """None says that the child is gone."""
    ended: asyncio.Event = field(default_factory=asyncio.Event)


class Child:
    """One litellm process. It starts at once, and ends when it has had no call for `idle_seconds`."""

    def __init__(self, environment: Mapping[str, str], idle_seconds: float) -> None:
        self._secrets = set(secrets_in(environment))
        self._idle_seconds = idle_seconds
        self._call_ids = itertools.count()
        self._calls: dict[int, _Call] = {}
        self._writer: asyncio.StreamWriter | None = None
        self._ready_or_gone = asyncio.Event()
        self._idle: asyncio.TimerHandle | None = None
        self.alive = True
        self.task = asyncio.create_task(self._run(environment))
        self.task.add_done_callback(self._on_exit)
        self._reset_idle_timer()

    def end(self) -> None:
        if self.alive:
            self.alive = False
            self.task.cancel()

    @asynccontextmanager
    async def call(self, arguments: Json) -> AsyncIterator[AsyncIterator[Json]]:
        """The frames of one call, up to its end."""
        call_id, call = next(self._call_ids), _Call()
        self._calls[call_id] = call
        self._secrets.add(arguments.get("api_key", ""))
        self._reset_idle_timer()
        try:
            await self._ready_or_gone.wait()
            if self._writer is None:
                raise ModelError(
                    Failure.TEMPORARY, "the model process did not start. See `blitz daemon logs`."
                )
            write_frame(self._writer, {"id": call_id, "call": arguments})
            try:
                yield _frames(call)
            finally:
                await self._cancel(call_id, call)
        finally:
            del self._calls[call_id]
            self._reset_idle_timer()

    async def _cancel(self, call_id: int, call: _Call) -> None:
        if call.ended.is_set() or self._writer is None:
            return
        write_frame(self._writer, {"id": call_id, "cancel": True})
        try:
            await asyncio.wait_for(call.ended.wait(), _CANCEL_SECONDS)
        except TimeoutError:
            log.warning("The model process did not close a stream when asked, so it is ended.")
            self.end()
            await call.ended.wait()

    def _reset_idle_timer(self) -> None:
        if self._idle:
            self._idle.cancel()
        if self.alive and not self._calls:
            self._idle = asyncio.get_running_loop().call_later(self._idle_seconds, self.end)

    async def _run(self, environment: Mapping[str, str]) -> None:
        async with worker_process(environment, self._secrets) as connection:
            reader, writer = await asyncio.open_connection(sock=connection)
            try:
                await self._listen(read_frames(reader), writer)
            finally:
                self.alive = False
                self._writer = None
                writer.transport.abort()

    async def _listen(self, frames: AsyncIterator[Json], writer: asyncio.StreamWriter) -> None:
        async with asyncio.timeout(_START_SECONDS):
            if await anext(frames, None) is None:
                return
        self._writer = writer
        self._ready_or_gone.set()
        async for frame in frames:
            if call := self._calls.get(frame["id"]):
                call.frames.put_nowait(frame)
                if "end" in frame:
                    call.ended.set()

    def _on_exit(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (error := task.exception()):
            log.error("The model process failed.", exc_info=error)
        self.alive = False
        self._reset_idle_timer()
        self._ready_or_gone.set()
        for call in self._calls.values():
            call.frames.put_nowait(None)
            call.ended.set()


async def _frames(call: _Call) -> AsyncIterator[Json]:
    while frame := await call.frames.get():
        yield frame
        if "end" in frame:
            return
    raise ModelError(Failure.CUT, "the model process ended in the middle of a call. See `blitz daemon logs`.")


class Children:
    """One child for each environment, because litellm reads proxies and cloud credentials from there."""

    def __init__(self, idle_seconds: float = _IDLE_SECONDS) -> None:
        self._idle_seconds = idle_seconds
        self._children: dict[Child, Mapping[str, str]] = {}

    def get(self, environment: Mapping[str, str]) -> Child:
        for child, its_environment in self._children.items():
            if child.alive and its_environment == environment:
                return child
        started = Child(environment, self._idle_seconds)
        self._children[started] = environment
        started.task.add_done_callback(lambda _: self._children.pop(started))
        return started

    async def close(self) -> None:
        for child in self._children:
            child.end()
        await asyncio.gather(*(child.task for child in self._children), return_exceptions=True)
