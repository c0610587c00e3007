"""Reaching the daemon from the event loop, though the client blocks."""

import asyncio
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from blitz.v1.session_service_pb2 import WatchSessionRequest, WatchSessionResponse
from blitzctl.client import Client

Result = TypeVar("Result")


async def with_daemon(work: Callable[[Client], Result]) -> Result:
    """For what a person does. Its client is new, so like a command it starts a daemon that was stopped."""
    with Client() as client:
        return await asyncio.to_thread(work, client)


async def watch(client: Client, session: str, after_seq: int) -> AsyncIterator[WatchSessionResponse]:
    """Follow a session. Closing the client ends the thread that waits for it."""
    request = WatchSessionRequest(id=session, after_seq=after_seq, follow=True)
    batches = client.stream(client.sessions.WatchSession, request)
    # A thread of its own, or a few open sessions would use up the shared ones.
    thread = ThreadPoolExecutor(1)
    try:
        while batch := await asyncio.get_running_loop().run_in_executor(thread, next, batches, None):
            yield batch
    finally:
        thread.shutdown(wait=False)
