"""Calls and streams, which block, kept off the loop that draws. Their threads never hold up leaving."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, TypeVar

from blitz.errors import BlitzError
from blitz.v1.session_service_pb2 import WatchSessionRequest, WatchSessionResponse
from blitzctl.client import Client

Result = TypeVar("Result")


def post(loop: asyncio.AbstractEventLoop, callback: Callable[..., object], *arguments: object) -> None:
    with suppress(RuntimeError):  # The person has left, and the loop is closed.
        loop.call_soon_threadsafe(callback, *arguments)


class Lane:
    """Makes calls one at a time, in order, and hands each result to the loop."""

    def __init__(self, on_error: Callable[[BlitzError], None], on_done: Callable[[], None]) -> None:
        self._on_done = on_done
        self._on_error = on_error
        self._jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self.pending = 0
        threading.Thread(target=self._work, daemon=True).start()

    def call(
        self,
        work: Callable[[], Result],
        then: Callable[[Result], object] = lambda _: None,
        failed: Callable[[BlitzError], None] | None = None,
    ) -> None:
        loop = asyncio.get_running_loop()

        def job() -> None:
            try:
                post(loop, self._done, then, work())
            except BlitzError as error:
                post(loop, self._done, failed or self._on_error, error)
            except Exception as error:
                post(loop, _raise, error)

        self.pending += 1
        self._jobs.put(job)

    def after(self, callback: Callable[[], object]) -> None:
        """Once the calls so far have been answered."""
        self.call(lambda: None, lambda _: callback())

    def close(self) -> None:
        self._jobs.put(None)

    def _done(self, callback: Callable[[Any], object], result: object) -> None:
        self.pending -= 1
        callback(result)
        self._on_done()

    def _work(self) -> None:
        while job := self._jobs.get():
            job()


def _raise(error: Exception) -> None:
    raise error


class Watch:
    """Hands a session's events to the loop, no faster than it takes them."""

    def __init__(
        self,
        client: Client,
        request: WatchSessionRequest,
        on_batch: Callable[[WatchSessionResponse], None],
        on_end: Callable[[Exception | None], None],
    ) -> None:
        self._client = client
        self._on_batch = on_batch
        self._on_end = on_end
        self._loop = asyncio.get_running_loop()
        self._taken = threading.Semaphore(0)
        self._call: Any = None
        self._closed = False
        threading.Thread(target=self._relay, args=(request,), daemon=True).start()

    def close(self) -> None:
        self._closed = True
        self._taken.release()
        if self._call:
            self._call.cancel()

    def _open(self, request: WatchSessionRequest, **options: Any) -> Any:
        # The client takes a cancelled stream for a dropped one, and would open it again.
        if self._closed:
            raise EOFError
        self._call = self._client.sessions.WatchSession(request, **options)
        return self._call

    def _relay(self, request: WatchSessionRequest) -> None:
        failure = None
        method: Any = self._open
        try:
            for batch in self._client.stream(method, request):
                if self._closed:
                    return
                post(self._loop, self._hand_over, self._on_batch, batch)
                self._taken.acquire()
        except Exception as error:
            failure = error
        post(self._loop, self._hand_over, self._on_end, failure)

    def _hand_over(self, callback: Callable[[Any], None], what: object) -> None:
        if not self._closed:
            callback(what)
        self._taken.release()
