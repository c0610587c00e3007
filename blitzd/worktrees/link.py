"""Keeping the user's repository and a worktree's own in step, around each command in the worktree."""

import asyncio
import contextlib
import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from blitz.errors import BlitzError
from blitzd.process.command import Launch, Process
from blitzd.worktrees import ignored
from blitzd.worktrees.agent_repository import AgentRepository, unsealed_commands
from blitzd.worktrees.borrowing import COPIED_REFS

logger = logging.getLogger(__name__)


@dataclass
class WorktreeLink:
    agents: AgentRepository
    users_commits: set[str]
    """The session's set of the user's commits. It gains the tip of each ref that is copied."""
    _users_refs: object = None
    """The state of the user's refs when they were last copied."""
    _published: object = None

    @property
    def readable(self) -> list[Path]:
        """The folders that the worktree borrows from: for objects, hooks, and the programs that hooks run."""
        return [self.agents.repository.tree, self.agents.repository.common]

    def wrap(self, launch: Launch, *, unseal: bool) -> Launch:
        return InWorktree(launch, self, unseal)

    def note_written(self, files: Sequence[Path]) -> None:
        ignored.note_tool_writes(self.agents, files)

    async def before_command(self, *, unseal: bool) -> None:
        agents = self.agents
        try:
            await agents.create_if_missing()
            if (now := await asyncio.to_thread(_state_of_refs, agents.repository.common)) != self._users_refs:
                await agents.mirror.renew(but=agents.ref)
                self._users_refs, copied = now, agents.mirror.copied_refs()
                self.users_commits.update(tip for name, tip in copied.items() if "/blitz/" not in name)
        except (BlitzError, OSError) as error:
            logger.warning("can't copy the refs of %s: %s", agents.repository.tree, error)
        if unseal:
            if not unsealed_commands[agents.folder]:
                agents.unseal()
            unsealed_commands[agents.folder] += 1
        elif not unsealed_commands[agents.folder]:
            agents.seal()

    async def after_command(self, *, unsealed: bool) -> None:
        agents = self.agents
        try:
            if unsealed:
                unsealed_commands[agents.folder] -= 1
            if not unsealed_commands[agents.folder]:
                del unsealed_commands[agents.folder]
                agents.seal()
            if (
                agents.ref
                and (now := (agents.resolve("HEAD"), agents.resolve(agents.ref))) != self._published
            ):
                await agents.publish()
                self._published = now
        except (BlitzError, OSError) as error:
            logger.warning("can't bring %s up to date: %s", agents.ref, error)


@dataclass(frozen=True)
class InWorktree:
    """A `Launch` that keeps the two repositories in step."""

    launch: Launch
    link: WorktreeLink
    unseal: bool
    """False outside the sandbox, and for a background command, since the user may run git meanwhile."""

    @property
    def own_processes(self) -> int:
        return self.launch.own_processes

    async def start(self, output: int, mark: str) -> Process:
        await self.link.before_command(unseal=self.unseal)
        try:
            return await self.launch.start(output, mark)
        except BaseException:
            await self.link.after_command(unsealed=self.unseal)
            raise

    async def finish(self, status: int | None) -> int | None:
        try:
            return await self.launch.finish(status)
        finally:
            await self.link.after_command(unsealed=self.unseal)

    def explain(self, output: str, *, failed: bool) -> list[str]:
        return self.launch.explain(output, failed=failed)


def _state_of_refs(common: Path) -> list[tuple[int, int]]:
    """Git changes a ref by renaming a file, which changes the time of its folder."""
    paths = [str(common / "packed-refs"), str(common / "reftable/tables.list")]
    paths += [folder for top in COPIED_REFS for folder, _, _ in os.walk(common / top)]
    state = []
    for path in paths:
        with contextlib.suppress(OSError):
            found = os.lstat(path)
            state.append((found.st_ino, found.st_mtime_ns))
    return state
