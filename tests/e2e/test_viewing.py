import base64
import io
import json
import wave
from dataclasses import replace

import docx
import pypdfium2
import pytest
from acp import RequestError, schema
from PIL import Image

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
    return f'[model_settings."test/m"]\ntakes = {json.dumps(kinds)}\n{more}\n'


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
        picture = parts(sent, "image_url")[0]["image_url"]["url"]
        file = parts(sent, "file")[0]["file"]
        document = file["file_data"]
        assert (file["filename"], document.partition(",")[0]) == ("paper.pdf", "data:application/pdf;base64")
        audio = parts(sent[-1], "input_audio")[0]["input_audio"]
        assert (sent[-1]["role"], audio["format"], decoded(audio["data"])) == ("user", "wav", wav(3))
    else:
        picture = parts(sent, "image")[0]["source"]["data"]
        source = parts(parts(sent, "tool_result")[0]["content"], "document")[0]["source"]
        document = source.pop("data")
        assert source == {"type": "base64", "media_type": "application/pdf"}
        assert "test/m takes no audio" in model.requests[1].results[1]
    assert Image.open(io.BytesIO(decoded(picture))).size == (1568, 50)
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

    run = await blitz.run("Hear @talk.wav")

    last = model.requests[1]
    assert [words for words, result in zip(asked, last.results, strict=True) if words not in result] == []
    (scan,) = parts(last.body, "image_url")
    drawn = Image.open(io.BytesIO(decoded(scan["image_url"]["url"])))
    assert (drawn.width, drawn.convert("L").getextrema(), parts(last.body, "input_audio")) == (
        1568,
        (0, 255),
        [],
    )
    assert "test/m is not given talk.wav" in str(await blitz.events(run.id, "notice"))


async def test_audio_counts_by_its_length_against_a_cap_and_the_window(blitz, model):
    price = '[pricing."test/m"]\ninput_per_mtok = 1\noutput_per_mtok = 1'
    blitz.configure(takes("audio", more=f"context_window = 100000\n{price}"))
    blitz.write("talk.wav", wav(1400))
    capped = await blitz.run("Hear @talk.wav", limits={"max_cost_usd": 0.08})
    assert (capped.state, model.requests) == ("limited", [])

    # With no count from the server, Blitz goes by its own.
    listen = replace(call("view_media", path="talk.wav"), usage=(0, 0))
    model.script(listen, listen)
    model.respond(lambda _: say("Heard."))
    run = await blitz.run("Hear it twice")
    assert run.result == "Heard."
    assert [len(parts(model.requests[index].body, "input_audio")) for index in (1, -1)] == [1, 1]
    assert (await blitz.events(run.id, "context_compacted"))[0].method == "drop_outputs"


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
