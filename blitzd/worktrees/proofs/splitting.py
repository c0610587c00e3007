"""Splitting a change into its code and its tests, as two git trees."""

import posixpath
import re
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from blitzd.fs.globs import GlobPattern
from blitzd.process.git import Git, join_paths
from blitzd.worktrees.proofs.conventions import (
    SOURCE,
    can_fail_a_test,
    defines_tests,
    doubtful_name,
    is_runner_config,
    is_test,
)
from blitzd.worktrees.proofs.mixed_files import is_mixed, with_tests_of
from blitzd.worktrees.proofs.scripts import scripts_of

# New tests may need a new package, and must not fail for the lack of it.
_DEPENDENCIES = re.compile(
    r"(^|/)(pyproject\.toml|package\.json|Cargo\.toml|go\.(mod|sum)|.*\.lockb?|.*-lock\.\w+|.*requirements.*\.txt)$"
)
_PROSE = re.compile(r"\.(md|rst|adoc)$")
_MAX_LOOKUPS = 200


@dataclass(frozen=True)
class _Entry:
    mode: str
    blob: str

    @property
    def exists(self) -> bool:
        return self.mode != "000000"


@dataclass
class Split:
    base: str
    whole: str
    code_only: str = ""
    """The tree of the change's code under the original tests."""
    tests_only: str = ""
    """The tree of the change's tests over the original code."""
    code_files: list[str] = field(default_factory=list)
    test_files: list[str] = field(default_factory=list)
    """The changed files of the test side. One that holds both is in both lists."""
    harness_files: list[str] = field(default_factory=list)
    """Those of `test_files` that are the check's own scripts, or the runner's settings."""
    only_adds_tests: bool = True


async def split_change(git: Git, base: str, whole: str, command: str, patterns: Sequence[str]) -> Split:
    """`base` and `whole` are trees. Any `patterns` name the tests, in place of the conventions."""
    changes = {
        path: (_Entry(each.old_mode, each.old_blob), _Entry(each.new_mode, each.new_blob))
        for path, each in (await git.changes(base, whole)).items()
    }
    scripts = await _scripts(git, base, command, changes)
    harness = {path for path in changes if path in scripts or is_runner_config(path)}
    if not patterns:
        tests = await _tests_among(git, base, changes)
    else:
        globs = [GlobPattern(each) for pattern in patterns for each in (pattern, f"{pattern.rstrip('/')}/")]
        tests = {path for path in changes if any(glob.matches(path) for glob in globs)}
    split, for_code, for_tests = Split(base, whole), {}, {}
    for path, (old, new) in changes.items():
        is_whole = path in tests or (path in harness and not is_mixed(path))
        code, test = (old, new) if is_whole else await _halves(git, path, old, new)
        for_code[path], for_tests[path] = code, test
        if code != old:
            split.code_files.append(path)
        if code != new:
            split.test_files.append(path)
            is_harness = path in harness or not (path in tests or path.endswith(".rs"))
            split.harness_files += [path] * is_harness
            split.only_adds_tests &= not (old.exists or is_harness)
    if split.test_files:
        for_tests |= {path: new for path, (_, new) in changes.items() if _DEPENDENCIES.search(path)}
    split.code_only = await _tree_with(git, base, for_code) if split.test_files else whole
    split.tests_only = await _tree_with(git, base, for_tests) if split.test_files else base
    return split


async def _scripts(git: Git, base: str, command: str, changes: Mapping[str, object]) -> set[str]:
    async def read(path: str) -> str:
        return (await git.run("cat-file", "blob", f"{base}:{path}")).out

    files = {*await git.paths("ls-tree", "-r", "--name-only", base), *changes}
    return await scripts_of(command, files, read)


async def _tests_among(git: Git, base: str, changes: Mapping[str, tuple[_Entry, _Entry]]) -> set[str]:
    """By their names or, for as many as can be looked up quickly, by what they hold and what names them."""
    tests = {path for path in changes if is_test(path)}
    unclear = [
        path
        for path in changes
        if "." in posixpath.basename(path)[1:] and not (_DEPENDENCIES.search(path) or _PROSE.search(path))
        if (doubtful_name(path) and SOURCE.search(path) if path in tests else not is_mixed(path))
    ]
    for path in sorted(unclear, key=lambda path: not changes[path][0].exists)[:_MAX_LOOKUPS]:
        old, new = changes[path]
        if await _serves_tests(git, base, path, old if old.exists else new, is_new=not old.exists):
            tests.add(path)
        else:
            tests.discard(path)
    return tests


async def _serves_tests(git: Git, base: str, path: str, entry: _Entry, *, is_new: bool) -> bool:
    async def readers(*search: str) -> set[str]:
        named = await git.run("grep", "-zlI", *search, base)
        return {each.partition(":")[2] for each in named.out.split("\0") if SOURCE.search(each)} - {path}

    folder, name = posixpath.split(path)
    if SOURCE.search(path) and entry.mode.startswith("100"):
        source = await git.raw("cat-file", "blob", entry.blob)
        if defines_tests(source):
            return True
        if word := doubtful_name(path):
            imports = (
                rf"(import|from|require|use)[^#]*[./ ]{re.sub(r'[^A-Za-z0-9_]', '.', word)}([^A-Za-z0-9_]|$)"
            )
            return all(map(is_test, await readers("-E", "-e", imports)))
        if not can_fail_a_test(source):
            return False
        # Go imports a folder, and other languages a file.
        name = f'/{folder}"' if path.endswith(".go") else name.partition(".")[0]
    # A data file or a helper for assertions, if tests name it and no code does.
    found = set() if is_new else await readers("-F", "-e", name)
    return bool(found) and all(map(is_test, found))


async def _halves(git: Git, path: str, old: _Entry, new: _Entry) -> tuple[_Entry, _Entry]:
    """The file with only the change's code, and with only the change's tests."""
    if not (is_mixed(path) and new.mode.startswith("100") and (old.mode.startswith("100") or not old.exists)):
        return new, old
    before = await git.raw("cat-file", "blob", old.blob) if old.exists else ""
    after = await git.raw("cat-file", "blob", new.blob)
    try:
        texts = with_tests_of(path, after, before), with_tests_of(path, before, after)
    except ValueError:
        # It can't be split, so all of it may be tests.
        return old, new
    known = {before: old, after: new}
    for text in texts:
        if text not in known:
            known[text] = _Entry(new.mode, await git.text("hash-object", "-w", "--stdin", input=text))
    return known[texts[0]], known[texts[1]]


async def _tree_with(git: Git, base: str, entries: Mapping[str, _Entry]) -> str:
    with tempfile.TemporaryDirectory(prefix="blitz-index-") as folder:
        git = git.with_env(GIT_INDEX_FILE=str(Path(folder, "index")))
        await git.raw("read-tree", base)
        # Deletions first, since a file may give way to a folder.
        ordered = sorted(entries.items(), key=lambda item: item[1].exists)
        lines = join_paths(f"{entry.mode} {entry.blob}\t{path}" for path, entry in ordered)
        await git.raw("update-index", "-z", "--index-info", input=lines)
        return await git.text("write-tree")
