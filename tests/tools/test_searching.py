import os

import pytest

from blitzd.tools import grep
from blitzd.tools.glob import Glob
from blitzd.tools.grep import Grep


@pytest.mark.parametrize(
    ("pattern", "found"),
    [
        ("*.py", ".hidden/c.py a.py src/b.py src/deep/d.py"),
        ("./*.py", "a.py"),
        ("src/*.py", "src/b.py"),
        ("src/**/*.{py,ts}", "src/[id]/e.ts src/b.py src/deep/d.py"),
        ("**/deep/**", "src/deep/d.py"),
        ("src/[id]/?.ts", "src/[id]/e.ts"),
        ("build/*", "build/f.py"),
    ],
)
async def test_glob(bench, pattern, found):
    for name in [
        "a.py",
        "src/b.py",
        ".hidden/c.py",
        "src/deep/d.py",
        "src/[id]/e.ts",
        "build/f.py",
        ".git/g.py",
    ]:
        bench.write(name)
    bench.write(".gitignore", "build\n")
    assert (await bench.text(Glob(pattern=pattern))).split() == found.split()


async def test_the_ignored_files_are_gits(bench):
    bench.git("init")
    bench.write(".git/info/exclude", "private\n")
    rules = [
        "# c",
        "*.log",
        "!keep.log",
        "/top",
        "out/",
        "!out/in",
        "a/**",
        "!a/keep",
        "**/x/y",
        "\\#h",
        "t  ",
        "[^a]z",
    ]
    bench.write(".gitignore", "\r\n".join(rules))
    bench.write("sub/.gitignore", "!*.log\n/local\n")
    bench.write("only/.gitignore", "*\n!*/\n!*.c\n")
    names = [
        "e.log",
        "keep.log",
        "top",
        "out/in",
        "a/keep",
        "a/b/c",
        "x/y",
        "#h",
        "t",
        "az",
        "bz",
        "private",
        "local",
    ]
    for folder in ("", "sub/", "sub/more/", "only/"):
        for name in [*names, "d/out", "d/m.c"]:
            bench.write(folder + name)
    by_git = bench.git("ls-files", "--others", "--exclude-standard").splitlines()
    assert sorted((await bench.text(Glob(pattern="**"))).splitlines()) == sorted(by_git)


async def test_a_linked_worktree_has_its_repositorys_excludes(bench):
    main = bench.root.parent / "main"
    bench.git("init", str(main))
    bench.git("-C", str(main), "-c", "user.name=T", "-c", "user.email=t@t", "commit", "--allow-empty", "-m.")
    bench.git("-C", str(main), "worktree", "add", "--detach", str(bench.root))
    (main / ".git/info/exclude").write_text("private\n")
    for name in ("private", "public"):
        bench.write(name, "hit\n")

    assert await bench.text(Glob(pattern="**")) == "public"
    assert await bench.text(Grep(pattern="hit")) == "public:1:hit"


async def test_grep_searches_the_workspaces_own_text(bench):
    (bench.root.parent / "other").write_text("hit\n")
    (bench.root / "link").symlink_to("../other")
    (bench.root / "up").symlink_to("..")
    os.mkfifo(bench.root / "pipe")
    for name in ("-", ".env", ".git/config", "src/a.log", "src/b: c"):
        bench.write(name, "miss\nhit\n")
    bench.write("binary", b"hit\n\0")
    bench.write("dos", b"\xef\xbb\xbfhit\r\ncaf\xe9\r\nhit")
    bench.write(".gitignore", "*.log\n")

    result = await bench.call(Grep(pattern="^hit$"))

    assert result.text.splitlines() == ["-:2:hit", ".env:2:hit", "dos:1:hit", "dos:3:hit", "src/b: c:2:hit"]
    assert result.brief == "5 matches"
    assert await bench.text(Grep(pattern="hit", path="src")) == "src/b: c:2:hit"
    assert await bench.text(Grep(pattern="hit", path="src/a.log")) == "src/a.log:2:hit"


@pytest.mark.parametrize(
    "pattern",
    ["--force", "(?i)FORCE", r"(?<=--)force", r"[[:space:]]-+\w+", "é", r"\A\p{L} ", r"(-)\1", r"(?<!\s)é"],
)
async def test_patterns(bench, pattern):
    bench.write("f", "other\né --force\n")
    assert await bench.text(Grep(pattern=pattern)) == "f:2:é --force"


@pytest.mark.parametrize(
    ("path", "glob"), [(None, "*.py"), (None, "!*.js"), ("src", "src/*.py"), ("src", "./*.py")]
)
async def test_grep_with_a_glob(bench, path, glob):
    bench.write("src/a.py", "x")
    bench.write("src/a.js", "x")
    assert await bench.text(Grep(pattern="x", path=path, glob=glob)) == "src/a.py:1:x"


async def test_no_match_and_a_bad_pattern_are_told_apart(bench):
    bench.write("f", "a\n")
    assert (await bench.text(Grep(pattern="b"))).startswith("No matches.")
    assert "not a valid regular expression" in await bench.error(Grep(pattern="call("))


async def test_output_is_bounded(bench):
    bench.write("a", "x" * 3_000_000)
    for name in "bcd":
        bench.write(name, "x\n" * 100_000)
    lines = (await bench.text(Grep(pattern="x"))).splitlines()
    assert lines[0] == f"a:1:{'x' * 300}… [line cut]"
    assert lines[199:] == [
        "b:199:x",
        "[These are the first 200 matches. Narrow the pattern, path or glob for the rest.]",
    ]


async def test_a_pattern_that_never_ends_is_stopped(bench, monkeypatch):
    monkeypatch.setattr(grep, "_SECONDS", 0.3)
    bench.write("f", "a" * 100 + "!\n")
    result = await bench.call(Grep(pattern=r"(a|aa)+$"))
    assert result.failed
    assert "Stopped after" in result.text


async def test_a_pattern_that_would_take_gigabytes_is_refused(bench):
    assert "repeats too often" in await bench.error(Grep(pattern="((a{999}){999}){999}"))


@pytest.mark.parametrize(
    "pattern",
    ['"{e}', "/users/{id}", r"get[\s\S]*users[\s\S]*id", r"A{16}|\w{36}|b{40}|c{48}|(\d{1,3}\.){3}|users"],
)
async def test_everyday_patterns_match_only_their_line(bench, pattern):
    line = 'get(f"{e}/users/{id}")'
    bench.write("f", "get other\n" * 3000 + line)
    assert await bench.text(Grep(pattern=pattern)) == f"f:3001:{line}"
