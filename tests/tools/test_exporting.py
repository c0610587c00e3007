import re
from pathlib import Path
from urllib.parse import quote

import pypdfium2
import pytest

from blitzd.core.errors import ToolError
from blitzd.formats.export.parsing import parse
from blitzd.tools.export import ExportPdf
from tests.support.manuscripts import MARKUP, SAMPLE, png

LONG_TABLE = "\n| Day | Ships |\n|-|-|\n" + "| Monday | 3 |\n" * 45
SVG = '<svg xmlns="http://www.w3.org/2000/svg" width="80" height="40">{}</svg>'


async def test_a_pdf_holds_everything_within_its_margins_and_names_what_it_lacks(bench):
    bench.write("docs/img/wide chart.png", png(1800, 300))
    bench.write("docs/cut.png", png(300, 300)[:200])
    bench.write("dot.png", png(9, 9))
    bench.write("docs/odd.svg", '<?xml version="1.0" encoding="odd"?><svg/>')
    drawing = quote(SVG.format('<rect width="80" height="40"/>'))
    bench.write("docs/linked.svg", SVG.format('<image href="../../outside.png"/>'))
    bench.write("../outside.png", png(9, 9))
    left_out = {
        "cut.png": "damaged",
        "odd.svg": "damaged",
        "gone.png": "No such file",
        "linked.svg": "other files",
        "../../outside.png": "outside the workspace",
        "https://example.invalid/a.png": "never fetched",
    }
    images = " ".join(f"![alt{number}]({name})" for number, name in enumerate(left_out))
    images += f" ![](/dot.png) ![](data:image/svg+xml,{drawing}) [a file](file:///unshown)"
    # The fonts that come with the typesetter end before these scripts.
    sample = re.sub("[\u0590-\u06ff\u3000-\ud7af\uff00-\uffef]", "", SAMPLE)
    text = f"{sample}{LONG_TABLE}\n{images} \U0010fffd {'W' * 150}\n"
    bench.write("docs/report.md", "\ufeff" + text.replace("\n", "\r\n"))

    result = await bench.call(ExportPdf(path="docs/report.md", output="out/report.PDF"))

    assert "No font on this machine has \U0010fffd (U+10FFFD), so" in result.text
    assert len(result.text.splitlines()) == 2 + len(left_out)
    for name, why in left_out.items():
        assert re.search(f"Image {name} is replaced by its alt text: .*{why}", result.text)
    pdf = pypdfium2.PdfDocument(bench.root / "out/report.PDF")
    pages = [" ".join(page.get_textpage().get_text_bounded().split()) for page in pdf]
    words = " ".join(pages)
    for expected in (MARKUP, "1. Survey it 2. Hire", "7. Paint 8. Open", "☑ Permit", "☐ Lights", "[alt5]"):
        assert expected in words
    for expected in ("Привет", "κόσμε", "List<String>", "words are shown"):
        assert expected in words
    assert "unshown" not in words
    assert all("Day Ships" in page for page in pages if "Monday" in page)
    assert sum("Monday" in page for page in pages) > 1
    assert pdf.get_metadata_value("Title") == "Harbour report"
    assert [mark.get_title() for mark in pdf.get_toc()] == ["Summary", "Lists", "Tables", "Languages"]
    drawn = [thing for page in pdf for thing in page.get_objects()]
    assert sum(isinstance(thing, pypdfium2.PdfImage) for thing in drawn) == 3
    assert max(thing.get_bounds()[2] for thing in drawn) < 595 - 65


async def test_a_refused_export_changes_nothing(bench):
    for name, content in {
        "a.md": "# A",
        "a.pdf": "notes",
        "signed.pdf": "%PDF, and signed since",
        "b.md": b"\xff\xfe",
        "c.md": "x" * (2**20 + 1),
    }.items():
        bench.write(name, content)
    (bench.root / "link.pdf").symlink_to("a.md")
    bench.seen["signed.pdf"] = "the digest of the last export"
    before = bench.files()

    for path, output, why in [
        ("a.md", "link.pdf", "the source itself"),
        ("a.md", "b.md", "ends in .pdf"),
        ("a.md", "a.pdf", "is not a .pdf file inside"),
        ("a.md", "signed.pdf", "has changed since"),
        ("a.md", "../new.pdf", "outside the workspace"),
        ("b.md", "new.pdf", "not UTF-8"),
        ("c.md", "new.pdf", "1 MiB limit"),
        ("gone.md", "new.pdf", "does not exist"),
    ]:
        assert why in await bench.error(ExportPdf(path=path, output=output))
    assert bench.files() == before


@pytest.mark.parametrize(
    ("text", "why"), [("> " * 200 + "x", "9 deep at line 1"), ("|a" * 21 + "\n" + "|-" * 21, "20 columns")]
)
def test_what_no_page_could_hold_is_refused(text, why):
    with pytest.raises(ToolError, match=why):
        parse(text, {})


async def test_a_pdf_takes_other_scripts_from_the_machines_fonts(bench, lack):
    if not any(Path("/usr/share/fonts").rglob("NotoSansCJK*")):
        lack("Noto's fonts are not installed")
    bench.write("report.md", SAMPLE)

    result = await bench.call(ExportPdf(path="report.md", output="report.pdf"))

    pdf = pypdfium2.PdfDocument(bench.root / "report.pdf")
    words = " ".join(page.get_textpage().get_text_bounded() for page in pdf)
    assert "No font" not in result.text
    assert [word in words for word in ("世界", "こんにちは", "안녕하세요")] == [True] * 3
    hebrew = [
        text.get_charbox(index)[0]
        for text in (page.get_textpage() for page in pdf)
        for index in range(text.count_chars())
        if text.get_text_range(index, 1) == "ש"
    ]
    assert min(hebrew) > 595 / 2
