"""Serving the page, on the loopback, until a signal comes."""

import asyncio
import os
import signal
import socket
from collections.abc import Callable
from functools import partial
from pathlib import Path

from aiohttp import web

from blitz.errors import BlitzError
from blitzctl.connection.aio import AsyncClient
from blitzctl.web.bridge import Bridge
from blitzctl.web.documents import STATIC, add_headers, diagram_frame, page
from blitzctl.web.guards import Guards
from blitzctl.web.pictures import logged_picture, named_picture
from blitzctl.web.public import PublicGate


async def serve(
    workspace: Path, port: int, public: PublicGate | None, on_ready: Callable[[Guards], None]
) -> None:
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        # `error.strerror` ends in the address, as a Python tuple.
        cause = os.strerror(error.errno or 0)
        raise BlitzError(f"can't listen on port {port}: {cause}. Choose another.") from error
    guards, stop = Guards(listener.getsockname()[1], public), asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with AsyncClient(autostart=False) as client:
        runner = web.AppRunner(
            _application(guards, client, workspace),
            access_log=None,
            handler_cancellation=True,
            shutdown_timeout=0.1,
        )
        await runner.setup()
        try:
            await web.SockSite(runner, listener).start()
            on_ready(guards)
            await stop.wait()
        finally:
            await runner.cleanup()


def _application(guards: Guards, client: AsyncClient, workspace: Path) -> web.Application:
    async def connect(request: web.Request) -> web.WebSocketResponse:
        # A page load starts the daemon, as a command does. A reconnect must not undo `blitz daemon stop`.
        async with AsyncClient(autostart="reconnect" not in request.query) as own:
            bridge = Bridge(own, workspace, partial(guards.admits, request))
            await bridge.serve(request)
        return bridge.socket

    async def add_slash(request: web.Request) -> web.Response:
        raise web.HTTPFound(f"/{guards.token}/")

    app = web.Application(middlewares=[guards.check_request])
    app.on_response_prepare.append(add_headers)
    app.add_routes([web.get(f"/{guards.token}", add_slash)])
    for root in (f"/{guards.token}", *[""] * bool(guards.public)):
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
