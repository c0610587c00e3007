import json
from dataclasses import replace

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output

from blitzd.core.errors import ToolError
from blitzd.tools.notebook_edit import NotebookEdit
from blitzd.tools.read_file import ReadFile

PNG = "iVBORw0KGgo" + "A" * 200
READ = ReadFile(path="a.ipynb")


def sample(minor=5):
    outputs = [
        new_output("stream", text="10%\r100%\n" + "".join(f"row {n}\n" for n in range(500))),
        new_output("display_data", {"image/png": PNG, "text/plain": "<Figure>"}),
        new_output("error", ename="KeyError", evalue="'x'", traceback=["\x1b[0;31mKeyError\x1b[0m in f"]),
    ]
    cells = [
        new_markdown_cell(f"# Café\n![a](data:image/png;base64,{PNG})", id="intro"),
        new_code_cell(
            "x = 1\nplot(x)", id="plot", execution_count=3, outputs=outputs, metadata={"tags": ["a"]}
        ),
        new_code_cell("x", id="1", execution_count=4, outputs=[new_output("stream", text="1\n")]),
    ]
    whole = json.loads(nbformat.writes(new_notebook(cells=cells, metadata={"z": 1, "a": "日本"})))
    if minor < 5:
        for cell in whole["cells"]:
            del cell["id"]
    return whole | {"nbformat_minor": minor}


def edit(action, **arguments):
    return NotebookEdit(path="a.ipynb", action=action, **arguments)


@pytest.mark.parametrize(
    ("minor", "saved"),
    [
        (5, lambda whole: json.dumps(whole, indent=1, ensure_ascii=False) + "\n"),
        (4, lambda whole: "\ufeff" + json.dumps(whole, indent="\t").replace("\n", "\r\n")),
        (0, lambda whole: json.dumps(whole, separators=(",", ":"), ensure_ascii=False)),
    ],
    ids=["jupyter", "windows", "one-line"],
)
async def test_edits_change_their_cell_and_no_other_byte(bench, minor, saved):
    whole = sample(minor)
    cells, path = whole["cells"], bench.write("a.ipynb", saved(whole))
    assert "Read it first" in await bench.error(edit("delete", number=1))
    await bench.call(READ)

    await bench.call(edit("replace", number=2, source="x = 2\nprint('é')"))
    cells[1] |= {"source": ["x = 2\n", "print('é')"], "outputs": [], "execution_count": None}
    assert path.read_bytes().decode() == saved(whole)

    for number, index in [(0, 0), (2, 2), (None, 5)]:
        await bench.call(edit("insert", number=number, cell_type="markdown", source="ü"))
        written = json.loads(path.read_bytes())["cells"][index]
        named = {"id": written["id"]} if minor == 5 else {}
        cells.insert(index, {"cell_type": "markdown", **named, "metadata": {}, "source": ["ü"]})
        assert path.read_bytes().decode() == saved(whole)

    await bench.call(edit("replace", number=5, cell_type="raw", source="x"))
    cells[4]["cell_type"] = "raw"
    del cells[4]["outputs"], cells[4]["execution_count"]
    assert path.read_bytes().decode() == saved(whole)
    assert nbformat.validator.isvalid(json.loads(path.read_bytes()))

    for number in (6, 3, 1, 1, 1, 1):
        await bench.call(edit("delete", number=number))
        del cells[number - 1]
        assert path.read_bytes().decode() == saved(whole)


async def test_a_notebook_reads_as_cells_with_short_plain_outputs(bench):
    path = bench.write("a.ipynb", json.dumps(sample()))

    text = await bench.text(READ)

    lines = [line.partition("\t")[2] for line in text.split("\n")[1:]]
    assert lines[3:8] == ["[cell 2, code, id=plot, execution 3]", "x = 1", "plot(x)", "[output]", "100%"]
    assert lines[-8:-4] == ["<Figure>", "[picture: image/png]", "KeyError in f", "[error: KeyError: 'x']"]
    assert "[465 lines left out]" in lines
    assert "iVBOR" not in text
    paged = await bench.text(ReadFile(path="a.ipynb", offset=5, limit=1))
    assert paged.endswith(f"]\n5\tx = 1\n[Lines 5-5 of {len(lines)}. Go on with offset=6.]")

    await bench.call(edit("replace", id="intro", source=f"# Tea\n{lines[2]}"))
    assert json.loads(path.read_text())["cells"][0]["source"][1] == f"![a](data:image/png;base64,{PNG})"


async def test_a_person_approves_a_diff_of_cells_and_gets_just_that(bench):
    path = bench.write("a.ipynb", json.dumps(sample()))
    call = edit("insert", id="plot", source='print("hi")')

    shown = await call.preview(bench.context)
    result = await call.run(replace(bench.context, approved=shown))

    new_id = json.loads(path.read_text())["cells"][2]["id"]
    assert f'\n+[cell, code, id={new_id}]\n+print("hi")\n [cell, code, id=1, execution 4]\n' in shown.text
    assert (result.diff, result.brief, result.files[0].changed) == (shown.text, "+2 -0", True)
    with pytest.raises(ToolError, match="changed while this waited"):
        await call.run(replace(bench.context, approved=shown))
    await bench.call(edit("delete", id=new_id))
    assert "Read it first" in await bench.error(edit("replace", number=1, source="x"))


async def test_a_wrong_call_says_why_and_changes_nothing(bench):
    whole = sample()
    whole["cells"][0]["metadata"]["scrolled"] = "never"
    whole["cells"][2]["id"] = "plot"
    bench.write("a.ipynb", json.dumps(whole))
    await bench.call(READ)
    bench.write("a.ipynb", json.dumps(whole, indent=1))
    before = bench.files()

    for call, why in [
        (edit("delete"), "needs the cell's id or number"),
        (edit("delete", number=4), "has 3 cells, and none with number 4"),
        (edit("delete", id="intro", number=2), "none with id 'intro' and number 2"),
        (edit("delete", id="plot"), "2 cells have that id"),
        (edit("replace", number=1), "needs source"),
        (edit("replace", number=3, source="x"), "change nothing"),
        (edit("replace", number=1, source="x", cell_type="code"), "would not be valid"),
        (edit("delete", number=1), "has changed since you last read it"),
        (NotebookEdit(path="a.py", action="insert", source="x"), "not a .ipynb file"),
        (NotebookEdit(path="b.ipynb", action="delete", number=1), "does not exist"),
    ]:
        assert why in await bench.error(call)
    assert bench.files() == before


async def test_a_damaged_notebook_reads_as_text_and_a_missing_one_is_made(bench):
    for content, why in [("<<<<<<< HEAD", "not JSON"), ('{"nbformat": 3}', "format 3"), ("[]", "lacks")]:
        path = bench.write("a.ipynb", content)
        note, line = (await bench.text(READ)).split("\n")
        assert why in note
        assert line == f"1\t{content}"
        assert why in await bench.error(edit("insert", source="x"))

    path.unlink()
    await bench.call(edit("insert", source="x"))
    assert path.read_text() == nbformat.writes(nbformat.read(path, 4)) + "\n"
    assert nbformat.validator.isvalid(json.loads(path.read_text()))
