"""A site's answer, in a form that a model can read."""

import asyncio

from blitz.text import one_line, sendable
from blitz.v1.events_pb2 import Media
from blitzd.core.errors import ToolError
from blitzd.formats.html import page_markdown
from blitzd.formats.pdf import pdf_text
from blitzd.formats.pictures import picture
from blitzd.process.child_process import in_child_process
from blitzd.web.messages import Reply

_PARSING_SECONDS = 60
_HTML = ("text/html", "application/xhtml+xml")


async def readable(url: str, reply: Reply) -> str | Media:
    """The reply's body as text or as a picture. Raises ToolError."""
    kind, body = reply.media_type, reply.body
    if kind == "application/pdf" or body.startswith(b"%PDF-"):
        return await _pdf(body)
    if kind.startswith("image/") and kind != "image/svg+xml":
        try:
            return await asyncio.to_thread(picture, body)
        except ValueError as error:
            raise ToolError(f"The picture can't be shown: {error}.") from None
    is_html = kind in _HTML or (
        not kind and body.lstrip()[:14].lower().startswith((b"<!doctype html", b"<html"))
    )
    text = await asyncio.to_thread(_decoded, reply, is_markup=is_html or kind.endswith("xml"))
    if is_html:
        markdown = await in_child_process(_PARSING_SECONDS, page_markdown, text, url)
        return markdown or "(The page holds no text. It may need scripts, and so a browser.)"
    return text


def _decoded(reply: Reply, *, is_markup: bool) -> str:
    from w3lib.encoding import html_to_unicode

    # Only markup can declare its own charset.
    charset = reply.charset or (None if is_markup else "utf-8")
    _, text = html_to_unicode(charset and f"{reply.media_type}; charset={charset}", reply.body)
    if "\0" in text[:8192] and not is_markup:
        kind = one_line(reply.media_type, 60) or "of no stated type"
        raise ToolError(f"It is {kind}, and no text, PDF or picture. Download it with a command.")
    return sendable(text)


async def _pdf(body: bytes) -> str:
    pages, count = await in_child_process(_PARSING_SECONDS, pdf_text, body)
    if not any(map(str.strip, pages)):
        raise ToolError("The PDF holds no text, and may be a scan. Download it, and use view_document.")
    parts = [f"[PDF page {number} of {count}]\n{text}" for number, text in enumerate(pages, 1)]
    if len(pages) < count:
        parts.append("[The rest is too long, and left out.]")
    return "\n\n".join(parts)
