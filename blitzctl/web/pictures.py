"""The pictures that a conversation shows: those in its log, and files that a reply names."""

import mimetypes
from contextlib import aclosing
from pathlib import Path

from aiohttp import web

from blitz.errors import BlitzError
from blitz.v1.run_service_pb2 import GetRunRequest
from blitz.v1.session_service_pb2 import WatchSessionRequest
from blitzctl.connection.aio import AsyncClient


async def logged_picture(client: AsyncClient, request: web.Request) -> web.Response:
    """Serve an event's nth image, counted over a tool result's media or a message's attachments."""
    seq, index = int(request.match_info["seq"]), int(request.match_info["index"])
    watch = WatchSessionRequest(id=request.match_info["session"], after_seq=max(seq - 1, 0))
    try:
        async with aclosing(client.stream(client.sessions.WatchSession, watch)) as batches:
            event = (await anext(batches)).events[0]
        attached = (each for attachment in event.message_queued.attachments for each in attachment.media)
        media = [*event.tool_finished.media, *attached][index]
    except (BlitzError, LookupError):
        raise web.HTTPNotFound from None
    if not media.media_type.startswith("image/"):
        raise web.HTTPNotFound
    return web.Response(body=media.data, content_type=media.media_type)


async def named_picture(client: AsyncClient, request: web.Request) -> web.FileResponse:
    """Serve a file that a reply names. A model chose the path, so it must be an image in the checkout."""
    try:
        run = (await client.call(client.runs.GetRun, GetRunRequest(id=request.match_info["run"]))).run
        # A worktree that has been merged and removed has left its files in the workspace.
        root = Path(run.worktree if run.worktree and Path(run.worktree).is_dir() else run.workspace).resolve()
        path = (root / request.query["path"]).resolve()
        kind = mimetypes.guess_type(path)[0] or ""
        is_shown = (
            client.is_local and path.is_relative_to(root) and path.is_file() and kind.startswith("image/")
        )
    except (BlitzError, LookupError, OSError, RuntimeError, ValueError):
        is_shown = False
    if not is_shown:
        raise web.HTTPNotFound
    return web.FileResponse(path, headers={"Content-Type": kind})
