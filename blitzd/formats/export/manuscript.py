"""The document model that the PDF and Word writers share."""

import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

Alignment = Literal["start", "left", "center", "right"]

WIDTH, HEIGHT = 451, 640
"""The size of a page's text area, in points."""


@dataclass(frozen=True)
class Span:
    text: str
    """A newline breaks the line. For an image, its alt text."""
    marks: frozenset[str] = frozenset()
    """Any of `strong`, `em`, `s` and `code`."""
    link: str = ""
    """An address, or `#` and a heading's anchor."""
    image: str | None = None


@dataclass(frozen=True)
class Paragraph:
    spans: list[Span]


@dataclass(frozen=True)
class Heading:
    level: int
    spans: list[Span]
    anchor: str


@dataclass(frozen=True)
class Code:
    text: str
    language: str


@dataclass(frozen=True)
class Quote:
    blocks: list["Block"]


@dataclass(frozen=True)
class Item:
    blocks: list["Block"]
    done: bool | None
    """Whether its checkbox is ticked. None if it has no checkbox."""


@dataclass(frozen=True)
class Listing:
    items: list[Item]
    start: int | None
    """The first item's number. None for bullets."""


@dataclass(frozen=True)
class Table:
    alignments: list[Alignment]
    rows: list[list[list[Span]]]
    """The first row is the header."""

    @property
    def text_size(self) -> int:
        """In points."""
        columns = len(self.alignments)
        if columns <= 6:
            return 10
        return 8 if columns <= 12 else 6


@dataclass(frozen=True)
class Rule:
    pass


Block = Paragraph | Heading | Code | Quote | Listing | Table | Rule


@dataclass
class Manuscript:
    front: dict[str, str]
    """The front matter's `title`, `author` and `date`, where present."""
    blocks: list[Block] = field(default_factory=list)
    images: list[str] = field(default_factory=list)
    anchors: dict[str, int] = field(default_factory=dict)
    """Heading anchor -> the heading's index."""

    @property
    def title(self) -> str:
        headings = (block for block in self.blocks if isinstance(block, Heading))
        return self.front.get("title") or next(map(words_of, headings), "")

    @property
    def byline(self) -> str:
        return " · ".join(self.front[key] for key in ("author", "date") if key in self.front)


@dataclass(frozen=True)
class Exported:
    content: bytes
    image_faults: dict[str, str]
    """Image source -> why the image was left out."""
    notes: list[str] = field(default_factory=list)


def plain(spans: Iterable[Span]) -> str:
    return "".join(span.text for span in spans)


def words_of(block: Block) -> str:
    match block:
        case Paragraph() | Heading():
            return plain(block.spans)
        case Quote():
            return " ".join(map(words_of, block.blocks))
        case Listing():
            return " ".join(words_of(inner) for item in block.items for inner in item.blocks)
        case Table():
            return " ".join(plain(cell) for row in block.rows for cell in row)
    return ""


def is_rtl(text: str, otherwise: bool = False) -> bool:
    """Whether the text runs right to left. By Unicode's rule, the first letter decides."""
    kinds = map(unicodedata.bidirectional, text)
    return next((kind != "L" for kind in kinds if kind in ("L", "R", "AL")), otherwise)
