"""`view_image`, `view_document` and `view_media`."""

import re
from abc import abstractmethod

from pydantic import Field

from blitz.media import VIEWERS, kind_of, type_of
from blitzd.core.effects import Effect, Read
from blitzd.core.errors import ToolError
from blitzd.core.model import MEDIA_NOUNS, ModelInfo, media_room, media_size
from blitzd.formats.media_file import MediaFile, MediaView
from blitzd.tools.base import Result, Tool, ToolContext, missing

_PAGES = re.compile(r"\s*([1-9]\d{0,6})\s*(?:(-)\s*(\d{1,7})?\s*)?")


class _View(Tool):
    read_only = True

    path: str

    def summary(self) -> str:
        return self.path

    def effects(self, context: ToolContext) -> list[Effect]:
        return [Read(context.workdir.resolve(self.path))]

    async def run(self, context: ToolContext) -> Result:
        workdir = context.workdir
        target = workdir.resolve(self.path)
        if not target.exists():
            raise missing(workdir, target)
        media_type = type_of(self.path) or type_of(target.name)
        if (viewer := VIEWERS.get(kind_of(media_type), self.name)) != self.name:
            raise ToolError(f"{self.path} is another kind of file. Use {viewer}.")
        try:
            shown = await self._show(MediaFile(self.path, media_type, target), context.services.model)
        except ToolError as error:
            raise ToolError(f"{self.path} can't be shown. {error}") from None
        return Result(shown.text, shown.brief, media=shown.media)

    @abstractmethod
    async def _show(self, media_file: MediaFile, model: ModelInfo) -> MediaView: ...


class ViewImage(_View):
    """Look at a picture: PNG, JPEG, GIF, WebP and the like."""

    name = "view_image"

    async def _show(self, media_file: MediaFile, model: ModelInfo) -> MediaView:
        _require("image", model)
        return await media_file.picture()


class ViewDocument(_View):
    """Read a PDF or a Word (.docx) file. A long one comes some pages at a time."""

    name = "view_document"
    extra = "documents"

    pages: str | None = Field(
        default=None, coerce_numbers_to_str=True, description='Such as "3", "3-7" or "8-"'
    )

    def summary(self) -> str:
        return f"{self.path}:{self.pages}" if self.pages else self.path

    async def _show(self, media_file: MediaFile, model: ModelInfo) -> MediaView:
        span = _PAGES.fullmatch(self.pages or "1-")
        if not span or (span[3] and int(span[3]) < int(span[1])):
            raise ToolError('Give one page or one range, counted from 1: "3", "3-7" or "8-".')
        first, dash, end = span.groups()
        last = end if dash else first
        return await media_file.document(
            model.input_media, media_room(model), int(first), int(last) if last else None
        )


class ViewMedia(_View):
    """Listen to audio (WAV, MP3) or watch a video (MP4, MOV)."""

    name = "view_media"

    async def _show(self, media_file: MediaFile, model: ModelInfo) -> MediaView:
        if kind := kind_of(media_file.media_type):
            _require(kind, model)
        shown = await media_file.recording()
        if media_size(shown.media) > media_room(model):
            raise ToolError(
                f"At {shown.brief} it is too long for your context. Cut it first, as with ffmpeg."
            )
        return shown


def _require(kind: str, model: ModelInfo) -> None:
    if kind not in model.input_media:
        frames = kind == "video" and "image" in model.input_media
        otherwise = "Take frames from it with ffmpeg for view_image" if frames else "Go on without it"
        raise ToolError(
            f"{model.name} takes no {MEDIA_NOUNS[kind]}. {otherwise}, "
            "or ask the user to choose a model that does, "
            "or to set `input_media` in [model_settings] if this one does."
        )
