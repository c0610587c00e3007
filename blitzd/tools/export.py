"""`export_pdf` and `export_docx`."""

import asyncio
import math
import os
import re
from abc import abstractmethod
from base64 import b64decode
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import ClassVar
from urllib.parse import unquote, unquote_to_bytes

from pydantic import Field

from blitz.text import count, one_line
from blitzd.core.effects import Effect, Read, Write
from blitzd.core.errors import ToolError
from blitzd.core.interfaces import Preview
from blitzd.formats.export.manuscript import Exported, Manuscript
from blitzd.formats.export.parsing import parse
from blitzd.formats.export.typesetting import to_pdf
from blitzd.formats.export.word import to_docx
from blitzd.fs.files import digest, is_binary, open_regular
from blitzd.library.front_matter import UnreadableError, split
from blitzd.process.child_process import in_child_process
from blitzd.sandbox.workdir import Workdir
from blitzd.tools.base import Result, Tool, ToolContext, finish_write, missing
from blitzd.tools.editing.draft import Draft

MARKDOWN_BYTES = 2**20
IMAGE_BYTES = 64 * 2**20
"""The limit for all of a document's images together."""

_SHOWN_KEYS = ("title", "author", "date")

_PARSING_SECONDS, _WRITING_SECONDS = 30, 120
_FAULTS_SHOWN = 20


def read_markdown(workdir: Workdir, path: Path) -> tuple[str, dict[str, str], list[str]]:
    """The body, the front matter to show, and notes for the model. Blocks on the disk."""
    name = workdir.relative(path)
    if not path.exists():
        raise missing(workdir, path)
    with open_regular(path) as file:
        content = file.read(MARKDOWN_BYTES + 1)
    if len(content) > MARKDOWN_BYTES:
        raise ToolError(f"{name} is past the {MARKDOWN_BYTES >> 20} MiB limit of exports. Split it.")
    not_text = ToolError(f"{name} is not UTF-8 text. Give a Markdown file that is saved as UTF-8.")
    if is_binary(content):
        raise not_text
    try:
        text = re.sub(r"\r*\n|\r", "\n", content.decode("utf-8-sig"))
    except UnicodeError:
        raise not_text from None
    try:
        entries, body = split(text, name, lambda _: True)
    except UnreadableError as error:
        return text, {}, [f"The opening --- was set as a rule, not read as front matter: {error}"]
    if not entries:
        return text, {}, []
    front = {entry.key.lower(): _as_text(entry.value) for entry in entries}
    # Blank lines keep the numbers in errors true.
    above = text.rstrip().count("\n") - body.count("\n")
    return "\n" * above + body, {key: front[key] for key in _SHOWN_KEYS if front.get(key)}, []


def read_images(
    context: ToolContext, folder: Path, sources: Iterable[str]
) -> tuple[dict[str, bytes], dict[str, str]]:
    """Returns (source -> content, source -> why it was not read). Blocks on the disk."""
    images, faults, room = {}, {}, IMAGE_BYTES
    for source in dict.fromkeys(sources):
        try:
            images[source] = _image(context, folder, source, room)
            room -= len(images[source])
        except OSError as error:
            faults[source] = f"it can't be read ({error.strerror})"
        except ValueError as error:
            faults[source] = str(error)
    return images, faults


def _image(context: ToolContext, folder: Path, source: str, room: int) -> bytes:
    if source.startswith("data:"):
        kind, _, data = source.partition(",")
        return b64decode(unquote_to_bytes(data)) if kind.endswith(";base64") else unquote_to_bytes(data)
    if re.match(r"[a-zA-Z][\w+.-]*:|//", source):
        raise ValueError("images are never fetched. Save it in the workspace, and give its path")
    workdir = context.workdir
    location = folder / unquote(re.split("[?#]", source)[0])
    if source.startswith("/") and not location.is_relative_to(workdir.root):
        # As on GitHub, where `/` is the top of the repository.
        location = workdir.root / location.relative_to(location.anchor)
    try:
        path = workdir.resolve(str(location))
    except ToolError:
        raise ValueError("it is outside the workspace") from None
    if context.is_private(path):
        raise ValueError("a rule restricts reading it")
    with open_regular(path) as file:
        content = file.read(max(room, 0) + 1)
    if len(content) > room:
        raise ValueError(f"a document's images may take {IMAGE_BYTES >> 20} MiB in all")
    return content


def _as_text(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(map(_as_text, value))
    if isinstance(value, dict):
        return _as_text(value.get("name"))
    return "" if value is None else " ".join(str(value).split())


class _Export(Tool):
    in_plan_mode = "no"
    extra = "documents"
    suffix: ClassVar[str]
    signature: ClassVar[bytes]
    """What a file of this kind starts with."""

    path: str = Field(description="The Markdown file")
    output: str

    @abstractmethod
    async def make(self, manuscript: Manuscript, images: Mapping[str, bytes]) -> Exported: ...

    def summary(self) -> str:
        return f"{self.path} to {self.output}"

    def effects(self, context: ToolContext) -> list[Effect]:
        return [
            Read(context.workdir.resolve(self.path)),
            Write(context.workdir.resolve_writable(self.output)),
        ]

    async def preview(self, context: ToolContext) -> Preview:
        draft = Draft(context.workdir)
        exists = draft.exists(await asyncio.to_thread(self._target, draft))
        return Preview(f"{'Replace' if exists else 'Create'} {self.output} from {self.path}", "command")

    async def run(self, context: ToolContext) -> Result:
        workdir, source = context.workdir, context.workdir.resolve(self.path)
        await asyncio.to_thread(self._target, Draft(workdir))
        text, front, notes = await asyncio.to_thread(read_markdown, workdir, source)
        manuscript = await in_child_process(_PARSING_SECONDS, parse, text, front)
        if not manuscript.blocks and not front:
            raise ToolError(f"{self.path} has nothing to export. Write the document first.")
        images, unread = await asyncio.to_thread(read_images, context, source.parent, manuscript.images)
        exported = await self.make(manuscript, images)
        notes += exported.notes + _image_notes(unread | exported.image_faults)
        return await finish_write(lambda: self._save(Draft(workdir), exported.content, notes))

    def _target(self, draft: Draft) -> Path:
        target = draft.workdir.resolve_writable(self.output)
        if target == draft.workdir.resolve(self.path):
            raise ToolError(f"{self.output} is the source itself. Give another output.")
        if target.suffix.lower() != self.suffix or self.output.endswith(os.sep):
            raise ToolError(
                f"{self.output} is not a {self.suffix} file. Give an output that ends in {self.suffix}."
            )
        if not draft.exists(target):
            return target
        if (old := draft.read(target)) and not old.startswith(self.signature):
            raise ToolError(
                f"{self.output} exists and is not a {self.suffix} file inside. Give another output."
            )
        if draft.workdir.seen.get(draft.workdir.relative(target)) not in (None, digest(old)):
            raise ToolError(
                f"{self.output} has changed since you last saw it, so it was kept. Give another output."
            )
        return target

    def _save(self, draft: Draft, content: bytes, notes: list[str]) -> Result:
        target = self._target(draft)
        verb = "Replaced" if draft.exists(target) else "Created"
        draft.edit(target, content)
        draft.commit()
        size = f"{math.ceil(len(content) / 1024):,} KiB"
        return Result(
            "\n".join([f"{verb} {self.output} ({size}).", *notes]),
            f"{size}, {count(len(notes), 'note')}" if notes else size,
            files=draft.versions(),
        )


class ExportPdf(_Export):
    """Typeset a Markdown file as a PDF, with its tables, code and local images. Front matter may give
    title, author and date."""

    name = "export_pdf"
    suffix = ".pdf"
    signature = b"%PDF"

    async def make(self, manuscript: Manuscript, images: Mapping[str, bytes]) -> Exported:
        return await in_child_process(_WRITING_SECONDS, to_pdf, manuscript, images)


class ExportDocx(_Export):
    """Turn a Markdown file into a Word file (.docx), with its tables, code and local images. Front matter
    may give title, author and date."""

    name = "export_docx"
    suffix = ".docx"
    signature = b"PK"

    async def make(self, manuscript: Manuscript, images: Mapping[str, bytes]) -> Exported:
        return await in_child_process(_WRITING_SECONDS, to_docx, manuscript, images)


def _image_notes(faults: Mapping[str, str]) -> list[str]:
    notes = [
        f"Image {one_line(name, 100)} is replaced by its alt text: {why}." for name, why in faults.items()
    ]
    if len(notes) > _FAULTS_SHOWN:
        notes[_FAULTS_SHOWN:] = [f"So are {len(notes) - _FAULTS_SHOWN:,} more."]
    return notes
