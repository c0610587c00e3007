"""Messages between the daemon and its child: JSON, each after its length.

To the child go {"id", "call"} and {"id", "cancel"}. From it come {"ready"}, and for each call any
number of {"id", "piece"} and then one {"id", "end"}, which holds the error if there was one. A call
with an "input" is for speech, and gets {"id", "audio"}, in base64, in the place of pieces.
"""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import suppress

from blitzd.models.route import Json

_LENGTH_BYTES = 4

LISTED_LIKE = "listed_like"
"""An argument of a call that is for the child itself: the listed model to treat an unlisted one as."""


def write_frame(writer: asyncio.StreamWriter, frame: Json) -> None:
    body = json.dumps(frame).encode()
    writer.write(len(body).to_bytes(_LENGTH_BYTES) + body)


async def read_frames(reader: asyncio.StreamReader) -> AsyncIterator[Json]:
    """Ends when the other side is gone."""
    with suppress(asyncio.IncompleteReadError, ConnectionError):
        while True:
            length = int.from_bytes(await reader.readexactly(_LENGTH_BYTES))
            yield json.loads(await reader.readexactly(length))
