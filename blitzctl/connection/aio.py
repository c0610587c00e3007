"""`client.Client` for asyncio. No call or stream holds a thread."""

import asyncio
import time
from collections.abc import AsyncGenerator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, Self

from blitz import transport

# isort: split
import grpc

from blitz.errors import UsageError
from blitz.paths import Home
from blitz.v1.run_service_pb2 import GetRunRequest
from blitz.v1.session_service_pb2 import GetSessionRequest
from blitzctl.connection.client import Received, Sent, Services
from blitzctl.connection.link import CHANNEL_OPTIONS, Link
from blitzctl.connection.reconnecting import (
    Outage,
    cursor_for,
    is_ambiguous,
    pinned,
    refuse_unless_repeatable,
)


class AsyncClient(Services[grpc.aio.Channel]):
    """The gRPC stubs, with `call` and `stream`, which reconnect and raise `blitz.errors`.

    run = (await client.call(client.runs.GetRun, GetRunRequest(id="run-1"))).run
    """

    def __init__(self, home: Home | None = None, *, autostart: bool = True) -> None:
        """Without `home`, connect to $BLITZ_SOCKET if that is set, else to the daemon of $BLITZ_HOME."""
        try:
            self._loop = asyncio.get_running_loop()
        except RuntimeError:
            raise UsageError("an AsyncClient belongs to one event loop. Make it in a coroutine.") from None
        link = Link(home, autostart=autostart)
        super().__init__(grpc.aio.insecure_channel(transport.address(link.socket), CHANNEL_OPTIONS), link)
        # Starting a daemon takes file locks and a process, so the link has a thread, which all calls share.
        self._link_thread = ThreadPoolExecutor(1, "blitz-link")

    @classmethod
    def beside(cls, other: Services[Any]) -> Self:
        """A new client of the same daemon as `other`."""
        return cls(other.home if other.is_local else None)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Runs go on. Calls and streams that are under way raise UnavailableError."""
        if not self.link.closed:
            self.link.close()
            self._link_thread.shutdown(wait=False)
            await self._channel.close(None)

    async def call(
        self, method: "grpc.aio.UnaryUnaryMultiCallable[Sent, Received]", request: Sent
    ) -> Received:
        """If the daemon goes away before it answers, a request that is safe to repeat is sent again."""
        request, outage = await self._pinned(request), Outage()
        while True:
            await self._reach(outage)
            try:
                with self._unless_closed():
                    return await method(request)
            except grpc.RpcError as error:
                self.link.note_drop(error)
                refuse_unless_repeatable(request)
                await asyncio.sleep(outage.pause())

    async def stream(
        self,
        method: "grpc.aio.UnaryStreamMultiCallable[Sent, Received]",
        request: Sent,
        *,
        timeout: float | None = None,
    ) -> AsyncGenerator[Received, None]:
        """If the daemon goes away, the stream goes on with the next one from where it was.

        If it has not ended within `timeout` seconds, it raises TimeoutError.
        """
        cursor, outage = cursor_for(await self._pinned(request)), Outage(timeout)
        while (rest := cursor.rest()) is not None:
            await self._reach(outage)
            responses, opened = method(rest, timeout=outage.time_left()), time.monotonic()
            try:
                for run in cursor.unaccounted_runs():
                    found = await self.call(self.runs.GetRun, GetRunRequest(id=run))
                    for each in cursor.account_for(found.run):
                        yield each
                with self._unless_closed():
                    async for response in responses:
                        outage.end()
                        for each in cursor.take(response):
                            yield each
                break
            except grpc.RpcError as error:
                await asyncio.sleep(self._pause_after(error, cursor, outage, opened))
            finally:
                responses.cancel()
        for each in cursor.finish():
            yield each

    async def _reach(self, outage: Outage) -> None:
        self.link.refuse_if_closed()
        while not await self._loop.run_in_executor(self._link_thread, self.link.attempt, outage):
            await asyncio.sleep(outage.pause())
            self.link.refuse_if_closed()
        self.link.refuse_if_closed()

    async def _pinned(self, request: Any) -> Any:
        if not is_ambiguous(request):
            return request
        found = await self.call(self.sessions.GetSession, GetSessionRequest(id=request.id))
        return pinned(request, found.session)

    @contextmanager
    def _unless_closed(self) -> Iterator[None]:
        """Raise UnavailableError for a closed channel, which gRPC reports as a cancelled task."""
        try:
            yield
        except asyncio.CancelledError:
            if (task := asyncio.current_task()) and not task.cancelling():
                self.link.refuse_if_closed()
            raise
