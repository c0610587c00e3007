"""A model on the loopback that plays a script, and refuses what the real services would."""

import asyncio
import itertools
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import Self

from aiohttp import web

from tests.support.model_requests import Request
from tests.support.model_rules import faults, too_long
from tests.support.model_streams import KEEP_ALIVE, error_body, frames
from tests.support.replies import (
    Reply,
    break_off,
    call,
    calls,
    cut,
    delegate,
    error,
    hang,
    held,
    raw_call,
    say,
)

__all__ = [
    "ModelServer",
    "Reply",
    "Request",
    "break_off",
    "call",
    "calls",
    "cut",
    "delegate",
    "error",
    "hang",
    "held",
    "raw_call",
    "say",
]

_KEEP_ALIVE_SECONDS = 0.05


class ModelServer:
    """OpenAI clients use `url + "/v1"` as their base, and Anthropic clients `url`."""

    url: str

    def __init__(self) -> None:
        self.requests: list[Request] = []
        self.rejections: list[str] = []
        """Each faulty request. Input over `context_window` is no fault: a client can't always know."""
        self.context_window: int | None = None
        self.open_streams = 0
        self.message_requests: list[Request] = []
        """Those for a commit message. They take no reply from the script."""
        self.describe: Callable[[Request], Reply] = lambda _: error(400)
        self.rule: Callable[[Request], Reply | None] = lambda _: None
        """A provider's own rule. It gives the refusal of a request that breaks it, which is no fault."""
        self.pages: dict[str, object] = {}
        """Path -> the JSON with which a local server describes itself."""
        self.is_loading = False
        self._script: deque[Reply] = deque()
        self._respond: Callable[[Request], Reply] | None = None
        self._call_numbers = itertools.count(1)
        self._changed = asyncio.Event()
        app = web.Application(client_max_size=2**28)
        app.router.add_post("/v1/chat/completions", self._serve)
        app.router.add_post("/v1/messages", self._serve)
        app.router.add_route("*", "/{path:.*}", self._serve_page)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1, access_log=None)

    async def __aenter__(self) -> Self:
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._runner.cleanup()

    def script(self, *replies: Reply) -> None:
        self._script.extend(replies)

    def script_by_prompt(self, scripts: dict[str, list[Reply]]) -> None:
        """A script for each conversation, which is known by how its first prompt starts."""
        left = {prompt: deque(replies) for prompt, replies in scripts.items()}

        def respond(request: Request) -> Reply:
            replies = next((left[prompt] for prompt in left if request.text.startswith(prompt)), None)
            return (
                replies.popleft() if replies else self._reject(f"No reply is left for {request.text[:60]!r}.")
            )

        self.respond(respond)

    def asked(self, prompt: str) -> list[Request]:
        return [request for request in self.requests if request.text.startswith(prompt)]

    async def until_asked(self, prompt: str, count: int = 1) -> None:
        await self._until(lambda: len(self.asked(prompt)) >= count)

    def respond(self, respond: Callable[[Request], Reply]) -> None:
        """Answer with `respond` whenever the script is empty."""
        self._respond = respond

    async def until_requests(self, count: int) -> None:
        await self._until(lambda: len(self.requests) >= count)

    async def until_closed(self) -> None:
        await self._until(lambda: self.open_streams == 0)

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self._changed.clear()
            await self._changed.wait()

    async def _serve_page(self, http: web.Request) -> web.Response:
        if self.is_loading:
            raise web.HTTPServiceUnavailable
        if http.path not in self.pages:
            raise web.HTTPNotFound
        return web.json_response(self.pages[http.path])

    async def _serve(self, http: web.Request) -> web.StreamResponse:
        anthropic = http.path.endswith("/messages")
        request = Request("anthropic" if anthropic else "openai", await http.json(), http.headers)
        is_for_message = request.text.startswith("Write the commit message")
        (self.message_requests if is_for_message else self.requests).append(request)
        self.open_streams += 1
        self._changed.set()
        try:
            reply = self.describe(request) if is_for_message else self._choose(request)
            if reply.gate:
                await reply.gate.wait()
            if reply.status == 200:
                return await self._stream(http, request, reply)
            headers = {} if reply.retry_after is None else {"Retry-After": str(reply.retry_after)}
            body = error_body(request, reply.status, reply.message)
            return web.json_response(body, status=reply.status, headers=headers)
        finally:
            self.open_streams -= 1
            self._changed.set()

    def _choose(self, request: Request) -> Reply:
        if refusal := self.rule(request):
            return refusal
        if fault := next(faults(request), None):
            return self._reject(fault)
        if self.context_window and request.tokens > self.context_window:
            return error(400, message=too_long(request, self.context_window))
        if self._script:
            return self._script.popleft()
        if self._respond:
            return self._respond(request)
        return self._reject(f"Request {len(self.requests)} is past the end of the script.")

    def _reject(self, reason: str) -> Reply:
        self.rejections.append(reason)
        return error(400, message=reason)

    async def _stream(self, http: web.Request, request: Request, reply: Reply) -> web.StreamResponse:
        prefix = "toolu" if request.protocol == "anthropic" else "call"
        named = [
            replace(each, id=each.id or f"{prefix}_{next(self._call_numbers):04}") for each in reply.calls
        ]
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        try:
            await response.prepare(http)
            stream = list(frames(request, replace(reply, calls=tuple(named))))
            for number, frame in enumerate(stream, start=1):
                if reply.end_gate and number == len(stream):
                    await reply.end_gate.wait()
                for _ in range(reply.keep_alives if number == len(stream) - 2 else 0):
                    await _keep_alive(response, request)
                await response.write(frame)
            while reply.ending == "hang":
                await _keep_alive(response, request)
        except ConnectionResetError:
            pass  # The client left, which is how a stream is cancelled.
        return response


async def _keep_alive(response: web.StreamResponse, request: Request) -> None:
    await response.write(KEEP_ALIVE[request.protocol])
    await asyncio.sleep(_KEEP_ALIVE_SECONDS)
