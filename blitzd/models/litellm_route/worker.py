"""The child process: it makes the calls that arrive on the socket that it is given."""

import asyncio
import gc
import os
import socket
import sys
from contextlib import aclosing
from dataclasses import asdict
from functools import partial

from blitzd.models.litellm_route.calls import prepare, stream
from blitzd.models.litellm_route.frames import Json, read_frames, write_frame
from blitzd.models.route import RouteError


async def serve(connection: socket.socket) -> None:
    reader, writer = await asyncio.open_connection(sock=connection)
    calls: dict[int, asyncio.Task[Json | None]] = {}

    def finish(number: int, task: asyncio.Task[Json | None]) -> None:
        del calls[number]
        write_frame(writer, {"id": number, "end": None if task.cancelled() else task.result()})

    await prepare()
    # Otherwise each full collection walks all of litellm, and holds up every stream.
    gc.freeze()
    write_frame(writer, {"ready": True})
    async for frame in read_frames(reader):
        number = frame["id"]
        if "call" in frame:
            calls[number] = asyncio.create_task(_relay(number, frame["call"], writer))
            calls[number].add_done_callback(partial(finish, number))
        elif number in calls:
            calls[number].cancel()
    # The daemon is gone. An orderly exit would wait for litellm's threads.
    os._exit(0)


async def _relay(number: int, arguments: Json, writer: asyncio.StreamWriter) -> Json | None:
    try:
        async with aclosing(stream(arguments)) as pieces:
            async for piece in pieces:
                write_frame(writer, {"id": number, "piece": asdict(piece)})
                # Chunks that are already buffered never yield, and would keep other calls waiting.
                await asyncio.sleep(0)
    except RouteError as error:
        return vars(error)
    return None


if __name__ == "__main__":
    asyncio.run(serve(socket.socket(fileno=int(sys.argv[1]))))
