import os
import re
import tracemalloc

from blitzd.fs.files import digest
from blitzd.tools.list_files import ListFiles
from blitzd.tools.read_file import ReadFile


async def test_lines_are_numbered_and_the_version_is_noted(bench):
    file = bench.write("f", b"\xef\xbb\xbfa\r\n\tcaf\xe9\x0cb\nc")
    result = await bench.call(ReadFile(path="f"))
    assert (result.text, result.brief) == ("1\ta\n2\t\tcaf\ufffd\x0cb\n3\tc", "3 lines")
    assert [(f.path, f.digest, f.changed) for f in result.files] == [("f", digest(file.read_bytes()), False)]


async def test_offset_and_limit(bench):
    bench.write("f", "a\nb\nc")
    assert (
        await bench.text(ReadFile(path="f", offset=2, limit=1))
        == "2\tb\n[Lines 2-2 of 3. Go on with offset=3.]"
    )
    assert await bench.text(ReadFile(path="f", offset=3, limit=1)) == "3\tc"
    assert "only 3 lines" in await bench.error(ReadFile(path="f", offset=4))


async def test_pages_join_up_to_the_whole_file(bench):
    lines = [f"é line {n} " * 4 for n in range(8000)]
    bench.write("f", "\n".join(lines) + "\n")
    read, offset = [], 1
    while offset:
        text = await bench.text(ReadFile(path="f", offset=offset))
        read += re.findall(r"^\d+\t(.*)", text, re.MULTILINE)
        offset = (more := re.search(r"offset=(\d+)", text)) and int(more[1])
    assert read == lines


async def test_a_huge_line_is_clipped_in_bounded_memory(bench):
    file = bench.write("f", "x" * 10_000)
    os.truncate(file, 100 << 20)
    with file.open("a") as end:
        end.write("\nlast\n")
    tracemalloc.start()
    text = await bench.text(ReadFile(path="f"))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert text == f"1\t{'x' * 2000}… [line cut]\n2\tlast"
    assert peak < 10 << 20


async def test_what_cannot_be_shown_is_explained(bench):
    bench.write("src/cart.py")
    bench.write("image", b"\x89PNG\0")
    assert await bench.text(ReadFile(path="src/cart.py")) == "[The file is empty.]"
    assert "binary" in await bench.error(ReadFile(path="image"))
    assert "Did you mean src/cart.py?" in await bench.error(ReadFile(path="Src/carts.py"))
    assert "read_file" in await bench.error(ListFiles(path="image"))


async def test_a_small_tree_is_listed_whole(bench):
    for name in (".git/config", "build/out", "src/b.py", "src/a/c.py"):
        bench.write(name)
    bench.write(".gitignore", "build/\n")
    (bench.root / "up").symlink_to("..")
    assert (await bench.text(ListFiles())).split() == [
        ".gitignore",
        "src/",
        "src/a/",
        "src/a/c.py",
        "src/b.py",
        "up",
    ]
    assert await bench.text(ListFiles(path="build")) == "build/out"


async def test_a_large_tree_is_listed_to_a_lesser_depth(bench):
    for n in range(600):
        bench.write(f"many/{n:03}")
    bench.write("z")
    assert await bench.text(ListFiles()) == "many/\nz"
    assert (await bench.text(ListFiles(path="many"))).endswith(
        "499\n[These are the first 500. Use glob for the rest.]"
    )
