import base64
import io
import json
import wave
from dataclasses import replace

import docx
import pypdfium2
import pytest
from acp import RequestError, schema
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from PIL import Image

from blitz.v1.events_pb2 import ContextCompacted, Media
from blitzd.agent.transcript import Context, Entry
from blitzd.core.model import ToolMessage
from blitzd.formats.export.figures import figures_of
from blitzd.formats.pdf import pdf_text
from blitzd.formats.pictures import picture
from blitzd.formats.word_text import word_pages
from tests.support.editor import open_editor
from tests.support.model_server import call, calls, error, say


def png(size=(3136, 100)):
    Image.new("RGB", size, "red").save(saved := io.BytesIO(), "PNG")
    return saved.getvalue()


def pdf(*pages):
    """A page for each text. An empty one has no text layer, as a scan has none."""
    font = "/Resources<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>"
    kids = " ".join(f"{3 + 2 * index} 0 R" for index in range(len(pages)))
    objects = ["<</Type/Catalog/Pages 2 0 R>>", f"<</Type/Pages/Kids[{kids}]/Count {len(pages)}>>"]
    for text in pages:
        drawn = f"BT/F 12 Tf 10 20 Td({text})Tj ET" if text else "10 10 50 20 re f"
        objects += [
            f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 400 50]{font}/Contents {len(objects) + 2} 0 R>>",
            f"<</Length {len(drawn)}>>stream\n{drawn}\nendstream",
        ]
    body = "".join(f"{number} 0 obj\n{each}\nendobj\n" for number, each in enumerate(objects, 1))
    with pypdfium2.PdfDocument(f"%PDF-1.4\n{body}trailer<</Root 1 0 R>>".encode()) as document:
        document.save(saved := io.BytesIO())
    return saved.getvalue()


def wav(seconds):
    with wave.open(saved := io.BytesIO(), "wb") as file:
        file.setparams((1, 1, 1000, 0, "NONE", ""))
        file.writeframes(bytes(1000 * seconds))
    return saved.getvalue()


def parts(value, kind):
    if isinstance(value, dict):
        return [value] if value.get("type") == kind else parts(list(value.values()), kind)
    return [part for each in value for part in parts(each, kind)] if isinstance(value, list) else []


def decoded(url):
    return base64.b64decode(url.rpartition(",")[2])


def takes(*kinds, more=""):
    return f'[model_settings."test/m"]\ninput_media = {json.dumps(kinds)}\n{more}\n'


@pytest.mark.parametrize("wire", ["openai", "anthropic"])
async def test_each_kind_reaches_the_model_in_its_providers_form(blitz, model, wire):
    blitz.configure(takes("image", "pdf", "audio"), protocol=wire)
    blitz.write("Shot.PNG", png())
    blitz.write("paper.pdf", pdf("alpha", "beta", "gamma"))
    blitz.write("talk.wav", wav(3))
    model.script(
        calls(call("view_document", path="paper.pdf", pages="2-3"), call("view_media", path="talk.wav")),
        say("Seen."),
    )

    run = await blitz.run("What is in @Shot.PNG?")

    assert run.result == "Seen."
    sent = model.requests[1].body["messages"]
    if wire == "openai":
        shot = parts(sent, "image_url")[0]["image_url"]["url"]
        file = parts(sent, "file")[0]["file"]
        document = file["file_data"]
        assert (file["filename"], document.partition(",")[0]) == ("paper.pdf", "data:application/pdf;base64")
        audio = parts(sent[-1], "input_audio")[0]["input_audio"]
        assert (sent[-1]["role"], audio["format"], decoded(audio["data"])) == ("user", "wav", wav(3))
    else:
        shot = parts(sent, "image")[0]["source"]["data"]
        source = parts(parts(sent, "tool_result")[0]["content"], "document")[0]["source"]
        document = source.pop("data")
        assert source == {"type": "base64", "media_type": "application/pdf"}
        assert "test/m takes no audio" in model.requests[1].results[1]
    assert Image.open(io.BytesIO(decoded(shot))).size == (1568, 50)
    with pypdfium2.PdfDocument(decoded(document)) as given:
        assert [page.get_textpage().get_text_bounded() for page in given] == ["beta", "gamma"]
    assert "beta" not in model.requests[1].text


async def test_a_pdf_that_is_refused_or_meets_another_model_goes_as_text(blitz, model):
    blitz.configure(takes("image", "pdf"))
    blitz.write("long.pdf", pdf(*(f"words {number}" for number in range(1, 23))))
    blitz.write("shot.png", png((8, 8)))
    model.script(
        error(400, message="Invalid value: 'file'. Supported: 'text', 'image_url'"), say("1"), say("2")
    )

    run = await blitz.run("Read @long.pdf and @shot.png")
    await blitz.run("More", session=run.session, model="test/other")

    first, *later = model.requests
    assert (len(parts(first.body, "file")), 'pages="21-"' in first.text) == (1, True)
    for request in later:
        assert (parts(request.body, "file"), len(parts(request.body, "image_url"))) == ([], 1)
        assert "[The text of long.pdf:]\n[Page 1]" in request.text
        assert ("[Page 20]\nwords 20" in request.text, "words 21" in request.text) == (True, False)
    warned = " ".join(notice.text for notice in await blitz.events(run.id, "notice"))
    assert ["pages 1-20 of 22" in warned, "test/m refused PDFs" in warned] == [True, True]
    logged = await blitz.cli("logs", run.id, "--json")
    assert ['"name": "long.pdf"' in logged.out, "JVBER" in logged.out] == [True, False]


async def test_a_model_that_takes_no_pdf_gets_text_scans_and_clear_refusals(blitz, model):
    blitz.write("scan.pdf", pdf("alpha", ""))
    blitz.write("talk.wav", wav(1))
    blitz.write("broken.png", b"nothing")
    with blitz.write("huge.pdf", b"").open("wb") as file:
        file.truncate(101 * 2**20)
    word = docx.Document()
    word.add_heading("Größe", 2)
    word.add_table(1, 2).cell(0, 1).text = "価格"
    word.add_paragraph("x" * 29_990)
    word.save(blitz.workspace / "plan.docx")
    asked = {
        "[Page 1]\nalpha\n\n[Page 2]\n[It has no text, so it is shown": call(
            "view_document", path="scan.pdf"
        ),
        '## Größe\n|  | 価格 |\n\n[Page 1 of 2. Go on with view_document, pages="2-".]': call(
            "view_document", path="plan.docx"
        ),
        "one page or one range": call("view_document", path="scan.pdf", pages="2-1"),
        "over 100 MiB": call("view_document", path="huge.pdf"),
        "It is damaged": call("view_image", path="broken.png"),
        "Use view_document": call("view_image", path="scan.pdf"),
        "Use view_media": call("read_file", path="talk.wav"),
        "takes no audio": call("view_media", path="talk.wav"),
    }
    model.script(calls(*asked.values()), say("Done."))

    run = await blitz.run("Hear @talk.wav, @team, and see @typo.png.")

    last = model.requests[1]
    assert [words for words, result in zip(asked, last.results, strict=True) if words not in result] == []
    (scan,) = parts(last.body, "image_url")
    drawn = Image.open(io.BytesIO(decoded(scan["image_url"]["url"])))
    assert (drawn.width, drawn.convert("L").getextrema(), parts(last.body, "input_audio")) == (
        1568,
        (0, 255),
        [],
    )
    warned = str(await blitz.events(run.id, "notice"))
    assert [each in warned for each in ("not given talk.wav", "@typo.png", "@team")] == [True, True, True]


async def test_audio_counts_by_its_length_against_a_cap_and_the_window(blitz, model):
    price = '[pricing."test/m"]\ninput_per_mtok = 1\noutput_per_mtok = 1\naudio_per_mtok = 11'
    blitz.configure(takes("audio", more=f"context_window = 100000\n{price}"))
    blitz.write("talk.wav", wav(1400))
    # Room for a whole window at the price of text.
    capped = await blitz.run("Hear @talk.wav", limits={"max_cost_usd": 0.4})
    assert (capped.state, model.requests) == ("limited", [])

    # With no count from the server, Blitz goes by its own.
    listen = replace(call("view_media", path="talk.wav"), usage=(0, 0))
    model.script(listen, listen)
    model.respond(lambda _: replace(say("Heard."), usage=(3000, 0), audio_tokens=2000))
    run = await blitz.run("Hear it twice")
    assert run.result == "Heard."
    assert (await blitz.events(run.id, "usage_recorded"))[-1].cost_usd == pytest.approx(0.023)
    assert [len(parts(model.requests[index].body, "input_audio")) for index in (1, -1)] == [1, 1]
    assert (await blitz.events(run.id, "context_compacted"))[0].method == "drop_outputs"


def test_dropped_audio_does_not_hide_new_text_from_a_caps_worst_case():
    context = Context()
    context.add(Entry(1, ToolMessage("a", "", media=[Media(media_type="audio/wav", seconds=100)])))
    context.count(1000)
    context.add(Entry(2, ToolMessage("b", "x" * 9000)))
    context.compact(ContextCompacted(method="drop_outputs", through_seq=1), "run-1")
    assert context.tokens_upper_bound >= 9000


@pytest.mark.long
async def test_an_editor_attaches_what_is_pasted_embedded_or_linked(blitz, model):
    linked = blitz.write("my shot.png", png((8, 8)))
    pasted = schema.ImageContentBlock(data=base64.b64encode(png((9, 9))).decode(), mime_type="image/png")
    blob = schema.BlobResourceContents(uri="file:///a.pdf", blob=base64.b64encode(pdf("alpha")).decode())
    model.script(say("One."), say("Two."))
    async with open_editor(blitz) as editor:
        await editor.new()
        await editor.prompt(pasted)
        await editor.prompt(
            schema.EmbeddedResourceContentBlock(resource=blob),
            schema.ResourceContentBlock(name="shot", uri=linked.as_uri()),
        )
        with pytest.raises(RequestError, match="It is damaged"):
            await editor.prompt(schema.ImageContentBlock(data="AAAA", mime_type="image/png"))

    pictures = [decoded(part["image_url"]["url"]) for part in parts(model.requests[1].body, "image_url")]
    assert [Image.open(io.BytesIO(each)).width for each in pictures] == [9, 8]
    assert "[Page 1]\nalpha" in model.requests[1].text


@pytest.mark.parametrize(
    "prepared",
    [lambda content: picture(content).data, lambda content: figures_of({"a": content})[0]["a"].content],
    ids=["for a model", "for an export"],
)
def test_deep_greys_and_a_photo_with_a_bad_tag_are_still_seen(prepared):
    Image.frombytes("I;16", (2, 1), b"\x00\x10\x00\xf0").save(deep := io.BytesIO(), "PNG")
    assert Image.open(io.BytesIO(prepared(deep.getvalue()))).convert("L").getextrema() == (0, 255)

    on_its_side, resolution_as_text = "120103000100000006000000", "1a0102000200000061000000"
    exif = b"Exif\0\0II*\0" + bytes.fromhex(f"080000000200{on_its_side}{resolution_as_text}00000000")
    Image.new("RGB", (9, 5)).save(photo := io.BytesIO(), "JPEG", exif=exif)
    assert Image.open(io.BytesIO(prepared(photo.getvalue()))).size == (5, 9)


def test_what_was_filled_in_or_tracked_is_part_of_a_documents_text():
    run = "<w:r><w:t>{}</w:t></w:r>".format
    box = f"<w:r><w:pict><w:txbxContent><w:p>{run('Note')}</w:p></w:txbxContent></w:pict></w:r>"
    changed = f"{run('$')}<w:moveFrom>{run(100)}</w:moveFrom><w:ins>{run(900)}</w:ins>"
    control = f"<w:sdtContent><w:p><w:pPr><w:numPr/></w:pPr>{changed}{box}</w:p></w:sdtContent>"
    word = docx.Document()
    word.element.body.insert(0, parse_xml(f"<w:sdt {nsdecls('w')}>{control}</w:sdt>"))
    word.save(saved := io.BytesIO())
    assert word_pages(saved.getvalue(), 100) == ["- $900\nNote"]

    form = b"""%PDF-1.4
1 0 obj <</Type/Catalog/Pages 2 0 R/AcroForm<</Fields[4 0 R]>>>> endobj
2 0 obj <</Type/Pages/Kids[3 0 R]/Count 1>> endobj
3 0 obj <</Type/Page/Parent 2 0 R/MediaBox[0 0 99 50]/Annots[4 0 R]>> endobj
4 0 obj <</Subtype/Widget/FT/Tx/T(name)/V(Ada)/F 4/Rect[0 0 99 50]/AP<</N 5 0 R>>>> endobj
5 0 obj <</Subtype/Form/BBox[0 0 99 50]/Length 28
/Resources<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>>>stream
BT/F 12 Tf 9 20 Td(Ada)Tj ET
endstream endobj
trailer<</Root 1 0 R>>"""
    assert pdf_text(form) == (["Ada"], 1)
