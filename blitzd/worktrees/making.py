"""Making a worktree's folder with its submodules, and taking it away."""

import asyncio
import hashlib
import os
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from blitz.errors import BlitzError, ConflictError
from blitzd.core.concurrency import KeyedLocks, uncancellable
from blitzd.fs.paths import real, small_text
from blitzd.fs.stamps import COARSEST_TICK_SECONDS
from blitzd.process.git import Git, join_paths, split_paths
from blitzd.worktrees import borrowing, folders
from blitzd.worktrees.agent_repository import AgentRepository, seal_if_idle
from blitzd.worktrees.borrowing import Mirror
from blitzd.worktrees.changes import snapshot, submodules_of

_COMPLETE = "made-by-blitz"
"""A file in git's record of a worktree. Written last when making it, and again once it has dependencies."""
_UNPREPARED = "unprepared"
_INCLUDE_FILE = ".worktreeinclude"

# Git fails on meeting the record of a worktree that is half made or half removed.
_record_locks = KeyedLocks()


async def fill_submodules(source: Git, git: Git) -> None:
    """Fill submodules from the user's checkout, offline. One whose commit the checkout lacks stays empty."""
    await _fill_submodules(source, git, git.folder / "submodule-loans")


async def empty_submodules(git: Git) -> list[str]:
    return [path for path in await submodules_of(git) if not (git.tree / path / ".git").exists()]


async def _fill_submodules(source: Git, git: Git, ledgers: Path) -> None:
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
        await Mirror(lender, folder, ledger).renew()
        inside = await _in_repository(git, tree, folder)
        await inside.raw("read-tree", "--reset", "-u", "HEAD")
        await _fill_submodules(lender, inside, ledgers)


async def _in_repository(outer: Git, tree: Path, folder: Path) -> Git:
    return await replace(outer, common=folder).at(tree, folder).without_scripts()


async def enter(repository: Git, path: Path, ref: str) -> AgentRepository | None:
    """A worktree's repository, or None if its folder is gone. A plain linked worktree gets one now."""
    if not await asyncio.to_thread(path.exists):
        return None
    git = (await _linked(repository, path)).with_files_of(path / ".git")
    agents = AgentRepository(repository, git, ref)
    try:
        await agents.create_if_missing()
        seal_if_idle(agents)
    except OSError as error:
        raise BlitzError(f"can't write {agents.folder}: {error}. Mend that, then try again.") from error
    return agents


async def _linked(repository: Git, path: Path) -> Git:
    record = await asyncio.to_thread(folders.record_of, repository.common, path)
    if record is None:
        raise ConflictError(
            f"git no longer knows {path} as a worktree. Copy out what you need and delete it."
        )
    return await repository.at(path, record).without_scripts()


async def is_complete(repository: Git, path: Path) -> bool:
    record = await asyncio.to_thread(folders.record_of, repository.common, path)
    return record is not None and await asyncio.to_thread((record / _COMPLETE).exists)


def mark_prepared(agents: AgentRepository) -> None:
    """Note the time. Only the first call counts, since by a later one an agent may have worked there."""
    if small_text(agents.record / _COMPLETE) == _UNPREPARED:
        _mark(agents.record, "prepared")


def _mark(record: Path, state: str) -> None:
    """File times move in ticks. This blocks until the next, so that every later change has a later time."""
    (record / _COMPLETE).write_text(state)
    marked = (record / _COMPLETE).stat().st_mtime_ns
    deadline = time.monotonic() + COARSEST_TICK_SECONDS
    with tempfile.TemporaryFile(dir=record) as probe:
        while os.fstat(probe.fileno()).st_ctime_ns <= marked and time.monotonic() < deadline:
            time.sleep(0.001)
            os.utime(probe.fileno())


def prepared_at(agents: AgentRepository) -> int:
    """When the worktree was prepared, in nanoseconds. No later change in it is Blitz's."""
    try:
        return (agents.record / _COMPLETE).stat().st_mtime_ns
    except FileNotFoundError:
        return 0


async def make(
    repository: Git, path: Path, start: str, *, ref: str = "", changes_of: Git | None = None
) -> AgentRepository:
    """Check out `start`, a commit or the branch of `ref`, in place of whatever is at `path`."""
    await unmake(repository, path)
    async with _record_locks[str(repository.common)]:
        await repository.raw("worktree", "add", "--quiet", "--no-checkout", str(path), start)
    git = await _linked(repository, path)
    # Zero workers is one for each core.
    await replace(git, settings=(*git.settings, "checkout.workers=0")).raw(
        "read-tree", "--reset", "-u", "HEAD"
    )
    if changes_of:
        await _bring_changes(changes_of, git)
    try:
        await _bring_included(repository, git)
        if (path / ".gitmodules").exists():
            await fill_submodules(repository, git)
        agents = await enter(repository, path, ref)
        await asyncio.to_thread(_mark, git.folder, _UNPREPARED)
    except OSError as error:
        raise BlitzError(f"can't fill {path}: {error}. Mend that, or {_INCLUDE_FILE}.") from error
    assert agents
    return agents


async def make_on_branch(
    repository: Git, path: Path, branch: str, start: str, *, changes_of: Git | None
) -> AgentRepository:
    """Make a worktree on a branch. A missing branch is cut at `start`, and deleted again on failure."""
    ref = f"refs/heads/{branch}"
    is_new = not await repository.commit_of(ref)

    async def take_back() -> None:
        try:
            await unmake(repository, path)
        finally:
            if is_new:
                await delete_branch(repository, branch)

    try:
        if is_new:
            await repository.raw("update-ref", ref, start, "")
        return await make(repository, path, branch, ref=ref, changes_of=changes_of)
    except BaseException:
        await uncancellable(take_back())
        raise


async def unmake(repository: Git, path: Path) -> None:
    try:
        await asyncio.to_thread(folders.delete_at_once, path)
        await asyncio.to_thread(folders.delete, folders.git_draft_of(path))
        async with _record_locks[str(repository.common)]:
            if record := await asyncio.to_thread(folders.record_of, repository.common, path):
                await asyncio.to_thread(folders.delete, record)
    except OSError as error:
        raise BlitzError(f"can't clear {path}: {error}. Delete it by hand.") from error


async def delete_branch(repository: Git, branch: str) -> None:
    """Delete a branch, unless the user has it checked out."""
    async with _record_locks[str(repository.common)]:
        await repository.run("branch", "-D", branch)


async def _bring_changes(source: Git, git: Git) -> None:
    patch = await source.raw("diff-tree", "-p", "--binary", "HEAD", await snapshot(source))
    applied = await git.run("apply", "--index", "--allow-empty", "--whitespace=nowarn", input=patch)
    if applied.code:
        raise ConflictError(
            f"your uncommitted changes don't apply to the worktree's base ({applied.complaint}). "
            "Leave out --base or --include-changes."
        )


async def _bring_included(source: Git, git: Git) -> None:
    if not await asyncio.to_thread((source.tree / _INCLUDE_FILE).is_file):
        return
    paths = await source.paths("ls-files", "--others", "--ignored", f"--exclude-from={_INCLUDE_FILE}")
    # A file that only the source ignores would be committed with the agent's work.
    for side in (source, git):
        paths = split_paths((await side.run("check-ignore", "-z", "--stdin", input=join_paths(paths))).out)
    await asyncio.to_thread(folders.copy_files, paths, source.tree, git.tree)
