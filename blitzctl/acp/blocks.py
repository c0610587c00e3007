"""Content blocks: an editor's prompt as Blitz takes it, and text as an editor shows it."""

import re
from base64 import b64decode
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import unquote, urlsplit

from acp import schema

from blitz.errors import UsageError
from blitz.text import sendable


@dataclass(frozen=True)
class Prompt:
    text: str
    data: str
    """What is attached. An @ in it means nothing."""


def read_prompt(blocks: Sequence[object]) -> Prompt:
    words: list[str] = []
    attached: list[str] = []
    for block in blocks:
        if isinstance(block, schema.TextContentBlock):
            words.append(block.text)
        else:
            words.append(label := f"[attachment {len(attached) + 1}]")
            attached.append(f"{label} {_attachment(block)}")
    text = "".join(
        f"\n{word}" if before[-1:].strip() and word[:1].strip() else word
        for before, word in zip(["", *words], words, strict=False)
    )
    return Prompt(sendable(text), sendable("\n\n".join(attached)))


def _attachment(block: object) -> str:
    match block:
        case schema.ResourceContentBlock():
            return f"{_place(block.uri)} (a link: its content is not included)"
        case schema.EmbeddedResourceContentBlock(resource=schema.TextResourceContents() as file):
            return f"{_place(file.uri)}\n{fenced(file.text)}"
        case schema.EmbeddedResourceContentBlock(resource=schema.BlobResourceContents() as blob):
            with suppress(ValueError):
                return f"{_place(blob.uri)}\n{fenced(b64decode(blob.blob).decode('utf-8-sig'))}"
            raise UsageError(f"{_place(blob.uri)} is not text. Send the prompt without it.")
    raise UsageError("Blitz takes no images or audio from an editor. Send the prompt without them.")


def _place(uri: str) -> str:
    if not uri.startswith("file:///"):
        return uri
    parts = urlsplit(uri)
    return unquote(parts.path) + (f"#{parts.fragment}" if parts.fragment else "")


def fenced(text: str, language: str = "") -> str:
    """Markdown that shows the text as it is, whatever fences it holds."""
    fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", text))])
    body = text.removesuffix("\n")
    return f"{fence}{language}\n{body}\n{fence}"


def shown(markdown: str) -> schema.ContentToolCallContent:
    return schema.ContentToolCallContent(content=schema.TextContentBlock(text=markdown))
