"""Some pages of a PDF, in the form that a model takes. Call it through `in_child_process`."""

import io
from dataclasses import dataclass
from pathlib import Path

from blitz.media import PDF
from blitz.v1.events_pb2 import Media
from blitzd.core.errors import ToolError
from blitzd.core.model import PICTURE_SIZE
from blitzd.formats.pdf import pdf_text
from blitzd.formats.pictures import MAX_PICTURES, MAX_SIDE, picture

TEXT_BYTES = 30_000
_MAX_PAGES = 20
_MAX_BYTES = 10 * 2**20


@dataclass(frozen=True)
class Excerpt:
    text: str
    last: int
    total: int
    media: tuple[bytes, ...] = ()
    """Serialized Media messages, since the messages themselves can't be pickled."""


def pdf_excerpt(
    source: Path | bytes, first: int, last: int | None, input_media: frozenset[str], room: int
) -> Excerpt:
    """As many pages from `first` on as fit in `room`, which is in the units of `media_size`."""
    texts, total = pdf_text(source, first, max_chars=2**17)
    if not texts:
        raise ToolError(f"It ends at page {total}.")
    pages = {n: text.strip() for n, text in enumerate(texts, first) if last is None or n <= last}
    native = _as_pdf(source, pages, total, room) if "pdf" in input_media else None
    return native or _as_text(source, pages, total, room, takes_images="image" in input_media)


def _as_pdf(source: Path | bytes, pages: dict[int, str], total: int, room: int) -> Excerpt | None:
    import pypdfium2

    sizes = {number: len(text.encode()) + PICTURE_SIZE for number, text in pages.items()}
    numbers = _fitting(sizes, room)[:_MAX_PAGES]
    with pypdfium2.PdfDocument(source) as document:
        while numbers:
            # Copy even a whole file: providers refuse an encrypted PDF, even one that needs no password.
            with pypdfium2.PdfDocument.new() as copy:
                copy.import_pages(document, [number - 1 for number in numbers])
                copy.save(saved := io.BytesIO())
            if saved.tell() <= _MAX_BYTES:
                blank = "[It has no text. view_document shows such a page to a model that takes pictures.]"
                text = "\n\n".join(_headed(number, pages[number] or blank) for number in numbers)
                media = Media(media_type=PDF, data=saved.getvalue(), text=text, pages=len(numbers))
                return Excerpt("", numbers[-1], total, (media.SerializeToString(),))
            numbers = numbers[: len(numbers) // 2]
    return None


def _as_text(
    source: Path | bytes, pages: dict[int, str], total: int, room: int, *, takes_images: bool
) -> Excerpt:
    blank = (
        "[It has no text, so it is shown as a picture.]"
        if takes_images
        else "[It has no text, and may be a scan.]"
    )
    texts = {number: _headed(number, text or blank) for number, text in pages.items()}
    numbers = _fitting({n: len(text.encode()) + 2 for n, text in texts.items()}, min(room, TEXT_BYTES))
    scans = [number for number in numbers if takes_images and not pages[number]]
    max_pictures = min(max(room // PICTURE_SIZE, 1), MAX_PICTURES)
    if len(scans) > max_pictures:
        numbers = numbers[: numbers.index(scans[max_pictures])]
    pictures = tuple(_render_page(source, number).SerializeToString() for number in scans[:max_pictures])
    return Excerpt("\n\n".join(texts[number] for number in numbers), numbers[-1], total, pictures)


def _fitting(sizes: dict[int, int], room: int) -> list[int]:
    """The first pages that fit in `room`, and at least one."""
    numbers: list[int] = []
    for number, size in sizes.items():
        room -= size
        if room < 0 and numbers:
            break
        numbers.append(number)
    return numbers


def _headed(number: int, text: str) -> str:
    return f"[Page {number}]\n{text}"


def _render_page(source: Path | bytes, number: int) -> Media:
    import pypdfium2

    with pypdfium2.PdfDocument(source) as document:
        page = document[number - 1]
        image = page.render(scale=MAX_SIDE / max(page.get_size())).to_pil()
        image.save(saved := io.BytesIO(), "BMP")
    return picture(saved.getvalue())
