"""The files written in a worktree that no merge would take, since git ignores them.

A file counts if its ctime, which no command can set, is later than when the worktree was prepared.
"""

import asyncio
import filecmp
import os
import re
import stat
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from blitzd.fs import paths
from blitzd.fs.paths import kind, real, small_text
from blitzd.process.git import Git, join_paths, split_paths
from blitzd.undo.tree import is_file
from blitzd.worktrees import making
from blitzd.worktrees.agent_repository import AgentRepository
from blitzd.worktrees.changes import git_inside, submodules_of

MAX_SAVED_MIB = 50

_RESTORED = "restored"
"""A file in git's record of a worktree: the ignored files that came back when it was rebuilt."""
_TOOL_WRITES = "written-by-tools"
"""A file in the same record: the files that a file tool wrote. No build remakes those, in any folder."""

# Tools remake these caches from the sources.
_CACHE = re.compile(
    r"__pycache__|.*\.py[co]|\.(pytest|mypy|ruff|import_linter|grimp)_cache|\.(hypothesis|tox|nox)"
    r"|\.coverage(\..*)?|\.(cache|vite|vite-temp|turbo|parcel-cache|nyc_output|next|nuxt|svelte-kit|gradle)"
    r"|\.(eslint|stylelint)cache|.*\.tsbuildinfo|\.DS_Store"
)
_BUILDS_IN_TARGET = ("Cargo.toml", "pom.xml", "build.sbt")
# Package managers and test runners write these among the packages, at any command.
_BOOKKEEPING = re.compile(r"\.lock|\.tmp|\.pnpm-workspace-state.*|install-state\.gz")
_BUILD_OUTPUT = re.compile(
    r"(^|/)(dist(-\w+)?|[._]?build|target|obj|coverage|htmlcov|[^/]+\.egg-info)/"
    r"|\.(o|a|so|dylib|class|log)$"
)


@dataclass
class IgnoredFiles:
    files: list[str] = field(default_factory=list)
    dependencies: list[str] = field(default_factory=list)
    """A changed file for each folder of installed packages that has any."""
    empty_folders: list[str] = field(default_factory=list)
    repositories: list[str] = field(default_factory=list)
    """Ignored clones, and ignored files in submodules. No commit of the worktree's can hold them."""
    hidden: list[str] = field(default_factory=list)
    """Tracked files that git has been told not to look at."""
    links: list[str] = field(default_factory=list)
    """New links that lead out of the worktree. A merge takes the link, and not what it leads to."""

    @property
    def all(self) -> list[str]:
        return [
            *self.files,
            *self.hidden,
            *self.links,
            *self.repositories,
            *self.dependencies,
            *self.empty_folders,
        ]


@dataclass(frozen=True)
class UnsavedFiles:
    """The files that exist nowhere else, and would be lost with a worktree's folder."""

    work: Sequence[str] = ()
    build_output: Sequence[str] = ()
    unsavable: Sequence[str] = ()
    """What git can't keep: nested repositories, and the largest files once the total is over the limit."""


async def written(agents: AgentRepository, tree: str, *, with_dependencies: bool = True) -> IgnoredFiles:
    """The ignored files outside `tree`, the worktree's work. Looking through the dependencies is slow."""
    git = agents.git
    with tempfile.TemporaryDirectory(prefix="blitz-index-") as folder:
        git = git.with_env(GIT_INDEX_FILE=str(Path(folder, "index")))
        await git.raw("read-tree", tree)
        outside, in_submodules = await git.paths("ls-files", "--others", "--directory"), await _nested(git)
        entries = await git.paths("ls-files", "--stage")
    links = [entry.partition("\t")[2] for entry in entries if entry.startswith("120000")]
    excluded = small_text(git.own_excludes).splitlines()
    search = _Search(
        git.tree,
        making.prepared_at(agents),
        {re.sub(r"\\(.)", r"\1", line[1:]) for line in excluded if line.startswith("/")},
        _noted(agents, _RESTORED),
        with_dependencies,
    )
    found, nested = await asyncio.to_thread(lambda: (search.among(outside), search.among(in_submodules)))
    found.repositories += [*nested.files, *nested.repositories]
    found.dependencies += nested.dependencies
    tool_writes = await asyncio.to_thread(_tool_writes_among, agents, outside)
    found.files = list(dict.fromkeys([*found.files, *sorted(tool_writes.difference(found.dependencies))]))
    # The tag is in lower case for `--assume-unchanged`, and S for `--skip-worktree`.
    unwatched = [each[2:] for each in await agents.git.paths("ls-files", "-v") if each[0] in "hsS"]
    found.hidden = (await asyncio.to_thread(search.among, unwatched)).files
    leading_out = [path for path in links if not real(git.tree / path).is_relative_to(real(git.tree))]
    found.links = (await asyncio.to_thread(search.among, leading_out)).files
    return found


async def unsaved(agents: AgentRepository, tree: str) -> UnsavedFiles:
    found = await written(agents, tree, with_dependencies=False)
    return await asyncio.to_thread(_classify_unsaved, found, agents)


def note_restored(agents: AgentRepository, names: Collection[str]) -> None:
    """Count restored files as the agent's, although they are older than the worktree's preparation."""
    paths.write(agents.record / _RESTORED, os.fsencode(join_paths(names)))
    note_tool_writes(agents, [agents.git.tree / name for name in names])


def note_tool_writes(agents: AgentRepository, files: Collection[Path]) -> None:
    """Note the files that a file tool wrote. This blocks."""
    tree = agents.git.tree
    paths = [str(file.relative_to(tree)) for file in files if file.is_relative_to(tree)]
    # Appended, since a run and its tasks may write at once.
    with (agents.record / _TOOL_WRITES).open("ab") as note:
        note.write(os.fsencode(join_paths(paths)))


def _noted(agents: AgentRepository, name: str) -> set[str]:
    try:
        return set(split_paths(os.fsdecode((agents.record / name).read_bytes())))
    except FileNotFoundError:
        return set()


def _tool_writes_among(agents: AgentRepository, untracked: Collection[str]) -> set[str]:
    """The tool-written files in `untracked`, outside nested repositories. A folder there ends with `/`."""
    tree, tops = agents.git.tree, {path.removesuffix("/") for path in untracked}
    return {
        path
        for path in _noted(agents, _TOOL_WRITES)
        if not tops.isdisjoint(map(str, (Path(path), *Path(path).parents)))
        and real(tree / path) == real(tree) / path
        and kind(tree / path) == stat.S_IFREG
        and not any(kind(tree / folder / ".git") for folder in Path(path).parents[:-1])
    }


async def _nested(git: Git) -> list[str]:
    """The untracked paths in a checkout's submodules, at any depth."""
    found = []
    for path in await submodules_of(git) if (git.tree / ".gitmodules").exists() else ():
        if inside := await git_inside(git, path):
            names = [*await inside.paths("ls-files", "--others", "--directory"), *await _nested(inside)]
            found += [f"{path}/{name}" for name in names]
    return found


@dataclass(frozen=True)
class _Search:
    """Finds the files that changed after `since_ns`. It follows no link, and its methods block."""

    tree: Path
    since_ns: int
    installed: Collection[str]
    restored: Collection[str]
    with_dependencies: bool

    def among(self, paths: Sequence[str]) -> IgnoredFiles:
        found, pending = IgnoredFiles(), [path.removesuffix("/") for path in reversed(paths)]
        while pending:
            path = pending.pop()
            with suppress(FileNotFoundError, NotADirectoryError):
                pending += reversed(self._classify(path, found))
        return found

    def _classify(self, path: str, found: IgnoredFiles) -> list[str]:
        """Add a path to `found` or, for a folder to search, return the paths in it."""
        file = self.tree / path
        if self._is_cache(file):
            return []
        info = file.lstat()
        is_folder = stat.S_ISDIR(info.st_mode)
        if is_folder and not os.access(file, os.R_OK | os.X_OK):
            paths.unlock(file)
        if path in self.installed or file.name in ("node_modules", ".venv") or kind(file / "pyvenv.cfg"):
            if self.with_dependencies and (changed := next(self._changed_in(path), None)):
                found.dependencies.append(changed)
        elif is_folder and kind(file / ".git"):
            if next(self._changed_in(path), None):
                found.repositories.append(f"{path}/")
        elif is_folder and not kind(file / "CACHEDIR.TAG"):
            names = sorted(entry.name for entry in file.iterdir())
            if not names and info.st_ctime_ns > self.since_ns:
                found.empty_folders.append(f"{path}/")
            return [f"{path}/{name}" for name in names]
        elif is_file(info) and (info.st_ctime_ns > self.since_ns or path in self.restored):
            found.files.append(path)
        return []

    def _is_cache(self, file: Path) -> bool:
        if file.name == "target":
            return any(kind(file.with_name(manifest)) for manifest in _BUILDS_IN_TARGET)
        return bool(_CACHE.fullmatch(file.name))

    def _changed_in(self, path: str) -> Iterator[str]:
        pending = [path]
        while pending:
            path = pending.pop()
            name, file = path.rpartition("/")[2], f"{self.tree}/{path}"
            if _CACHE.fullmatch(name) or _BOOKKEEPING.fullmatch(name):
                continue
            with suppress(OSError):
                info = os.lstat(file)
                if stat.S_ISDIR(info.st_mode):
                    pending += [f"{path}/{entry.name}" for entry in os.scandir(file)]
                elif info.st_ctime_ns > self.since_ns:
                    yield path


def _classify_unsaved(found: IgnoredFiles, agents: AgentRepository) -> UnsavedFiles:
    tree, checkout, sizes = agents.git.tree, agents.repository.tree, {}
    for path in found.files:
        with suppress(FileNotFoundError):
            if not _is_copy(tree / path, checkout / path):
                sizes[path] = (tree / path).lstat().st_size
    unsavable, total = list(found.repositories), sum(sizes.values())
    for path in sorted(sizes, key=lambda path: -sizes[path]):
        if total <= MAX_SAVED_MIB * 1024 * 1024:
            break
        unsavable.append(path)
        total -= sizes[path]
    work = {*unsavable, *_noted(agents, _TOOL_WRITES)}
    output = {path for path in sizes if _BUILD_OUTPUT.search(path) and path not in work}
    return UnsavedFiles(
        [*found.repositories, *(path for path in sizes if path not in output)], sorted(output), unsavable
    )


def _is_copy(file: Path, original: Path) -> bool:
    with suppress(OSError):
        if kind(file) == kind(original) == stat.S_IFREG:
            return filecmp.cmp(file, original, shallow=False)
    return False
