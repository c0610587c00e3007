"""A loopback server with one fixed answer, for the protocols that the model server doesn't speak."""

import json
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

from aiohttp import web


@dataclass(frozen=True)
class Received:
    url: str
    headers: Mapping[str, str]
    body: Any


@dataclass
class Canned:
    answer: str | bytes
    status: int
    url: str = ""
    received: list[Received] = field(default_factory=list)


def is_look_up(request: web.BaseRequest) -> bool:
    """Blitz asks any server on the loopback what it serves."""
    return request.method == "GET" or request.path == "/api/show"


def events(*payloads: object) -> str:
    return "".join(f"data: {json.dumps(payload)}\n\n" for payload in payloads)


def lines(*payloads: object) -> str:
    return "".join(f"{json.dumps(payload)}\n" for payload in payloads)


@asynccontextmanager
async def canned(answer: str, status: int = 200) -> AsyncIterator[Canned]:
    server = Canned(answer, status)

    async def serve(request: web.BaseRequest) -> web.Response:
        if is_look_up(request):
            return web.Response(status=404)
        server.received.append(Received(str(request.url), request.headers, await request.json()))
        if isinstance(server.answer, bytes):
            return web.Response(body=server.answer, status=server.status)
        kind = "text/event-stream" if server.answer.startswith("data:") else "application/json"
        return web.Response(text=server.answer, status=server.status, content_type=kind)

    runner = web.ServerRunner(web.Server(serve, access_log=None), shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        server.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        yield server
    finally:
        await runner.cleanup()
