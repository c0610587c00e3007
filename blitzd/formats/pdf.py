"""The text of a PDF."""

from contextlib import closing
from pathlib import Path

from blitz.text import sendable
from blitzd.core.errors import ToolError


def pdf_text(source: Path | bytes, first: int = 1, max_chars: int = 2**22) -> tuple[list[str], int]:
    """The text of the pages from `first` on, until it reaches `max_chars`, and the total page count.

    Call it through `in_child_process`.
    """
    import pypdfium2

    pages, size = [], 0
    try:
        with closing(pypdfium2.PdfDocument(source)) as document:
            for index in range(first - 1, len(document)):
                if document.get_formtype():
                    # A form's filled-in values count as text only once the page is flattened and reloaded.
                    with closing(document[index]) as page:
                        pypdfium2.raw.FPDFPage_Flatten(page, pypdfium2.raw.FLAT_NORMALDISPLAY)
                with closing(document[index]) as page:
                    pages.append(sendable(page.get_textpage().get_text_bounded().replace("\r\n", "\n")))
                size += len(pages[-1])
                if size >= max_chars:
                    break
            return pages, len(document)
    except pypdfium2.PdfiumError as error:
        locked = "password" in str(error)
        raise ToolError("The PDF needs a password." if locked else "It is damaged, or no PDF.") from None
