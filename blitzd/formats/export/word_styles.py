"""The styles and numbering of an exported Word file."""

from typing import Any

from docx import Document
from docx.enum.style import WD_STYLE_TYPE
from docx.enum.text import WD_ALIGN_PARAGRAPH
from docx.oxml import OxmlElement
from docx.oxml.ns import qn
from docx.shared import Mm, Pt, RGBColor

INDENT = 22
"""In points."""

# Word refuses a paragraph whose properties are out of the schema's order.
_FROM_BIDI = ("w:bidi", "w:spacing", "w:ind", "w:contextualSpacing", "w:jc", "w:outlineLvl", "w:rPr")
_BULLETS = "•\N{EN DASH}◦"


def element(tag: str, *children: Any, **attributes: object) -> Any:
    made = OxmlElement(f"w:{tag}", {qn(f"w:{key}"): str(value) for key, value in attributes.items()})
    made.extend(children)
    return made


def add_property(owner: Any, made: Any) -> None:
    """Give a paragraph or its style borders, shading or a direction, in that order."""
    owner.element.get_or_add_pPr().insert_element_before(made, *_FROM_BIDI)


def blank_document() -> Any:
    document: Any = Document()
    section = document.sections[0]
    section.page_width, section.page_height = Mm(210), Mm(297)
    section.left_margin = section.right_margin = section.top_margin = section.bottom_margin = Pt(72)
    footer = section.footer.paragraphs[0]
    footer.alignment = WD_ALIGN_PARAGRAPH.CENTER
    footer._p.append(element("fldSimple", element("r"), instr="PAGE"))

    styles = document.styles
    for name, size in (("Heading 1", 19), ("Heading 2", 15), ("Heading 3", 12.5)):
        styles[name].font.size = Pt(size)
    for level in range(1, 7):
        styles[f"Heading {level}"].font.color.rgb = RGBColor.from_string("1F3A5F")
        styles[f"Heading {level}"].paragraph_format.space_after = Pt(5)
    styles["Quote"].font.italic = styles["Quote"].font.cs_italic = False
    add_property(styles["Quote"].paragraph_format, _border("left", 18))

    code = _paragraph_style(styles, "Code", 0, 10)
    code.font.name, code.font.size, code.paragraph_format.line_spacing = "Consolas", Pt(9), 1
    add_property(code.paragraph_format, element("shd", val="clear", color="auto", fill="F5F5F5"))
    add_property(_paragraph_style(styles, "Rule", 0, 12).paragraph_format, _border("bottom", 6))
    _paragraph_style(styles, "Table Text", 3, 3).font.size = Pt(10)
    heading = styles.add_style("Table Heading", WD_STYLE_TYPE.PARAGRAPH)
    heading.base_style, heading.font.bold, heading.font.cs_bold = styles["Table Text"], True, True
    styles.add_style("Inline Code", WD_STYLE_TYPE.CHARACTER).font.name = "Consolas"
    link = styles.add_style("Hyperlink", WD_STYLE_TYPE.CHARACTER, builtin=True).font
    link.color.rgb, link.underline = RGBColor.from_string("0B57B0"), True
    return document


class Numbering:
    def __init__(self, document: Any) -> None:
        self._root = document.part.numbering_part.element
        self._first = self._root.num_lst[0]
        # List ids start above the template's own.
        self._last = 100

    def new(self, start: int | None, level: int, indent: int, marker: str = "") -> int:
        """Define a list and return its id. Only a new definition restarts the count in every reader."""
        self._last += 1
        levels = [
            element(
                "lvl",
                element("start", val=1 if start is None else start),
                element("numFmt", val="bullet" if start is None else "decimal"),
                element("lvlText", val=(marker or _BULLETS[each % 3]) if start is None else f"%{each + 1}."),
                element("pPr", element("ind", left=indent * 20, hanging=INDENT * 20)),
                ilvl=each,
            )
            for each in range(level + 1)
        ]
        self._first.addprevious(element("abstractNum", *levels, abstractNumId=self._last))
        self._first.addnext(element("num", element("abstractNumId", val=self._last), numId=self._last))
        return self._last


def _paragraph_style(styles: Any, name: str, before: int, after: int) -> Any:
    style = styles.add_style(name, WD_STYLE_TYPE.PARAGRAPH)
    style.base_style = styles["Normal"]
    style.paragraph_format.space_before, style.paragraph_format.space_after = Pt(before), Pt(after)
    return style


def _border(side: str, eighths: int) -> Any:
    return element("pBdr", element(side, val="single", sz=eighths, space=8, color="C8C8C8"))
