import os
import stat

import pytest

from blitzd.core.effects import Write
from blitzd.fs.files import digest
from blitzd.tools.editing.draft import EDIT_BYTES
from blitzd.tools.file_edits import CreateFile, DeleteFile, DeleteSnippet, ReplaceInFile
from blitzd.tools.read_file import ReadFile

BOM = b"\xef\xbb\xbf"


def edit(old, new, path="f", **more):
    return ReplaceInFile(path=path, old_text=old, new_text=new, **more)


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"a\r\nb\nc\r\n", "b", "B", b"a\r\nB\nc\r\n"),
        (b"a\r\nb\nc\r\nd\n", "a\nb\nc\nd", "a\nb\nC\nd", b"a\r\nb\nC\r\nd\n"),
        (b"a\r\nb\r\n", "a\nb", "a\nnew\nb", b"a\r\nnew\r\nb\r\n"),
        (b"a\r\nb", "b", "b\nc", b"a\r\nb\r\nc"),
        (b"a\r\nb\r\n", "a\r\nb", "x\r\ny", b"x\r\ny\r\n"),
        (b"a\r\nb\r\n", "\nb", "", b"a\r\n"),
        (BOM + b"a\nb\n", "a", "A", BOM + b"A\nb\n"),
        (BOM + b"a\n", "\ufeffa", "\ufeffA", BOM + b"A\n"),
        (b"caf\xe9\nb\n", "b", "é", b"caf\xe9\n\xc3\xa9\n"),
        (b"caf\xe9 = 1\n", "caf\ufffd = 1", "caf\ufffd = 2", b"caf\xe9 = 2\n"),
        (b"a\x0cb\rc\xe2\x80\xa8d\n", "d", "\\1", b"a\x0cb\rc\xe2\x80\xa8\\1\n"),
    ],
)
async def test_an_edit_keeps_every_other_byte(bench, before, old, new, after):
    file = bench.write("f", before)
    await bench.call(edit(old, new))
    assert file.read_bytes() == after


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        ("f {\n\ta\n}\n", "    a", "    if b {\n        a\n    }", "f {\n\tif b {\n\t\ta\n\t}\n}\n"),
        (
            "\tif {\n\t\ta\n\t}\n",
            "  if {\n    a\n",
            "  if {\n    a\n      b\n",
            "\tif {\n\t\ta\n\t\t\tb\n\t}\n",
        ),
        ("\tif x:\n\t\ty\n", "if x:\n    y", "if x:\n    y\nz", "\tif x:\n\t\ty\n\tz\n"),
        ("\t\tif x:\n\t\t\ty\n", "x:\n            y", "w:\n            z", "\t\tif w:\n\t\t\tz\n"),
        ("    if x:\n        y\n", "\tif x:\n\t\ty", "\tif x:\n\t\tz", "    if x:\n        z\n"),
        ("a:\n  b:\n    c\n", "a:\n    b:\n        c", "a:\n    b:\n            d", "a:\n  b:\n      d\n"),
        ("a  \r\n\tb\r\n", "a\n    b\n", "a\n    c\n", "a  \r\n\tc\r\n"),
        ("a\n\tb\n\tc\n", "\n    b\n    ", "\n    x\n\n    ", "a\n\tx\n\n\tc\n"),
    ],
)
async def test_other_indentation_is_applied_in_the_files_own(bench, before, old, new, after):
    file = bench.write("f", before)
    assert "whitespace" in await bench.text(edit(old, new))
    assert file.read_bytes() == after.encode()


async def test_lines_that_nest_differently_are_no_match(bench):
    bench.write("f", "\tif x:\n\t\ta\n\tb\n")
    assert "nearest" in await bench.error(edit("    if x:\n        a\n        b", "c"))


@pytest.mark.parametrize(
    ("content", "old", "where"),
    [
        ("x\ny\nx\n", "x", "lines 1, 3"),
        ("\tx\n\tx\n", "  x", "lines 1, 2"),
        ("}\n}\n}\n", "}\n}", "lines 1, 2"),
    ],
)
async def test_an_ambiguous_match_is_refused_with_its_lines(bench, content, old, where):
    file = bench.write("f", content)
    assert where in await bench.error(edit(old, "z"))
    assert file.read_text() == content


async def test_replace_all(bench):
    file = bench.write("f", "aaa\r\naa\n")
    result = await bench.call(edit("aa", "b\nc", replace_all=True))
    assert file.read_bytes() == b"b\r\nca\r\nb\nc\n"
    assert result.brief == "+4 -2"


async def test_a_miss_shows_the_nearest_text_even_in_the_largest_file(bench):
    filler = b"result = compute(alpha, beta, gamma) + something_else(delta)\n" * 540_000
    bench.write("f", filler + b"def total(cart):\n    return sum(cart.prices)\n")
    error = await bench.error(edit("def total(basket):\n    return sum(cart.price)", "x"))
    assert error.endswith("540001\tdef total(cart):\n540002\t    return sum(cart.prices)")


async def test_edits_that_mean_nothing_are_refused(bench):
    bench.write("f", "a\n")
    assert "empty" in await bench.error(edit("", "x"))
    assert "nothing" in await bench.error(edit("a", "a"))
    assert "Nothing in the file is like it" in await bench.error(edit("unrelated", "x"))


async def test_a_file_past_the_limit_is_refused(bench):
    os.truncate(bench.write("f"), EDIT_BYTES + 1)
    assert "32 MiB" in await bench.error(edit("a", "b"))


async def test_many_changes_in_a_large_file_give_a_bounded_diff(bench):
    bench.write("f", "".join(f"old {n % 7}\nsame\n" for n in range(30_000)))
    result = await bench.call(edit("old", "new", replace_all=True))
    assert result.brief == "+30000 -30000"
    assert len(result.diff) < 70_000


async def test_two_edits_land_and_keep_links_and_mode(bench):
    script = bench.write("run.sh", "one\ntwo\n")
    script.chmod(0o755)
    (bench.root / "link").symlink_to("run.sh")
    await bench.call(edit("one", "1", "link"))
    (bench.root / "hard").hardlink_to(script)
    await bench.call(edit("two", "2", "run.sh"))

    assert bench.files() == dict.fromkeys(["run.sh", "link", "hard"], b"1\n2\n")
    assert (bench.root / "link").is_symlink()
    assert stat.S_IMODE(script.stat().st_mode) == 0o755


async def test_a_preview_shows_the_diff_and_changes_nothing(bench):
    file = bench.write("f", "a\nb\n")
    preview = await edit("b", "c").preview(bench.context)
    assert (preview.format, preview.text) == ("diff", "--- a/f\n+++ b/f\n@@ -1,2 +1,2 @@\n a\n-b\n+c\n")
    assert file.read_text() == "a\nb\n"

    result = await bench.call(edit("b", "c"))
    assert result.diff == preview.text
    assert [(f.path, f.digest, f.changed) for f in result.files] == [("f", digest(b"a\nc\n"), True)]


async def test_create_makes_folders_and_may_replace_a_file_never_read(bench):
    bench.write("old", BOM + b"x\r\n")
    await bench.call(CreateFile(path="a/b/new", content="x\n"))
    await bench.call(CreateFile(path="empty", content=""))
    await bench.call(CreateFile(path="old", content="y\nz\n"))
    assert bench.files() == {"a/b/new": b"x\n", "empty": b"", "old": BOM + b"y\r\nz\r\n"}


async def test_someone_elses_change_is_not_overwritten_even_after_an_edit(bench):
    file = bench.write("f", "a\n")
    await bench.call(ReadFile(path="f"))
    file.write_text("a\ntheirs\n")

    assert "other changes" in await bench.text(edit("a", "b"))
    assert "changed since" in await bench.error(CreateFile(path="./f", content="mine"))
    assert "changed since" in await bench.error(DeleteFile(path="f"))
    assert file.read_text() == "b\ntheirs\n"

    await bench.call(ReadFile(path="f"))
    await bench.call(CreateFile(path="f", content="mine"))
    await bench.call(CreateFile(path="f", content="mine again"))


async def test_delete_snippet(bench):
    file = bench.write("f", "a\r\nb\r\nc\r\n")
    await bench.call(DeleteSnippet(path="f", text="b\n"))
    assert file.read_bytes() == b"a\r\nc\r\n"


async def test_deleting_a_link_leaves_its_target(bench):
    bench.write("target", "x")
    (bench.root / "link").symlink_to("target")
    assert DeleteFile(path="link").effects(bench.context) == [Write(bench.root / "link")]
    result = await bench.call(DeleteFile(path="link"))
    assert bench.files() == {"target": b"x"}
    assert [(file.path, file.digest) for file in result.files] == [("link", "")]


async def test_folders_and_pipes_are_refused(bench):
    os.mkfifo(bench.root / "pipe")
    (bench.root / "folder").mkdir()
    for path, words in [("pipe", "Not a regular file"), ("folder", "is a folder")]:
        for tool in (
            edit("a", "b", path),
            CreateFile(path=path, content=""),
            DeleteFile(path=path),
            ReadFile(path=path),
        ):
            assert words in await bench.error(tool)


async def test_a_lone_surrogate_is_written_as_valid_text(bench):
    await bench.call(CreateFile(path="f", content="a\udce9\ud800"))
    assert bench.files() == {"f": "a\ufffd\ufffd".encode()}
