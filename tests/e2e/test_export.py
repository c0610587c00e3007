import docx

from tests.support.manuscripts import MARKUP, SAMPLE, png
from tests.support.model_server import call, say


async def test_a_word_file_has_real_styles_obeys_read_rules_and_can_be_undone(blitz, model):
    blitz.write("report.md", SAMPLE + "\n![The plans](secret.png)\n")
    (blitz.workspace / "img").mkdir()
    for name in ("img/wide chart.png", "secret.png"):
        (blitz.workspace / name).write_bytes(png(1800, 300))
    blitz.commit_all()
    model.script(call("export_docx", path="report.md", output="report.docx"), say("Done."))

    run = await blitz.run(rules={"deny": ["read(secret.png)"]})

    assert "a rule restricts reading it" in str(await blitz.events(run.id, "tool_finished"))
    document = docx.Document(blitz.workspace / "report.docx")
    by_text = {paragraph.text: paragraph for paragraph in document.paragraphs}
    styles = {"Harbour report": "Title", "Lists": "Heading 2", "make pier": "Code", "Nor a dry one.": "Quote"}
    assert {text: by_text[text].style.name for text in styles} == styles
    assert {MARKUP, "[The plans]"} <= by_text.keys()

    def numbering(text):
        own, root = by_text[text]._p.pPr.numPr, document.part.numbering_part.element
        definition = root.num_having_numId(own.numId.val).abstractNumId.val
        level = f"w:abstractNum[@w:abstractNumId={definition}]/w:lvl[@w:ilvl={own.ilvl.val}]"
        return definition, *root.xpath(f"{level}/w:start/@w:val | {level}/w:lvlText/@w:val")

    lists = [numbering(text) for text in ("Dredge the channel", "Survey it", "Paint", "Permit granted")]
    assert [each[1:] for each in lists] == [("1", "%1."), ("1", "%2."), ("7", "%1."), ("1", "☑")]
    assert len({each[0] for each in lists}) == 4
    assert numbering("Open") == numbering("Paint")
    (traffic,) = (paragraph for text, paragraph in by_text.items() if text.startswith("Traffic"))
    marked = [
        [r.text for r in traffic.runs if getattr(r.font, mark)] for mark in ("bold", "italic", "strike")
    ]
    assert marked == [["12%"], ["fewer"], ["three"]]
    links = [link.address or link.fragment for link in traffic.hyperlinks]
    assert links == ["https://example.com/port?a=1&b=2", *by_text["Tables"]._p.xpath("*/@w:name")]
    assert by_text["שורה שנייה"]._p.xpath("w:pPr/w:bidi")
    assert by_text["שורה שנייה"].runs[0].font.rtl
    (table,) = document.tables
    assert table.rows[0]._tr.xpath("w:trPr/w:tblHeader")
    assert table.rows[1]._tr.xpath(".//w:jc/@w:val") == ["left", "center", "right"]
    (chart,) = document.inline_shapes
    assert (round(chart.width.pt), chart._inline.docPr.get("descr")) == (451, "Tonnes by month")

    await blitz.cli("undo", run.id)
    assert not (blitz.workspace / "report.docx").exists()
