"""Preparing a picture, a document or a recording for a model. Methods raise ToolError or OSError."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from blitz.media import WORD, kind_of
from blitz.text import format_duration, one_line, sendable
from blitz.v1.events_pb2 import Media
from blitzd.core.errors import ToolError, missing_extra
from blitzd.core.model import REQUEST_BYTES
from blitzd.formats.pdf_pages import TEXT_BYTES, Excerpt, pdf_excerpt
from blitzd.formats.pictures import picture
from blitzd.formats.recordings import SUFFIXES, seconds_of
from blitzd.formats.word_text import word_pages
from blitzd.fs.files import open_regular
from blitzd.process.child_process import in_child_process

_PICTURE_BYTES = 50 * 2**20
_DOCUMENT_BYTES = 100 * 2**20
_SECONDS = 60


@dataclass(frozen=True)
class MediaView:
    text: str
    brief: str
    media: Sequence[Media] = ()
    is_partial: bool = False


@dataclass(frozen=True)
class MediaFile:
    name: str
    media_type: str
    source: Path | bytes

    async def picture(self) -> MediaView:
        content = await self._read(_PICTURE_BYTES, "Scale it down first.")
        try:
            media = await asyncio.to_thread(picture, content)
        except ValueError as error:
            raise ToolError(f"{str(error)[0].upper()}{str(error)[1:]}.") from None
        size = f"{media.width}x{media.height}"
        return MediaView(f"[A picture, shown at {size} pixels.]", size, [self._named(media)])

    async def document(
        self, input_media: frozenset[str], room: int, first: int = 1, last: int | None = None
    ) -> MediaView:
        if lack := missing_extra("documents"):
            raise ToolError(f"It can't be read, because {lack}")
        await asyncio.to_thread(self._require_within, _DOCUMENT_BYTES, "Split it first.")
        if self.media_type == WORD:
            pages = await in_child_process(_SECONDS, word_pages, self.source, min(room, TEXT_BYTES))
            if first > len(pages):
                raise ToolError(f"Its text ends at page {len(pages)}.")
            excerpt = Excerpt(pages[first - 1], first, len(pages))
        else:
            excerpt = await in_child_process(
                _SECONDS, pdf_excerpt, self.source, first, last, input_media, room
            )
        span = f"page {first}" if excerpt.last == first else f"pages {first}-{excerpt.last}"
        brief = f"{span} of {excerpt.total}"
        is_partial = excerpt.last < min(last or excerpt.total, excerpt.total)
        onward = f' Go on with view_document, pages="{excerpt.last + 1}-{last or ""}".' if is_partial else ""
        text = f"{excerpt.text}\n\n[{brief.capitalize()}.{onward}]".lstrip()
        return MediaView(
            text, brief, [self._named(Media.FromString(each)) for each in excerpt.media], is_partial
        )

    async def recording(self) -> MediaView:
        if self.media_type not in SUFFIXES:
            raise ToolError("It is none of WAV, MP3, MP4 and MOV. Convert it first, as with ffmpeg.")
        content = await self._read(REQUEST_BYTES, "Cut or compress it first, as with ffmpeg.")
        seconds = await in_child_process(_SECONDS, seconds_of, content, self.media_type)
        media = Media(media_type=self.media_type, data=content, seconds=seconds)
        length = format_duration(seconds)
        return MediaView(f"[{length} of {kind_of(self.media_type)}.]", length, [self._named(media)])

    def _named(self, media: Media) -> Media:
        media.name = one_line(sendable(Path(self.name).name), 200)
        return media

    def _require_within(self, max_bytes: int, remedy: str) -> None:
        if isinstance(self.source, bytes):
            size = len(self.source)
        else:
            with open_regular(self.source) as file:
                size = file.seek(0, 2)
        if size > max_bytes:
            raise ToolError(f"It is over {max_bytes >> 20} MiB. {remedy}")

    async def _read(self, max_bytes: int, remedy: str) -> bytes:
        await asyncio.to_thread(self._require_within, max_bytes, remedy)
        if isinstance(self.source, bytes):
            return self.source
        return await asyncio.to_thread(self.source.read_bytes)
