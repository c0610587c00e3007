"""The width of text in terminal cells. The libraries for this are too slow to import for a plain list."""

from unicodedata import category, east_asian_width

_EMOJI_STYLE = "\ufe0f"


def cell_len(text: str) -> int:
    return len(text) if text.isascii() else sum(map(_cells, text))


def cut(text: str, width: int) -> str:
    """The longest start of `text` that fits."""
    for index, character in enumerate(text):
        if (width := width - _cells(character)) < 0:
            return text[:index]
    return text


def _cells(character: str) -> int:
    if category(character) in ("Mn", "Me", "Cf"):
        # These have no width, but the emoji selector widens the symbol before it.
        return int(character == _EMOJI_STYLE)
    return 2 if east_asian_width(character) in ("W", "F") else 1
