"""The child process: it makes the calls that arrive on the socket that it is given."""

import asyncio
import base64
import gc
import os
import socket
import sys
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import asdict
from functools import partial

if __name__ == "__main__":
    # Loading litellm makes millions of objects that stay, and searching them for garbage finds next to none.
    gc.disable()

from blitzd.models.litellm_route.calls import prepare, speak, stream
from blitzd.models.litellm_route.frames import read_frames, write_frame
from blitzd.models.route import Json, RouteError

# Small enough that decoding one does not hold up the daemon.
_AUDIO_FRAME_BYTES = 256 * 1024


async def serve(connection: socket.socket) -> None:
    reader, writer = await asyncio.open_connection(sock=connection)
    calls: dict[int, asyncio.Task[Json | None]] = {}

    def finish(call_id: int, task: asyncio.Task[Json | None]) -> None:
        del calls[call_id]
        write_frame(writer, {"id": call_id, "end": None if task.cancelled() else task.result()})

    await prepare()
    # Otherwise each full collection walks all of litellm, and holds up every stream.
    gc.freeze()
    gc.enable()
    write_frame(writer, {"ready": True})
    async for frame in read_frames(reader):
        call_id = frame["id"]
        if "call" in frame:
            calls[call_id] = asyncio.create_task(_relay(call_id, frame["call"], writer))
            calls[call_id].add_done_callback(partial(finish, call_id))
        elif call_id in calls:
            calls[call_id].cancel()
    # The daemon is gone. An orderly exit would wait for litellm's threads.
    os._exit(0)


async def _relay(call_id: int, arguments: Json, writer: asyncio.StreamWriter) -> Json | None:
    try:
        async with aclosing((_audio if "input" in arguments else _reply)(arguments)) as frames:
            async for frame in frames:
                write_frame(writer, {"id": call_id, **frame})
                # Chunks that are already buffered never yield, and would keep other calls waiting.
                await asyncio.sleep(0)
    except RouteError as error:
        return vars(error)
    return None


async def _reply(arguments: Json) -> AsyncGenerator[Json]:
    async with aclosing(stream(arguments)) as pieces:
        async for piece in pieces:
            yield {"piece": asdict(piece)}


async def _audio(arguments: Json) -> AsyncGenerator[Json]:
    audio = await speak(arguments)
    for start in range(0, len(audio), _AUDIO_FRAME_BYTES):
        yield {"audio": base64.b64encode(audio[start : start + _AUDIO_FRAME_BYTES]).decode()}


if __name__ == "__main__":
    asyncio.run(serve(socket.socket(fileno=int(sys.argv[1]))))
