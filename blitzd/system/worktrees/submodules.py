"""Filling a worktree's submodules from those of the user's checkout, without the network."""

import asyncio
import hashlib
from dataclasses import replace
from pathlib import Path

from blitzd.system.paths import real
from blitzd.system.worktrees import borrowing
from blitzd.system.worktrees.borrowing import Loan
from blitzd.system.worktrees.changes import submodules_of
from blitzd.system.worktrees.git import Git


async def fill(source: Git, git: Git) -> None:
    """Each gets a git directory of its own. One whose commit the checkout lacks stays empty."""
    await _fill(source, git, git.folder / "submodule-loans")


async def empty_ones(git: Git) -> list[str]:
    return [path for path in await submodules_of(git) if not (git.tree / path / ".git").exists()]


async def _fill(source: Git, git: Git, ledgers: Path) -> None:
    for path, commit in (await submodules_of(git)).items():
        original, tree = source.tree / path, git.tree / path
        found = await source.maybe("rev-parse", "--resolve-git-dir", str(original / ".git"))
        if not found or real(tree) != tree or not tree.is_dir() or any(tree.iterdir()):
            continue
        lender = await _in_repository(source, original, Path(found))
        if not await lender.commit_of(commit):
            continue
        folder, ledger = tree / ".git", ledgers / hashlib.sha256(bytes(tree)).hexdigest()[:12]
        await asyncio.to_thread(borrowing.create_folders, folder, commit, await borrowing.settings_of(lender))
        await Loan(lender, folder, ledger).renew()
        inside = await _in_repository(git, tree, folder)
        await inside.raw("read-tree", "--reset", "-u", "HEAD")
        await _fill(lender, inside, ledgers)


async def _in_repository(outer: Git, tree: Path, folder: Path) -> Git:
    return await replace(outer, common=folder).at(tree, folder).without_scripts()
