"""What all calls share: errors as statuses, a stalled database, idempotency, and long lists in parts."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import aclosing, asynccontextmanager
from typing import Any, TypeVar

import grpc
from google.protobuf import descriptor_pool
from google.protobuf.descriptor_pb2 import MethodOptions
from google.protobuf.message import Message

from blitz.errors import BlitzError, StalledError
from blitz.text import sendable
from blitz.v1.daemon_service_pb2 import DiagnoseResponse, GetStatusResponse
from blitz.v1.events_pb2 import Event
from blitz.v1.run_service_pb2 import GetRunResponse
from blitz.words import ENDED
from blitzd.core.concurrency import KeyedLocks, UseCounter
from blitzd.rpc.doctor import diagnose_database
from blitzd.settings.keys import WantedKeys
from blitzd.store import backups
from blitzd.store.database import Database
from blitzd.store.queries import Queries

# These never wait for a write, so they work while the database is held up.
_UNSTALLED_SERVICES = {
    f"{name}Service"
    for name in (
        *("Agent", "Context", "Daemon", "Mcp", "Model", "Permission", "Plugin"),
        *("Search", "Settings", "Skill", "Spend", "Tool"),
    )
}
# Enough for a call that needs no write to finish.
_GRACE_SECONDS = 1

_STILL = "Until then all runs stand still; they go on by themselves."
_REFUSED = "This command did nothing."
_PENDING = "This command is still under way and finishes then too, unless the daemon stops first."


logger = logging.getLogger(__name__)

Context = grpc.aio.ServicerContext[Any, Any]
Item = TypeVar("Item", bound=Message)

_PART_BYTES = 2**20
# A status travels in a header, percent-encoded, and headers stop at 8 KB.
_MAX_STATUS_BYTES = 2000


class Stalls:
    """Tells callers when the database is held up or was damaged, in place of letting them hang."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._untold = backups.untold(database.path)

    @asynccontextmanager
    async def around(self, path: str) -> AsyncIterator[None]:
        """Guard one call. `path` is its method's, as in `/blitz.v1.RunService/GetRun`."""
        method = descriptor_pool.Default().FindMethodByName(path[1:].replace("/", "."))
        if method.containing_service.name in _UNSTALLED_SERVICES:
            yield
            return
        only_reads = method.GetOptions().idempotency_level == MethodOptions.NO_SIDE_EFFECTS
        try:
            self._admit(method.name, only_reads=only_reads)
            async with self._until_stalled("" if only_reads else _PENDING):
                yield
        except backups.DamagedError:
            backups.mark_told(self._database.path)
            raise

    def amend(self, response: Message) -> Message:
        if isinstance(response, DiagnoseResponse):
            response.findings.extend(diagnose_database(self._database))
        elif isinstance(response, GetStatusResponse) and self._database.stall.done():
            response.stalled = self._database.stall.result()
        elif isinstance(response, GetRunResponse) and response.run.state not in ENDED:
            self._refuse_if_stalled("")
        return response

    def _admit(self, method: str, *, only_reads: bool) -> None:
        if self._untold:
            aside, self._untold = self._untold[-1], []
            raise backups.DamagedError(f"{backups.damage_message(aside, self._database.path)} {_REFUSED}")
        if method == "ListRuns":
            self._refuse_if_stalled("")
        # The run to be stopped may be what fills the disk.
        elif method != "StopRun" and not only_reads:
            self._refuse_if_stalled(_REFUSED)

    def _refuse_if_stalled(self, fate: str) -> None:
        if self._database.stall.done():
            raise _stalled(self._database.stall.result(), fate)

    @asynccontextmanager
    async def _until_stalled(self, fate: str) -> AsyncIterator[None]:
        async def lasting_stall() -> str:
            while True:
                stall = self._database.stall
                await asyncio.shield(stall)
                await asyncio.sleep(_GRACE_SECONDS)
                if stall is self._database.stall:
                    limit.reschedule(0)
                    return stall.result()

        try:
            async with asyncio.timeout(None) as limit:
                watch = asyncio.create_task(lasting_stall())
                try:
                    yield
                finally:
                    watch.cancel()
        except TimeoutError:
            if not limit.expired():
                raise
            raise _stalled(watch.result(), fate) from None


def _stalled(obstacle: str, fate: str) -> BlitzError:
    return StalledError(f"{obstacle} {_STILL} {fate}".strip())


class Interceptor(grpc.aio.ServerInterceptor):
    """Counts each call as a use of the daemon, and turns its errors into statuses."""

    def __init__(self, busy: UseCounter, wanted_keys: WantedKeys, database: Database) -> None:
        self._wanted_keys = wanted_keys
        self._stalls = Stalls(database)
        self._busy = busy

    async def intercept_service(self, continuation: Callable[[Any], Awaitable[Any]], details: Any) -> Any:
        handler = await continuation(details)
        if handler is None or not details.method.startswith("/blitz."):
            return handler

        async def unary(request: Message, context: Context) -> Any:
            async with self._serving(request, context), self._stalls.around(details.method):
                # A client that hangs up must not leave a change half made.
                return self._stalls.amend(await asyncio.shield(handler.unary_unary(request, context)))

        async def stream(request: Message, context: Context) -> None:
            async with (
                self._serving(request, context),
                self._stalls.around(details.method),
                aclosing(handler.unary_stream(request, context)) as responses,
            ):
                async for response in responses:
                    await context.write(response)

        codecs = handler.request_deserializer, handler.response_serializer
        if handler.response_streaming:
            return grpc.unary_stream_rpc_method_handler(stream, *codecs)
        return grpc.unary_unary_rpc_method_handler(unary, *codecs)

    @asynccontextmanager
    async def _serving(self, request: Message, context: Context) -> AsyncIterator[None]:
        if caller := getattr(request, "caller", None):
            self._wanted_keys.offer(caller.env.values())
        self._busy.enter()
        try:
            yield
        except BlitzError as error:
            await _abort(context, error)
        except grpc.aio.BaseError:
            pass  # The client has gone.
        except Exception as error:
            logger.exception("a call failed")
            await _abort(context, BlitzError(f"a fault in Blitz ({error!r}). See `blitz daemon logs`."))
        finally:
            self._busy.leave()


async def _abort(context: Context, error: BlitzError) -> None:
    message = sendable(str(error)).encode()[:_MAX_STATUS_BYTES].decode(errors="ignore")
    await context.abort(grpc.StatusCode[error.status], message)


class Idempotency:
    def __init__(self, queries: Queries) -> None:
        self._queries = queries
        self._locks = KeyedLocks()

    @asynccontextmanager
    async def earlier(self, idempotency_key: str) -> AsyncIterator[Event | None]:
        """The event that a call with this key already made, if any. A second one waits meanwhile."""
        if not idempotency_key:
            yield None
            return
        async with self._locks[idempotency_key]:
            yield await self._queries.event_with_key(idempotency_key)


async def in_parts(items: AsyncIterator[Item]) -> AsyncIterator[list[Item]]:
    part: list[Item] = []
    size = 0
    async for item in items:
        part.append(item)
        size += item.ByteSize()
        if size >= _PART_BYTES:
            yield part
            part, size = [], 0
    yield part


def text_in_parts(text: str) -> Iterator[str]:
    size = _PART_BYTES // 4
    return (text[start : start + size] for start in range(0, len(text), size))
