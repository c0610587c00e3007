"""Fills a Word document. It imports python-docx, so only `word.py` loads it, in the child process."""

import io
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from docx.opc.constants import RELATIONSHIP_TYPE
from docx.oxml.ns import qn
from docx.shared import Pt
from docx.text.paragraph import Paragraph as WordParagraph

from blitzd.formats.export.figures import Figure, placeholder
from blitzd.formats.export.manuscript import (
    HEIGHT,
    WIDTH,
    Block,
    Code,
    Heading,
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
from blitzd.formats.export.word_styles import INDENT, Numbering, add_property, element

_RTL_LETTERS = "\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc"
_RTL_RUN = re.compile(f"([{_RTL_LETTERS}](?:[{_RTL_LETTERS}\\W]*[{_RTL_LETTERS}])?)")
_BOXES = {True: "☑", False: "☐", None: ""}


@dataclass(frozen=True)
class _BlockContext:
    style: str = "Normal"
    indent: int = 0
    lists: int = 0
    rtl: bool = False


class WordWriter:
    def __init__(self, document: Any, manuscript: Manuscript, figures: Mapping[str, Figure]) -> None:
        self._document = document
        self._manuscript = manuscript
        self._figures = figures
        self._numbering = Numbering(document)
        # Cached, since python-docx searches all styles, or the whole body, on each request for these.
        self._style_id = cache(lambda name: document.styles[name].style_id)
        self._end = document.element.body.sectPr

    def write(self) -> None:
        manuscript = self._manuscript
        for style, text in (("Title", manuscript.front.get("title")), ("Subtitle", manuscript.byline)):
            if text:
                self._paragraph([Span(text)], _BlockContext(style))
        self._blocks(manuscript.blocks, _BlockContext())

    def _blocks(self, blocks: list[Block], outer: _BlockContext) -> None:
        for block in blocks:
            within = replace(outer, rtl=is_rtl(words_of(block), outer.rtl))
            match block:
                case Paragraph():
                    self._paragraph(block.spans, within)
                case Heading():
                    made = self._paragraph(block.spans, replace(within, style=f"Heading {block.level}"))
                    number = self._manuscript.anchors[block.anchor]
                    made._p.append(element("bookmarkStart", id=number, name=f"_h{number}"))
                    made._p.append(element("bookmarkEnd", id=number))
                case Code():
                    self._paragraph([], _BlockContext("Code", within.indent)).add_run(block.text)
                case Quote():
                    self._blocks(block.blocks, replace(within, style="Quote", indent=within.indent + INDENT))
                case Listing():
                    self._listing(block, within)
                case Table():
                    self._table(block, within)
                case _:
                    self._paragraph([], replace(within, style="Rule"))

    def _listing(self, listing: Listing, outer: _BlockContext) -> None:
        within = replace(outer, indent=outer.indent + INDENT, lists=outer.lists + 1)
        is_bulleted = listing.start is None
        style = "List Bullet" if is_bulleted else "List Number"
        if outer.style == "Quote":
            style = "Quote"
        number = cache(lambda box: self._numbering.new(listing.start, outer.lists, within.indent, box))
        for item in listing.items:
            spans, rest, box = [], item.blocks, _BOXES[item.done]
            if rest and isinstance(rest[0], Paragraph):
                spans, rest = rest[0].spans, rest[1:]
            if box and not is_bulleted:
                spans, box = [Span(f"{box} "), *spans], ""
            made = self._paragraph(spans, replace(within, style=style))
            made.paragraph_format.first_line_indent = Pt(-INDENT)
            numbered = made._p.pPr.get_or_add_numPr()
            numbered.get_or_add_ilvl().val, numbered.get_or_add_numId().val = outer.lists, number(box)
            self._blocks(rest, within)

    def _table(self, table: Table, within: _BlockContext) -> None:
        made = self._document.add_table(0, len(table.alignments), "Table Grid")
        made.autofit = False
        if within.rtl:
            made.table_direction = 1
        indent = element("tblInd", w=within.indent * 20, type="dxa")
        made._tbl.tblPr.insert_element_before(indent, "w:tblLayout", "w:tblLook")
        widths = _widths(table, WIDTH - within.indent)
        for column, width in zip(made.columns, widths, strict=True):
            column.width = Pt(width)
        for index, cells in enumerate(table.rows):
            row = made.add_row()
            if index == 0:
                row._tr.get_or_add_trPr().append(element("tblHeader"))
            for cell, spans, side, width in zip(row.cells, cells, table.alignments, widths, strict=True):
                paragraph = cell.paragraphs[0]
                style = "Table Text" if index else "Table Heading"
                rtl = is_rtl(plain(spans), within.rtl)
                self._fill(paragraph, spans, _BlockContext(style, rtl=rtl), max(width - 11, 6))
                if side != "start":
                    # In a right-to-left paragraph, Word's "left" is the right.
                    mirrored = {"left": "right", "right": "left"}.get(side, side) if rtl else side
                    paragraph._p.pPr.append(element("jc", val=mirrored))
                if index == 0:
                    cell._tc.get_or_add_tcPr().append(
                        element("shd", val="clear", color="auto", fill="E9EEF5")
                    )
        if table.text_size < 10:
            for run in made._tbl.iter(qn("w:r")):
                run.get_or_add_rPr().sz_val = Pt(table.text_size)
        # An empty paragraph, since Word joins tables that touch and leaves no gap after a table.
        self._paragraph([], _BlockContext("No Spacing"))

    def _paragraph(self, spans: list[Span], within: _BlockContext) -> Any:
        self._end.addprevious(empty := element("p"))
        made = WordParagraph(empty, self._document)
        within = replace(within, rtl=is_rtl(plain(spans), within.rtl))
        self._fill(made, spans, within, WIDTH - within.indent)
        return made

    def _fill(self, paragraph: Any, spans: list[Span], within: _BlockContext, width: float) -> None:
        paragraph._p.style = self._style_id(within.style)
        if within.indent:
            paragraph.paragraph_format.left_indent = Pt(within.indent)
        if within.rtl:
            add_property(paragraph.paragraph_format, element("bidi"))
        for span in spans:
            if span.image is not None and (figure := self._figures.get(span.image)):
                runs = [paragraph.add_run()]
                shape = runs[0].add_picture(
                    io.BytesIO(figure.content), Pt(figure.width_within(width, HEIGHT))
                )
                shape._inline.docPr.set("descr", span.text)
                # LibreOffice would add a margin of its own.
                shape._inline.attrib.update({"distL": "0", "distR": "0"})
            else:
                runs = self._runs(paragraph, span if span.image is None else placeholder(span))
            if (link := self._link(span.link)) is not None:
                paragraph._p.append(link)
                for run in runs:
                    run._r.style = self._style_id("Hyperlink")
                    link.append(run._r)

    def _runs(self, paragraph: Any, span: Span) -> list[Any]:
        runs = []
        for index, text in enumerate(_RTL_RUN.split(span.text)):
            if not text:
                continue
            runs.append(run := paragraph.add_run(text))
            if "code" in span.marks:
                run._r.style = self._style_id("Inline Code")
            if "strong" in span.marks:
                run.font.bold = run.font.cs_bold = True
            if "em" in span.marks:
                run.font.italic = run.font.cs_italic = True
            if "s" in span.marks:
                run.font.strike = True
            if index % 2:
                run.font.rtl = True
        return runs

    def _link(self, target: str) -> Any:
        if target in self._manuscript.anchors:
            return element("hyperlink", anchor=f"_h{self._manuscript.anchors[target]}")
        if target[:1] in ("", "#"):
            return None
        link = element("hyperlink")
        link.set(
            qn("r:id"), self._document.part.relate_to(target, RELATIONSHIP_TYPE.HYPERLINK, is_external=True)
        )
        return link


def _widths(table: Table, room: float) -> list[float]:
    """Column widths in points. A narrow column gets what it needs, and the wide ones share the rest."""
    needs = [
        max(120 if any(span.image for span in cell) else 18 + 6.5 * len(plain(cell)) for cell in column)
        for column in zip(*table.rows, strict=True)
    ]
    for done, index in enumerate(sorted(range(len(needs)), key=needs.__getitem__)):
        needs[index] = min(needs[index], room / (len(needs) - done))
        room -= needs[index]
    return needs
