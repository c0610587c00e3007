"""Running git outside the sandbox, on files that an agent may have written."""

import asyncio
import contextlib
import os
import re
import signal
from asyncio.subprocess import PIPE
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, Self

from blitz.errors import BlitzError, UsageError
from blitz.text import one_line, sendable
from blitzd.fs.paths import find_program
from blitzd.process.tree import marked

LOCATING_VARIABLES = frozenset(
    f"GIT_{name}"
    for name in ("DIR", "COMMON_DIR", "WORK_TREE", "INDEX_FILE", "OBJECT_DIRECTORY", "NAMESPACE", "PREFIX")
)
"""Variables that would send git to the caller's checkout, whichever folder git runs in."""

_OBJECT_ID = re.compile(r"[0-9a-f]{40,64}")
_INDEX = "GIT_INDEX_FILE"
_ALTERNATES = "GIT_ALTERNATE_OBJECT_DIRECTORIES"
_SETTINGS = (
    f"core.hooksPath={os.devnull}",
    "core.fsmonitor=false",
    "core.quotePath=false",
    "core.splitIndex=false",
    "submodule.recurse=false",
    "maintenance.auto=false",
    "gc.auto=0",
)
# Any other filter may be a script in the tree, or load one from there.
_KNOWN_FILTER = re.compile(r'"?(/\S*/)?git[- ](lfs|crypt)"? [\w %=-]+')
_PLAIN_MERGE = "git merge-file --marker-size=%L %A %O %B"
# Git 2.54 and later also run hooks that are named in the config, whatever `core.hooksPath` says.
_HOOKS = r"^hook\..*\.event$"
_SCRIPTS = rf"{_HOOKS}|^filter\..*\.(clean|smudge|process)$|^merge\..*\.driver$"


class GitError(BlitzError):
    """Git's own complaint."""


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def complaint(self) -> str:
        return sendable(one_line(re.sub(r"(?m)^(fatal|error): |^hint:.*", "", self.err), 600))


class PathChange(NamedTuple):
    """How one path differs between two trees. An absent side has the mode 000000."""

    old_mode: str
    new_mode: str
    old_blob: str
    new_blob: str
    status: str


@dataclass(frozen=True)
class Git:
    """Git in one checkout, whose folders are pinned so that no `.git` file can send it elsewhere."""

    program: str
    tree: Path
    common: Path
    env: Mapping[str, str] = field(repr=False)
    settings: tuple[str, ...] = _SETTINGS
    _trees: dict[str, str] = field(default_factory=dict, repr=False, compare=False)
    """Commit id -> tree id, which never changes. Copies of this object share it."""

    @classmethod
    async def open(cls, tree: Path, env: Mapping[str, str]) -> Self:
        """Git in the user's own checkout. It runs their filters and merge drivers, but no hook."""
        folders = [folder for folder in env.get("PATH", os.defpath).split(":") if folder.startswith("/")]
        program = await asyncio.to_thread(find_program, "git", [*folders, "/usr/bin"], tree)
        if not program:
            raise UsageError("worktrees need git, which is not on PATH. Install git 2.38 or later.")
        kept = without_redirects(env)
        git = cls(program, tree, tree, kept | {"PATH": ":".join(folders), "GIT_TERMINAL_PROMPT": "0"})
        found = await git.run("rev-parse", "--path-format=absolute", "--git-dir", "--git-common-dir")
        if found.code:
            raise UsageError(
                f"worktrees need a git repository, and {tree} is not in one that git can use "
                f"({found.complaint}). Run `git init` and commit, or work without a worktree."
            )
        folder, common = map(Path, found.out.splitlines())
        return await replace(git, common=common).at(tree, folder)._switch_off(_HOOKS)

    def at(self, tree: Path, folder: Path) -> Self:
        """Git in another checkout of this repository, whose own git folder is `folder`."""
        pins = {"GIT_DIR": str(folder), "GIT_COMMON_DIR": str(self.common), "GIT_WORK_TREE": str(tree)}
        kept = {name: value for name, value in self.env.items() if name not in (_INDEX, _ALTERNATES)}
        return replace(self, tree=tree, env=kept | pins)

    def with_files_of(self, folder: Path) -> Self:
        """Git with the index of the git folder `folder`, and with that folder's objects as alternates."""
        objects = str(folder / "objects").replace("\\", "\\\\").replace('"', '\\"')
        return self.with_env(**{_INDEX: str(folder / "index"), _ALTERNATES: f'"{objects}"'})

    def with_env(self, **variables: str) -> Self:
        return replace(self, env={**self.env, **variables})

    async def without_scripts(self, *, keep_known: bool = True) -> Self:
        """Git for an agent's checkout: no hook or merge driver, and no filter but LFS and git-crypt."""
        return await self._switch_off(_SCRIPTS, keep_known=keep_known)

    async def _switch_off(self, keys: str, *, keep_known: bool = False) -> Self:
        settings = list(self.settings)
        for entry in split_paths((await self.run("config", "-z", "--get-regexp", keys)).out):
            key, _, command = entry.partition("\n")
            name = key.rpartition(".")[0]
            if keep_known and name.startswith("filter.") and _KNOWN_FILTER.fullmatch(command):
                continue
            if "=" in name:
                raise GitError(f"can't switch off {name} in {self.tree}. Remove it from git's config.")
            if name.startswith("hook."):
                settings.append(f"{name}.enabled=false")
            elif name.startswith("filter."):
                settings += [f"{name}.{part}=" for part in ("clean", "smudge", "process", "required")]
            elif command != "true":
                settings.append(f"{key}={_PLAIN_MERGE}")
        return replace(self, settings=tuple(dict.fromkeys(settings)))

    @property
    def folder(self) -> Path:
        return Path(self.env["GIT_DIR"])

    @property
    def index(self) -> Path:
        return Path(self.env.get(_INDEX) or self.folder / "index")

    @property
    def own_excludes(self) -> Path:
        """In a Blitz worktree, the file of patterns for its dependencies, which never enter git."""
        return self.folder / "dependencies"

    async def run(self, *args: str, input: str | Path = "") -> Outcome:
        """`input` is text, or a file to read."""
        options = [word for setting in self.settings for word in ("-c", setting)]
        try:
            with input.open("rb") if isinstance(input, Path) else contextlib.nullcontext(PIPE) as stdin:
                process = await asyncio.create_subprocess_exec(
                    *(self.program, *options, *args),
                    cwd=self.tree,
                    env=marked(self.env, git=True),
                    stdin=stdin,
                    stdout=PIPE,
                    stderr=PIPE,
                    start_new_session=True,
                )
        except OSError as error:
            raise GitError(f"can't run git in {self.tree}: {error.strerror}.") from error
        try:
            out, err = await process.communicate(None if isinstance(input, Path) else os.fsencode(input))
        except asyncio.CancelledError:
            # On SIGTERM git removes its lock files. Its helpers must end too, or they hold the pipes.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)
            await process.wait()
            raise
        return Outcome(await process.wait(), os.fsdecode(out), os.fsdecode(err))

    async def raw(self, *args: str, input: str | Path = "") -> str:
        outcome = await self.run(*args, input=input)
        if outcome.code:
            raise GitError(f"git {args[0]} failed in {self.tree}: {outcome.complaint}")
        return outcome.out

    async def text(self, *args: str, input: str = "") -> str:
        return (await self.raw(*args, input=input)).strip()

    async def paths(self, command: str, *args: str) -> list[str]:
        return split_paths(await self.raw(command, "-z", *args))

    async def changes(self, old: str, new: str) -> dict[str, PathChange]:
        """By path, in git's order. A rename is a deletion and an addition."""
        fields = (await self.raw("diff-tree", "-z", "-r", "--no-abbrev", old, new)).split("\0")
        rows = zip(fields[::2], fields[1::2], strict=False)
        return {path: PathChange(*about.removeprefix(":").split()) for about, path in rows}

    async def maybe(self, *args: str) -> str | None:
        outcome = await self.run(*args)
        return None if outcome.code else outcome.out.strip()

    async def commit_of(self, name: str) -> str | None:
        return await self.maybe("rev-parse", "--verify", "-q", "--end-of-options", f"{name}^{{commit}}")

    async def existing(self, *names: str) -> dict[str, str]:
        """Name -> object id, for those of these revisions that exist."""
        lines = (
            await self.text("cat-file", "--batch-check=%(objectname)", input="\n".join(names))
        ).splitlines()
        return {name: line for name, line in zip(names, lines, strict=True) if _OBJECT_ID.fullmatch(line)}

    async def tree_of(self, commit: str) -> str:
        if commit not in self._trees or not _OBJECT_ID.fullmatch(commit):
            self._trees[commit] = await self.text("rev-parse", f"{commit}^{{tree}}")
        return self._trees[commit]

    async def is_ancestor(self, older: str, newer: str) -> bool:
        if older == newer and _OBJECT_ID.fullmatch(older):
            return True
        return await self.maybe("merge-base", "--is-ancestor", older, newer) is not None


def split_paths(text: str) -> list[str]:
    return list(dict.fromkeys(filter(None, text.split("\0"))))


def join_paths(paths: Iterable[str]) -> str:
    return "".join(f"{path}\0" for path in paths)


def without_redirects(env: Mapping[str, str]) -> dict[str, str]:
    """`env` less what points git elsewhere. GIT_CONFIG would make `git config` read a different file."""
    return {name: value for name, value in env.items() if name not in (*LOCATING_VARIABLES, "GIT_CONFIG")}
