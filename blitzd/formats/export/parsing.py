"""From Markdown to a manuscript."""

import re
from collections.abc import Iterator
from dataclasses import replace
from html.parser import HTMLParser
from typing import TYPE_CHECKING, cast
from urllib.parse import unquote

from blitzd.core.errors import ToolError
from blitzd.formats.export.manuscript import (
    Alignment,
    Block,
    Code,
    Heading,
    Item,
    Listing,
    Manuscript,
    Paragraph,
    Quote,
    Rule,
    Span,
    Table,
    plain,
)

if TYPE_CHECKING:
    from markdown_it.tree import SyntaxTreeNode as Node

# As many levels as a Word list has.
MAX_DEPTH = 9
MAX_COLUMNS = 20

# XML can hold none of these characters, even if the source spelled one as an entity.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ufeff\ufffe\uffff]")
_TASK = re.compile(r"\[([ xX])\](\s+|$)")
_BREAKING_TAG = re.compile("p|div|li|tr|summary|dt|dd|pre|h[1-6]")
_TAG = re.compile(
    f"{_BREAKING_TAG.pattern}|a|abbr|b|blockquote|body|br|center|code|del|details|dl|em|figcaption|figure|"
    "font|hr|html|i|img|ins|kbd|mark|ol|picture|s|script|small|source|span|strong|style|sub|sup|table|"
    "tbody|td|th|thead|u|ul"
)


def parse(text: str, front: dict[str, str]) -> Manuscript:
    from markdown_it import MarkdownIt
    from markdown_it.tree import SyntaxTreeNode

    # Past `maxNesting` the parser silently drops text, so it must be higher than MAX_DEPTH.
    parser = MarkdownIt("commonmark", {"maxNesting": 50}).enable(["table", "strikethrough"])
    # The default leaves `file:` links and SVG data as raw text. `_destination` picks the live links.
    parser.validateLink = lambda url: True  # type: ignore[method-assign]
    reader = _Reader(Manuscript({key: _clean(value) for key, value in front.items()}))
    reader.manuscript.blocks = reader.blocks(SyntaxTreeNode(parser.parse(text)), 0)
    return reader.manuscript


class _Reader:
    def __init__(self, manuscript: Manuscript) -> None:
        self.manuscript = manuscript

    def blocks(self, parent: "Node", depth: int) -> list[Block]:
        if depth > MAX_DEPTH:
            raise ToolError(f"Lists and quotes nest more than {MAX_DEPTH} deep{_at(parent)}. Flatten them.")
        blocks = (self._block(node, depth) for node in parent.children)
        return [block for block in blocks if block != Paragraph([])]

    def _block(self, node: "Node", depth: int) -> Block:
        match node.type:
            case "heading":
                spans = self._spans(node)
                return Heading(int(node.tag[1]), spans, self._anchor(plain(spans)))
            case "fence" | "code_block":
                language = "".join(node.info.lower().split()[:1])
                return Code(_clean(node.content).removesuffix("\n").expandtabs(4), language)
            case "blockquote":
                return Quote(self.blocks(node, depth + 1))
            case "bullet_list" | "ordered_list":
                start = int(node.attrs.get("start", 1)) if node.type == "ordered_list" else None
                return Listing([_item(self.blocks(item, depth + 1)) for item in node.children], start)
            case "table":
                return self._table(node)
            case "hr":
                return Rule()
        return Paragraph(self._spans(node))

    def _table(self, node: "Node") -> Table:
        rows = [row.children for part in node.children for row in part.children]
        if len(rows[0]) > MAX_COLUMNS:
            raise ToolError(f"The table{_at(node)} has more than {MAX_COLUMNS} columns. Split it.")
        sides = [str(cell.attrs.get("style", "start")).removeprefix("text-align:") for cell in rows[0]]
        return Table(cast(list[Alignment], sides), [[self._spans(cell) for cell in row] for row in rows])

    def _spans(self, node: "Node") -> list[Span]:
        spans = [replace(span, text=_clean(span.text)) for span in _inline(node, Span(""))]
        self.manuscript.images += [span.image for span in spans if span.image is not None]
        return [span for span in spans if span.text or span.image is not None]

    def _anchor(self, title: str) -> str:
        """Register a unique anchor for a heading, spelled as on GitHub."""
        anchor = stem = "#" + re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
        repeats = 0
        while anchor in self.manuscript.anchors:
            repeats += 1
            anchor = f"{stem}-{repeats}"
        self.manuscript.anchors[anchor] = len(self.manuscript.anchors)
        return anchor


def _inline(node: "Node", style: Span) -> Iterator[Span]:
    match node.type:
        case "text":
            yield replace(style, text=node.content)
        case "code_inline":
            yield replace(style, text=node.content, marks=style.marks | {"code"})
        case "softbreak" | "hardbreak":
            yield replace(style, text=" " if node.type == "softbreak" else "\n")
        case "image":
            alt = plain(span for child in node.children for span in _inline(child, style))
            yield replace(style, text=alt, image=str(node.attrs["src"]))
        case "html_inline" | "html_block":
            yield from _Html(style).read(node.content, is_block=node.type == "html_block")
        case _:
            if node.type in ("strong", "em", "s"):
                style = replace(style, marks=style.marks | {node.type})
            elif node.type == "link":
                style = replace(style, link=_destination(str(node.attrs["href"])))
            for child in node.children:
                yield from _inline(child, style)


def _destination(href: str) -> str:
    """A link's target. Empty for a link to a file, which would lead nowhere once the document is sent on."""
    if href.startswith("#"):
        return unquote(href).lower()
    return href if href.lower().startswith(("http://", "https://", "mailto:", "tel:")) else ""


def _item(blocks: list[Block]) -> Item:
    match blocks:
        case [Paragraph([first, *rest]), *others] if not first.marks and (box := _TASK.match(first.text)):
            opening = Paragraph([replace(first, text=first.text[box.end() :]), *rest])
            return Item([opening, *others], box[1] != " ")
    return Item(blocks, None)


class _Html(HTMLParser):
    """Keeps the text, line breaks and images of HTML. What only looks like a tag, as `List<T>`, stays."""

    def __init__(self, style: Span) -> None:
        super().__init__()
        self._style = style
        self._spans: list[Span] = []

    def read(self, html: str, *, is_block: bool) -> list[Span]:
        self.feed(html)
        self.close()
        spans = self._spans
        for end in (0, -1) if is_block else ():
            while spans and spans[end].image is None and not spans[end].text.strip():
                del spans[end]
        return spans

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        written, given = self.get_starttag_text() or "", dict(attrs)
        if not _TAG.fullmatch(tag) or re.fullmatch("<[A-Z]>", written):
            self._add(written)
        elif tag == "img":
            self._spans.append(
                replace(self._style, text=given.get("alt") or "", image=given.get("src") or "")
            )
        elif tag == "br":
            self._add("\n")

    def handle_startendtag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.handle_starttag(tag, attrs)

    def handle_endtag(self, tag: str) -> None:
        if not _TAG.fullmatch(tag):
            self._add(f"</{tag}>")
        elif _BREAKING_TAG.fullmatch(tag):
            self._add("\n")
        elif tag in ("td", "th"):
            self._add(" ")

    def handle_data(self, data: str) -> None:
        if self.cdata_elem not in ("script", "style"):
            at_start = not self._spans or self._spans[-1].text == "\n"
            self._add(re.sub(r"[ \t\n]+", " ", data.lstrip() if at_start else data))

    def _add(self, text: str) -> None:
        if text:
            self._spans.append(replace(self._style, text=text))


def _clean(text: str) -> str:
    return _CONTROLS.sub("", text)


def _at(node: "Node") -> str:
    return f" at line {node.map[0] + 1}" if node.map else ""
