"""Content blocks: an editor's prompt as Blitz takes it, and text as an editor shows it."""

from base64 import b64decode
from collections.abc import Sequence
from contextlib import suppress
from urllib.parse import unquote, urlsplit

from acp import schema

from blitz.errors import UsageError
from blitz.media import type_of
from blitz.text import sendable
from blitz.v1.run_service_pb2 import Upload
from blitzctl.render.text import fenced
from blitzctl.session import Prompt
from blitzctl.slash.registry import command_name


def read_prompt(blocks: Sequence[object]) -> Prompt:
    pieces: list[str] = []
    attached: dict[str, str] = {}
    uploads: list[Upload] = []
    for block in blocks:
        if isinstance(block, schema.TextContentBlock):
            pieces.append(block.text)
            continue
        label = f"[attachment {len(attached) + 1}]"
        pieces.append(label)
        if upload := _upload(block, label.strip("[]")):
            uploads.append(upload)
        attached[label] = upload.name if upload else _attachment(block)
    # An editor may attach the open file to any prompt, and that must not become a /command's argument.
    typed = [index for index, piece in enumerate(pieces) if piece.strip() and piece not in attached]
    command = _joined(pieces[typed[0] : typed[-1] + 1]) if typed else ""
    text = command if command_name(command) else _joined(pieces)
    data = "\n\n".join(f"{label} {content}" for label, content in attached.items())
    return Prompt(sendable(text), sendable(data), uploads)


def _joined(pieces: Sequence[str]) -> str:
    """Concatenate the pieces, with a line break wherever two words would run together."""
    text = ""
    for piece in pieces:
        text += f"\n{piece}" if text[-1:].strip() and piece[:1].strip() else piece
    return text


def _upload(block: object, label: str) -> Upload | None:
    """The block as an upload, or None unless it is an image, a document, audio or video."""
    match block:
        case schema.ImageContentBlock() | schema.AudioContentBlock():
            return Upload(name=label, media_type=sendable(block.mime_type), data=_decoded(block.data, label))
        case schema.EmbeddedResourceContentBlock(resource=schema.BlobResourceContents() as blob):
            name = sendable(_label(blob.uri))
            if media_type := type_of(name, sendable(blob.mime_type or "")):
                return Upload(name=name, media_type=media_type, data=_decoded(blob.blob, name))
        case schema.ResourceContentBlock() if block.uri.startswith("file:///"):
            path = sendable(unquote(urlsplit(block.uri).path))
            # Ignore the declared media type: editors declare TypeScript to be video.
            if type_of(path):
                return Upload(name=path, path=path)
    return None


def _decoded(data: str, name: str) -> bytes:
    try:
        return b64decode(data)
    except ValueError:
        raise UsageError(f"{name} is not in base64. Send the prompt without it.") from None


def _attachment(block: object) -> str:
    match block:
        case schema.ResourceContentBlock():
            return f"{_label(block.uri)} (a link: its content is not included)"
        case schema.EmbeddedResourceContentBlock(resource=schema.TextResourceContents() as file):
            return f"{_label(file.uri)}\n{fenced(file.text)}"
        case schema.EmbeddedResourceContentBlock(resource=schema.BlobResourceContents() as blob):
            with suppress(ValueError):
                return f"{_label(blob.uri)}\n{fenced(b64decode(blob.blob).decode('utf-8-sig'))}"
            raise UsageError(
                f"{_label(blob.uri)} is neither text nor media that Blitz knows. Send the prompt without it."
            )
    raise UsageError("Blitz does not know this kind of content. Send the prompt without it.")


def _label(uri: str) -> str:
    if not uri.startswith("file:///"):
        return uri
    parts = urlsplit(uri)
    return unquote(parts.path) + (f"#{parts.fragment}" if parts.fragment else "")


def text_content(markdown: str) -> schema.ContentToolCallContent:
    return schema.ContentToolCallContent(content=schema.TextContentBlock(text=markdown))
