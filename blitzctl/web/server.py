"""Serving the page, on the loopback, until a signal comes."""

import asyncio
import os
import signal
import socket
from collections.abc import Callable
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Middleware

from blitz.errors import BlitzError
from blitz.paths import Home
from blitzctl.connection.aio import AsyncClient
from blitzctl.web.bridge import Bridge
from blitzctl.web.devices import Devices
from blitzctl.web.documents import STATIC, add_headers, diagram_frame, page
from blitzctl.web.guards import Guards
from blitzctl.web.pictures import logged_picture, named_picture
from blitzctl.web.public import PublicGate


async def serve(
    workspace: Path,
    port: int,
    public_origin: str | None,
    on_ready: Callable[[Guards, PublicGate | None], None],
) -> None:
    """With a `public_origin`, `port` is for the proxy, and the local address gets any other."""
    local, public, stop = _listen(0 if public_origin else port), None, asyncio.Event()
    guards = Guards(local.getsockname()[1])
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)

    async with AsyncClient(autostart=False) as client, AsyncExitStack() as running:
        sites = {
            local: _application(f"/{guards.token}", guards.check_request, lambda _: True, client, workspace)
        }
        if public_origin:
            proxied = _listen(port)
            public = PublicGate(public_origin, Devices(Home.from_env()), proxied.getsockname()[1])
            sites[proxied] = _application("", public.check_host, public.is_paired, client, workspace)
        for listener, app in sites.items():
            runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
            await runner.setup()
            running.push_async_callback(runner.cleanup)
            await web.SockSite(runner, listener).start()
        on_ready(guards, public)
        await stop.wait()


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        # `error.strerror` ends in the address, as a Python tuple.
        cause = os.strerror(error.errno or 0)
        raise BlitzError(f"can't listen on port {port}: {cause}. Choose another.") from error


def _application(
    root: str,
    gate: Middleware,
    still_admits: Callable[[web.Request], bool],
    client: AsyncClient,
    workspace: Path,
) -> web.Application:
    async def connect(request: web.Request) -> web.WebSocketResponse:
        # A page load starts the daemon, as a command does. A reconnect must not undo `blitz daemon stop`.
        async with AsyncClient(autostart="reconnect" not in request.query) as own:
            bridge = Bridge(own, workspace, partial(still_admits, request))
            await bridge.serve(request)
        return bridge.socket

    app = web.Application(middlewares=[gate])
    app.on_response_prepare.append(add_headers)
    app.add_routes(
        [
            web.get(f"{root}/", page),
            web.get(f"{root}/diagram.html", diagram_frame),
            web.get(f"{root}/api", connect),
            web.get(
                root + r"/media/{session}/{seq:\d{1,18}}/{index:\d{1,4}}", partial(logged_picture, client)
            ),
            web.get(root + "/picture/{run}", partial(named_picture, client)),
            web.static(root or "/", STATIC),
        ]
    )
    return app
