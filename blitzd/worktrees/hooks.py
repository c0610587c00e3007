"""The project's git hooks in a worktree: bringing them there, and the commands that run them."""

import asyncio
import contextlib
import os
import shlex
import stat
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from blitzd.fs import paths
from blitzd.fs.git_folders import GitConfig
from blitzd.fs.paths import kind, real
from blitzd.process.git import Git
from blitzd.worktrees.borrowing import Setting

MESSAGE_FILE = ".git/COMMIT_EDITMSG"

# The hooks see the whole change staged, in an index of their own.
_STAGE = """set -e
scratch=$(mktemp -d); trap 'rm -rf "$scratch"' EXIT
cp -p .git/index "$scratch/index"; export GIT_INDEX_FILE="$scratch/index"
git -c core.hooksPath=/dev/null read-tree --reset {tree}
git -c core.hooksPath=/dev/null update-index -q --refresh || true
"""
_PUBLISH = """[ "$1" = committed ] && grep -q {ref} || exit 0
unset $(git rev-parse --local-env-vars)
{fetch} < /dev/null || true"""


async def agents_setting(repository: Git) -> list[Setting]:
    """The `core.hooksPath` setting that finds the project's hooks in a worktree. Empty for the default."""
    users = await _folder(repository)
    is_default = users == repository.common / "hooks"
    return [] if is_default else [("core.hookspath", str(_within(users, repository.tree) or users))]


async def write_for_user(repository: Git, tree: Path, ref: str, folder: Path) -> None:
    """Write the hooks for the user's git in a worktree: their checkout's, and one that publishes `ref`."""
    users = await _folder(repository)
    found = await asyncio.to_thread(lambda: [hook for hook in users.glob("*") if not hook.suffix])
    scripts = {
        hook.name: f'exec {shlex.quote(str(hook))} "$@"'
        for hook in found
        if hook.is_file() and os.access(hook, os.X_OK)
    }
    fetch = [
        "git",
        f"--git-dir={repository.common}",
        "-c",
        f"core.hooksPath={os.devnull}",
        "fetch",
        "--quiet",
    ]
    fetch += ["--no-tags", "--no-write-fetch-head", "--no-auto-gc", "--no-recurse-submodules"]
    fetch += ["--update-head-ok", str(tree / ".git"), f"+{ref}:{ref}"]
    if ref:
        scripts["reference-transaction"] = _PUBLISH.format(
            ref=shlex.quote(f" {ref}$"), fetch=shlex.join(fetch)
        )
    for name, script in scripts.items():
        paths.write(folder / name, os.fsencode(f"#!/bin/sh\n{script}\n"), 0o777)


async def user_has_any(repository: Git) -> bool:
    folder = await _folder(repository)
    return any(os.access(folder / event, os.X_OK) for event in ("pre-commit", "commit-msg"))


async def copy(repository: Git, tree: Path) -> None:
    """Put the hooks that the user has installed, which no commit holds, in the same place in a worktree."""
    users = await _folder(repository)
    if users == repository.common / "hooks":
        names = await asyncio.to_thread(lambda: [path.name for path in users.glob("*")])
        pairs = [(users / name, tree / ".git/hooks" / name) for name in names if not name.endswith(".sample")]
    elif inside := _within(users, repository.tree):
        literal = repository.with_env(GIT_LITERAL_PATHSPECS="1")
        ignored = await literal.paths("ls-files", "-o", "-i", "--exclude-standard", "--", str(inside))
        pairs = [(repository.tree / path, tree / path) for path in ignored]
    else:
        pairs = []
    await asyncio.to_thread(_copy_files, pairs, repository.tree, tree)


@dataclass(frozen=True)
class Hooks:
    """A worktree's hooks. An agent may have written them, so only the sandbox runs these commands."""

    folder: Path
    configured: Sequence[str]
    """The events that git's config names a hook for, as git 2.54 and later allow."""

    @classmethod
    async def of(cls, repository: Git, tree: Path, agents_config: Path) -> Self:
        """The user's hooks, copied afresh over the agent's edits. If there are none, any from set-up."""
        await copy(repository, tree)
        users = await _folder(repository)
        listed = await repository.maybe("config", "--get-regexp", r"^hook\..*\.event$") or ""
        configured = [line.rpartition(" ")[2] for line in listed.splitlines()]
        if users != repository.common / "hooks":
            inside = _within(users, repository.tree)
            # A folder that the user keeps out of every commit, and does not ignore, is not in the worktree.
            return cls(tree / inside if inside and (tree / inside).exists() else users, configured)
        own = cls(tree / ".git/hooks", configured)
        installed = GitConfig([agents_config], tree).paths("core.hookspath", tree)
        has_any = own.has("pre-commit") or own.has("commit-msg")
        return cls(installed[-1], configured) if installed and not has_any else own

    def has(self, event: str) -> bool:
        return event in self.configured or os.access(self.folder / event, os.X_OK)

    def on_change(self, tree: str) -> str:
        """The command that has `pre-commit` judge `tree` as one commit on top of HEAD."""
        return _STAGE.format(tree=tree) + self._run("pre-commit")

    def on_message(self) -> str:
        """The command that has the hooks amend and judge the message in MESSAGE_FILE."""
        prepare = self._run("prepare-commit-msg", MESSAGE_FILE, "message")
        return f"{prepare} && {self._run('commit-msg', MESSAGE_FILE)}"

    def on_commits(self, commits: Sequence[str]) -> str:
        """The command that has `commit-msg` judge commits that may have been made with `--no-verify`."""
        show = "git log -1 --no-show-signature"
        return (
            f"for commit in {' '.join(commits)}; do {show} --format=%B $commit > {MESSAGE_FILE}; "
            f"{self._run('commit-msg', MESSAGE_FILE)} || "
            f"{{ {show} --format='Refused: %h %s' $commit; exit 1; }}; done"
        )

    def _run(self, event: str, *arguments: str) -> str:
        where = f"core.hooksPath={self.folder}"
        run = shlex.join(["hook", "run", "--ignore-missing", event, "--", *arguments])
        # Some hook runners object to this setting, so it is given only if the agent's config says otherwise.
        same = f'[ "$(git rev-parse --git-path hooks)" -ef {shlex.quote(str(self.folder))} ]'
        return f"if {same}; then git {run}; else git -c {shlex.quote(where)} {run}; fi"


async def _folder(repository: Git) -> Path:
    """Where the user's git finds its hooks."""
    listed = (
        await repository.run("config", "-z", "--show-scope", "--path", "--get-all", "core.hooksPath")
    ).out
    fields = listed.split("\0")
    named = [path for scope, path in zip(fields[::2], fields[1::2], strict=False) if scope != "command"]
    folder = repository.tree / named[-1] if named else repository.common / "hooks"
    return Path(os.path.normpath(folder))


def _within(path: Path, checkout: Path) -> Path | None:
    is_inside = path.is_relative_to(checkout) and not path.is_relative_to(checkout / ".git")
    return path.relative_to(checkout) if is_inside else None


def _copy_files(pairs: Sequence[tuple[Path, Path]], checkout: Path, tree: Path) -> None:
    for original, copied in pairs:
        target = real(original)
        with contextlib.suppress(OSError):
            if original.is_dir() and not original.is_symlink():
                _copy_files([(path, copied / path.name) for path in original.iterdir()], checkout, tree)
            elif kind(original) == stat.S_IFREG and original.parent == target.parent:
                paths.write(copied, original.read_bytes(), original.stat().st_mode & 0o777)
            else:
                # A link to one of the project's scripts leads to the worktree's version of it.
                inside = _within(target, checkout)
                paths.link(copied, tree / inside if inside and (tree / inside).exists() else target)
