"""One child process, as the daemon sees it."""

import asyncio
import itertools
import logging
import socket
import sys
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

from blitzd.core.model import Failure, ModelError
from blitzd.models.failures import redact, secrets_in
from blitzd.models.litellm_route.frames import Json, read_frames, write_frame

log = logging.getLogger(__name__)

_START_SECONDS = 180
_CANCEL_SECONDS = 10
_OFFLINE = {
    "LITELLM_OFFLINE_MODE": "true",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    # In any other mode it loads .env files.
    "LITELLM_MODE": "PRODUCTION",
    "HF_HUB_OFFLINE": "1",
}


@dataclass
class _Call:
    frames: asyncio.Queue[Json | None] = field(default_factory=asyncio.Queue)
    """None says that the child is gone."""
    ended: asyncio.Event = field(default_factory=asyncio.Event)


class Child:
    """Starts at once, and ends when it has had no call for `idle_seconds`."""

    def __init__(self, environment: Mapping[str, str], idle_seconds: float) -> None:
        self._secrets = set(secrets_in(environment))
        self._idle_seconds = idle_seconds
        self._numbers = itertools.count()
        self._calls: dict[int, _Call] = {}
        self._writer: asyncio.StreamWriter | None = None
        self._settled = asyncio.Event()
        self._idle: asyncio.TimerHandle | None = None
        self.alive = True
        self.life = asyncio.create_task(self._live({**environment, **_OFFLINE}))
        self.life.add_done_callback(self._bury)
        self._rest()

    def end(self) -> None:
        if self.alive:
            self.alive = False
            self.life.cancel()

    @asynccontextmanager
    async def call(self, arguments: Json) -> AsyncIterator[AsyncIterator[Json]]:
        """The frames of one call, up to its end."""
        number, call = next(self._numbers), _Call()
        self._calls[number] = call
        self._secrets.add(arguments.get("api_key", ""))
        self._rest()
        try:
            await self._settled.wait()
            if self._writer is None:
                raise ModelError(Failure.REFUSED, "the model process did not start. See `blitz daemon logs`.")
            write_frame(self._writer, {"id": number, "call": arguments})
            try:
                yield _frames(call)
            finally:
                await self._cancel(number, call)
        finally:
            del self._calls[number]
            self._rest()

    async def _cancel(self, number: int, call: _Call) -> None:
        if call.ended.is_set() or self._writer is None:
            return
        write_frame(self._writer, {"id": number, "cancel": True})
        try:
            await asyncio.wait_for(call.ended.wait(), _CANCEL_SECONDS)
        except TimeoutError:
            log.warning("The model process did not close a stream when asked, so it is ended.")
            self.end()
            await call.ended.wait()

    def _rest(self) -> None:
        """Count down to the end while there is no call."""
        if self._idle:
            self._idle.cancel()
        if self.alive and not self._calls:
            self._idle = asyncio.get_running_loop().call_later(self._idle_seconds, self.end)

    async def _live(self, environment: Mapping[str, str]) -> None:
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                process = await _spawn(theirs, environment)
            assert process.stdout is not None
            output = asyncio.create_task(self._log(process.stdout))
            try:
                await self._listen(ours)
                # It is leaving by itself, and its last words say why.
                await asyncio.wait([output], timeout=1)
            finally:
                output.cancel()
                with suppress(ProcessLookupError):
                    process.kill()
                log.info("Model process %d ended with status %d.", process.pid, await process.wait())

    async def _listen(self, connection: socket.socket) -> None:
        reader, writer = await asyncio.open_connection(sock=connection)
        try:
            frames = read_frames(reader)
            async with asyncio.timeout(_START_SECONDS):
                if await anext(frames, None) is None:
                    return
            self._writer = writer
            self._settled.set()
            async for frame in frames:
                if call := self._calls.get(frame["id"]):
                    call.frames.put_nowait(frame)
                    if "end" in frame:
                        call.ended.set()
        finally:
            self.alive = False
            self._writer = None
            writer.transport.abort()

    async def _log(self, output: asyncio.StreamReader) -> None:
        while not output.at_eof():
            # A line past the reader's limit is a dump of a request, and is dropped.
            with suppress(ValueError):
                if line := (await output.readline()).decode(errors="replace").rstrip():
                    log.warning("litellm: %s", redact(line, self._secrets))

    def _bury(self, life: asyncio.Task[None]) -> None:
        if not life.cancelled() and (error := life.exception()):
            log.error("The model process failed.", exc_info=error)
        self.alive = False
        self._rest()
        self._settled.set()
        for call in self._calls.values():
            call.frames.put_nowait(None)
            call.ended.set()


async def _spawn(connection: socket.socket, environment: Mapping[str, str]) -> asyncio.subprocess.Process:
    return await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", "blitzd.models.litellm_route.worker", str(connection.fileno())),
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
        pass_fds=[connection.fileno()],
        cwd="/",
        env={**environment, "PYTHONUNBUFFERED": "1"},
        # Ctrl+C at a daemon in the foreground is for the daemon alone.
        start_new_session=True,
    )


async def _frames(call: _Call) -> AsyncIterator[Json]:
    while frame := await call.frames.get():
        yield frame
        if "end" in frame:
            return
    raise ModelError(Failure.CUT, "the model process ended in the middle of a call. See `blitz daemon logs`.")
