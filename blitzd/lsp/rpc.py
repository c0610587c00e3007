"""JSON-RPC with one server. This imports pygls, so it is loaded only when a server starts."""

import asyncio
import logging
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, cast

from lsprotocol.converters import get_converter
from pygls.client import JsonRPCClient
from pygls.exceptions import JsonRpcException
from pygls.io_ import run_async
from pygls.protocol import JsonRPCProtocol

from blitzd.core.errors import ToolError
from blitzd.sandbox.servers import Pipes

# pygls would write every message, and so the user's files, to the daemon's log.
logging.getLogger("pygls").setLevel(logging.CRITICAL)

# ContentModified and ServerCancelled.
_RETRY_CODES = (-32801, -32802)
_RETRY_SECONDS = 0.1


class _Protocol(JsonRPCProtocol):
    def structure_message(self, data: dict[str, Any]) -> Any:
        # pygls drops a message that lacks these, and its sender would wait for ever.
        return super().structure_message(
            {"params": None, "result": None, **data} if "jsonrpc" in data else data
        )


class JsonRpc:
    def __init__(self, handlers: Mapping[str, Callable[[Any], Any]]) -> None:
        """Call it in a thread. A server's request that has no handler is answered with an error."""
        client = JsonRPCClient(_Protocol, get_converter)
        for method, handler in handlers.items():
            client.feature(method)(_as_function(handler))
        self._protocol = client.protocol

    def attach(self, pipes: Pipes) -> asyncio.Task[None]:
        """Start reading the server's messages. The returned task ends when the server does."""
        self._protocol.set_writer(cast(Any, pipes.stdin))
        return asyncio.create_task(self._listen(pipes.stdout))

    def notify(self, method: str, params: object) -> None:
        self._protocol.notify(method, params)

    async def ask(self, method: str, params: object) -> Any:
        while True:
            try:
                return await self._protocol.send_request_async(method, params)
            except JsonRpcException as error:
                if error.code not in _RETRY_CODES:
                    raise ToolError(f"The language server refused {method}: {error.message[:500]}") from None
            await asyncio.sleep(_RETRY_SECONDS)

    async def _listen(self, stdout: asyncio.StreamReader) -> None:
        with suppress(EOFError, ValueError):
            await run_async(threading.Event(), stdout, self._protocol)


def _as_function(handler: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """pygls sets attributes on a handler, which a bound method does not allow."""
    return lambda params: handler(params)
