"""Splitting a text into pages by size."""


def split_pages(text: str, page_bytes: int, spare_bytes: int) -> list[str]:
    """Pages that join up to the text. Each ends at a newline, if that costs at most `spare_bytes`."""
    data, start, pages = text.encode(), 0, []
    while len(data) - start > page_bytes:
        limit = start + page_bytes
        end = data.rfind(b"\n", limit - spare_bytes, limit) + 1 or limit
        while data[end] & 0xC0 == 0x80:  # Inside a character.
            end -= 1
        pages.append(data[start:end].decode())
        start = end
    return [*pages, data[start:].decode()]
