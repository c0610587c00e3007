"""A manuscript as a PDF. The file's text reaches Typst only inside string literals."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from blitzd.core.errors import ToolError
from blitzd.formats.export.figures import Figure, figures_of, placeholder
from blitzd.formats.export.manuscript import (
    HEIGHT,
    WIDTH,
    Block,
    Code,
    Exported,
    Heading,
    Item,
    Listing,
    Manuscript,
    Paragraph,
    Quote,
    Span,
    Table,
    is_rtl,
    plain,
    words_of,
)

_LONG_WORD = 40
_MARKS = {"strong": "strong", "em": "emph", "s": "strike"}
_CHARACTERS_SHOWN = 12


def to_pdf(manuscript: Manuscript, images: Mapping[str, bytes]) -> Exported:
    import typst

    figures, faults = figures_of(images)
    writer = _TypstWriter(manuscript, figures)
    body = writer.document()
    look = f'#let cjk = "{_cjk_region(body)}"\n' + files(__package__).joinpath("look.typ").read_text("utf-8")
    with TemporaryDirectory() as root:
        for name, content in writer.files.items():
            Path(root, name).write_bytes(content)
        compiler = typst.Compiler(root=root, font_paths=typst.Fonts())
        try:
            pdf = compiler.compile(f"{look}\n{body}".encode())
        except typst.TypstError as error:
            raise ToolError(f"It could not be typeset: {error.message}. Simplify it.") from None
        lacking = _without_glyphs(compiler, look, body)
    assert isinstance(pdf, bytes)
    return Exported(pdf, faults, [_font_note(lacking)] if lacking else [])


class _TypstWriter:
    def __init__(self, manuscript: Manuscript, figures: Mapping[str, Figure]) -> None:
        self._manuscript = manuscript
        self._figures = figures
        self.files: dict[str, bytes] = {}
        self._names = {source: f"image{number}" for number, source in enumerate(figures)}

    def document(self) -> str:
        manuscript = self._manuscript
        title, author = manuscript.front.get("title", ""), manuscript.front.get("author", "")
        lines = [f"set document(title: {_string(manuscript.title)}, author: {_string(author)})"]
        if manuscript.front:
            masthead = f"masthead({_string(title)}, {_string(manuscript.byline)})"
            lines.append(f"directed({_direction(is_rtl(title or author))}, {masthead})")
        return "#{\n" + "\n".join([*lines, self._blocks(manuscript.blocks, rtl=False)]) + "\n}"

    def _blocks(self, blocks: list[Block], rtl: bool) -> str:
        parts = ["[]"]
        for block in blocks:
            own = is_rtl(words_of(block), rtl)
            made = self._block(block, own)
            if own != rtl:
                made = f"directed({_direction(own)}, {made})"
                # A wrapped heading would no longer stay with what follows it.
                made = f"block(sticky: true, above: 2em, {made})" if isinstance(block, Heading) else made
            parts += [made, "parbreak()"]
        return "{" + "\n".join(parts) + "}"

    def _block(self, block: Block, rtl: bool) -> str:
        match block:
            case Paragraph([Span(image=source)]) if source in self._figures:
                return f"align(center, {self._spans(block.spans)})"
            case Paragraph():
                return self._spans(block.spans)
            case Heading():
                number = self._manuscript.anchors[block.anchor]
                return f"[#heading(level: {block.level}, {self._spans(block.spans)})<h{number}>]"
            case Code():
                language = _string(block.language) if block.language else "none"
                return f"raw({_string(block.text)}, block: true, lang: {language})"
            case Quote():
                return f'quoted("{"right" if rtl else "left"}", {self._blocks(block.blocks, rtl)})'
            case Listing():
                return self._listing(block, rtl)
            case Table():
                return self._table(block, rtl)
        return "rule"

    def _listing(self, listing: Listing, rtl: bool) -> str:
        def body(item: Item) -> str:
            blocks = self._blocks(item.blocks, rtl)
            if item.done is None:
                return blocks
            return f"grid(columns: (1.2em, 1fr), tick({str(item.done).lower()}), {blocks})"

        kind = "list(" if listing.start is None else f"enum(start: {listing.start}, "
        if listing.start is None and all(item.done is not None for item in listing.items):
            kind += "marker: [], body-indent: 0pt, "
        return f"listed({kind}tight: false, ..{_array(map(body, listing.items))}))"

    def _table(self, table: Table, rtl: bool) -> str:
        columns, size = len(table.alignments), table.text_size
        # Typst gives each column an equal share if it needs one, so only a longer word can overflow.
        long_word = max(3, int((WIDTH / columns / size - 1.1) / 0.5))

        def cell(spans: list[Span]) -> str:
            own = is_rtl(plain(spans), rtl)
            made = self._spans(spans, long_word)
            return made if own == rtl else f"{{set text(dir: {_direction(own)}); {made}}}"

        head = _array(map(cell, table.rows[0]))
        cells = _array(cell(spans) for row in table.rows[1:] for spans in row)
        return f"tabled({size}pt, {_array(table.alignments)}, {head}, {cells})"

    def _spans(self, spans: list[Span], long_word: int = _LONG_WORD) -> str:
        return "{" + ";".join(["[]", *(self._span(span, long_word) for span in spans)]) + "}"

    def _span(self, span: Span, long_word: int) -> str:
        if span.image is None:
            kind = "raw" if "code" in span.marks else "text"
            made = "{" + ";gap;".join(f"{kind}({_string(p)})" for p in _pieces(span.text, long_word)) + "}"
        elif figure := self._figures.get(span.image):
            name, width = self._names[span.image], figure.width_within(WIDTH, HEIGHT)
            self.files[name] = figure.content
            made = f'picture("{name}", {width:.2f}pt, {_string(span.text)})'
        else:
            return self._span(placeholder(span), long_word)
        for mark in sorted(span.marks & _MARKS.keys()):
            made = f"{_MARKS[mark]}({made})"
        if span.link in self._manuscript.anchors:
            return f"link(<h{self._manuscript.anchors[span.link]}>, {made})"
        return f"link({_string(span.link)}, {made})" if span.link[:1] not in ("", "#") else made


def _direction(rtl: bool) -> str:
    return "rtl" if rtl else "ltr"


def _string(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def _array(values: Iterable[str]) -> str:
    return "(" + "".join(f"{value}," for value in values) + ")"


def _pieces(text: str, long_word: int) -> list[str]:
    """Split the text where an overlong word may break. Scripts that join their letters are left whole."""
    words = re.finditer(f"[!-~\u00c0-\u024f\u0370-\u0482]{{{long_word + 1},}}", text)
    step = min(long_word, 8)
    cuts = [cut for word in words for cut in range(word.start() + step, word.end() - 1, step)]
    return [text[start:end] for start, end in zip([0, *cuts], [*cuts, len(text)], strict=True)]


def _cjk_region(text: str) -> str:
    """The region whose CJK fonts to prefer, since each region draws the same ideograph differently."""
    if re.search("[ぁ-ヺ]", text):
        return "JP"
    return "KR" if re.search("[가-힣]", text) else "SC"


def _without_glyphs(compiler: Any, look: str, text: str) -> list[str]:
    """The characters that no font has. Typst names them only for PDF/A, so compile a probe as PDF/A."""
    import typst

    characters = sorted(c for c in set(text) if not c.isascii() and unicodedata.category(c)[0] != "Z")
    probe = "\n".join([look, *(f"#par({_string(character)})" for character in characters)])
    try:
        compiler.compile(probe.encode(), pdf_standards="a-2b", timestamp=0)
    except typst.TypstError as error:
        named = set(re.findall(r'`"(.+?)"` could not be displayed', error.diagnostic))
        return [c for c in characters if c in named or f"\\u{{{ord(c):x}}}" in named]
    return []


def _font_note(lacking: list[str]) -> str:
    shown = ", ".join(f"{character} (U+{ord(character):04X})" for character in lacking[:_CHARACTERS_SHOWN])
    more = f" and {len(lacking) - _CHARACTERS_SHOWN:,} more" if len(lacking) > _CHARACTERS_SHOWN else ""
    return (
        f"No font on this machine has {shown}{more}, so the PDF shows boxes there. Reword the text, use "
        "export_docx, or have a font installed (on Debian: fonts-noto-core, fonts-noto-cjk, "
        "fonts-noto-color-emoji) and export again."
    )
