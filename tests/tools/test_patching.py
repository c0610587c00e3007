import errno
import os

import pytest

from blitzd.fs import files
from blitzd.tools.apply_patch import ApplyPatch
from blitzd.tools.file_edits import CreateFile
from blitzd.tools.read_file import ReadFile

HEAD = "--- a/f\n+++ b/f\n"


def envelope(body):
    return f"*** Begin Patch\n{body}*** End Patch"


def update(body):
    return envelope(f"*** Update File: f\n{body}")


async def test_what_git_prints_applies(bench):
    long = "".join(f"line {n}\n" for n in range(30))
    start = {
        "edit": long,
        "gone": "x\n",
        "old name": long * 2,
        "crlf": "a\r\nb\r\n",
        "run": "x",
        "sql": "-- a\n",
    }
    for name, content in start.items():
        bench.write(name, content)
    bench.git("init")
    bench.git("add", ".")
    bench.git("commit", "-m", "start")
    for name in ("gone", "old name"):
        (bench.root / name).unlink()
    end = {"edit": long.replace("2\n", "two\n")[:-1], "sub/né w": long * 2 + "more\n", "crlf": "a\r\nc\r\n"}
    for name, content in {**end, "empty": "", "new": "a\r\nb\n", "sql": "++ b\n"}.items():
        bench.write(name, content)
    (bench.root / "run").chmod(0o755)
    wanted = bench.files()
    bench.git("add", ".")
    bench.git("commit", "-m", "end")
    patch = bench.git("format-patch", "--stdout", "-M", "-1")
    bench.git("reset", "--hard", "HEAD~")

    tool = ApplyPatch(patch=patch)
    result = await bench.call(tool)

    assert bench.files() == wanted
    assert os.access(bench.root / "run", os.X_OK)
    declared = {bench.workdir.relative(effect.path) for effect in tool.effects(bench.context)}
    assert declared == {file.path for file in result.files} == {*start, *wanted}


@pytest.mark.parametrize(
    ("before", "patch", "after"),
    [
        ("a\nb\nc\n", HEAD + "@@ -40,9 +40,1 @@\n a\n-b\n+B\n c\n", "a\nB\nc\n"),
        ("a\nb\nc\n", HEAD + "@@ -1,1 +1,1 @@\n a\n-b\n+B\n-c\n", "a\nB\n"),
        ("a\n\nb\n", "```diff\n--- f\n+++ f\n@@ ... @@\n a\n\n-b\n+B\n\n```\n", "a\n\nB\n"),
        ("x\nx\nx\n", HEAD + "@@ -2 +2 @@\n-x\n+y\n", "x\ny\nx\n"),
        ("a\nb\n", HEAD + "@@ -1,0 +2 @@\n+new\n", "a\nnew\nb\n"),
        ("a\nb\n", HEAD + "@@\n-b\n+B\n@@\n-a\n+A\n", "A\nB\n"),
        ("a", HEAD + "@@ -1 +1 @@\n-a\n\\ No newline at end of file\n+a\n", "a\n"),
        ("a", HEAD + "@@ -1 +1,2 @@\n a\n+b\n", "a\nb"),
        ("a\n", (HEAD + "@@ -1 +1 @@\n-a\n+b\n").replace("\n", "\r\n"), "b\n"),
        ("\ufeffa\r\nb\nc\r\n", update("-a\n+A\n+A2\n b\n c\n"), "\ufeffA\r\nA2\r\nb\nc\r\n"),
        ("f {\n\ta\n}\n", update(" f {\n     a\n+        b\n }\n"), "f {\n\ta\n\t\tb\n}\n"),
        ("def a():\n x\ndef b():\n x\n", update("@@ def b():\n- x\n+ y\n"), "def a():\n x\ndef b():\n y\n"),
        ("A\n f\n  x\nB\n f\n  x\n", update("@@ B\n@@ f\n-  x\n+  y\n"), "A\n f\n  x\nB\n f\n  y\n"),
        ("A\nx\ny\n", update("@@ A\n-x\n+X\n@@ A\n-y\n+Y\n"), "A\nX\nY\n"),
        ("x\ny\nx\n", update("@@\n-x\n+z\n*** End of File\n"), "x\ny\nz\n"),
        ("a\n", update("@@\n+b\n"), "a\nb\n"),
        ("a\nb\n", update("@@ a\n+new\n"), "a\nnew\nb\n"),
    ],
)
async def test_hunks_apply_as_models_write_them(bench, before, patch, after):
    bench.write("f", before)
    await bench.call(ApplyPatch(patch=patch))
    assert bench.files() == {"f": after.encode()}


async def test_an_envelope_adds_moves_and_deletes(bench):
    bench.write("old", "a\n").chmod(0o750)
    bench.write("gone", "x\n")
    bench.write("again", "1\n")
    body = (
        "*** Add File: d/new\n+one\n+\n+two\n\n*** Delete File: gone\n"
        "*** Update File: old\n*** Move to: d/moved\n@@\n-a\n+b\n"
        "*** Delete File: again\n*** Add File: again\n+2\n*** Add File: old\n+a\n"
    )
    await bench.call(ApplyPatch(patch=envelope(body)))
    assert bench.files() == {"d/new": b"one\n\ntwo\n", "d/moved": b"b\n", "again": b"2\n", "old": b"a\n"}
    assert (bench.root / "d/moved").stat().st_mode & 0o777 == 0o750


@pytest.mark.parametrize(
    ("patch", "words"),
    [
        (envelope("*** Add File: new\n+x\n*** Update File: f\n-the totol\n+y\n"), "2\tthe total"),
        (update("-x\n+y\n"), "lines 1, 3"),
        (update("@@ nowhere\n-x\n+y\n"), "@@ line"),
        (update("-the total\n+a\n@@\n-the total\n+b\n"), "Two hunks"),
        (update(" the total\n"), "changes nothing"),
        (update("the total\n+y\n"), "Line 3"),
        (envelope("*** Add File: f\n+x\n"), "already exists"),
        (envelope("*** Delete File: missing\n"), "does not exist"),
        ("*** Begin Patch\n*** Add File: new\n+half", "cut short"),
        (HEAD + "@@ -2 +2 @@\n-the total\nforgot the sign\n+y\n", "Line 5"),
        ("--- a/f\n+++ /dev/null\n@@ -1 +0,0 @@\n-x\n", "holds more"),
        ("diff --git a/l b/l\nnew file mode 120000\n", "links"),
        ("just words", "names no file"),
    ],
)
async def test_a_bad_patch_changes_nothing_and_says_why(bench, patch, words):
    bench.write("f", "x\nthe total\nx\n")
    tool = ApplyPatch(patch=patch)
    assert tool.summary()
    assert words in await bench.error(tool)
    assert bench.files() == {"f": b"x\nthe total\nx\n"}


async def test_a_failed_write_puts_everything_back(bench, monkeypatch):
    for name in ("edited", "deleted", "moved"):
        bench.write(name, "a\n")
    before, write = bench.files(), files.write_atomically

    def fill_the_disk(path, content):
        if path.name == "last":
            raise OSError(errno.ENOSPC, "No space left on device")
        write(path, content)

    monkeypatch.setattr(files, "write_atomically", fill_the_disk)
    body = (
        "*** Update File: edited\n-a\n+b\n*** Delete File: deleted\n*** Add File: x/y/new\n+n\n"
        "*** Update File: moved\n*** Move to: x/there\n-a\n+b\n*** Add File: last\n+n\n"
    )
    assert "No space" in await bench.error(ApplyPatch(patch=envelope(body)))
    assert bench.files() == before
    assert not (bench.root / "x").exists()


async def test_a_move_does_not_hide_someone_elses_change(bench):
    file = bench.write("f", "a\n")
    await bench.call(ReadFile(path="f"))
    file.write_text("theirs\n")
    assert "changed since" in await bench.error(
        ApplyPatch(patch=envelope("*** Delete File: f\n*** Add File: f\n+x\n"))
    )
    await bench.call(ApplyPatch(patch=update("*** Move to: g\n")))
    assert "changed since" in await bench.error(CreateFile(path="g", content="mine"))
