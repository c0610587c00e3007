"""The length of audio and video. Call it through `in_child_process`."""

import io
import math

from blitzd.core.errors import ToolError

SUFFIXES = {"audio/wav": "wav", "audio/mpeg": "mp3", "video/mp4": "mp4", "video/quicktime": "mp4"}
"""Media type -> suffix for tinytag, for the types that every provider of audio or video takes."""


def seconds_of(content: bytes, media_type: str) -> int:
    from tinytag import TinyTag, TinyTagException

    try:
        duration = TinyTag.get(f"it.{SUFFIXES[media_type]}", io.BytesIO(content), tags=False).duration
    except TinyTagException:
        duration = None
    if not duration:
        raise ToolError("It is damaged, or does not state its length. Convert it first, as with ffmpeg.")
    return min(math.ceil(duration), 10**6)
