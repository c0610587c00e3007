"""Having the project's hooks judge a worktree's work, in the sandbox."""

from dataclasses import dataclass

from blitz.errors import ConflictError
from blitz.v1.events_pb2 import CommandFinished
from blitz.words import Access
from blitzd.fs import paths
from blitzd.sandbox.workdir import Workdir
from blitzd.worktrees.checks import run_command
from blitzd.worktrees.hooks import MESSAGE_FILE, Hooks, user_has_any
from blitzd.worktrees.worktree import Worktree

_MAX_COMMITS = 100
_EVENTS = ("pre-commit", "prepare-commit-msg", "commit-msg")


async def hooks_of(worktree: Worktree) -> Hooks | None:
    """A worktree's hooks. None if the project has no commit hooks."""
    if (agents := worktree.agents) is None:
        if await user_has_any(worktree.repository):
            raise ConflictError(
                f"{worktree.checkout.path} is gone, so the project's hooks can't judge its work. "
                "Send its run a message to rebuild it."
            )
        return None
    hooks = await Hooks.of(worktree.repository, agents.git.tree, agents.record / "agent-config")
    return hooks if any(map(hooks.has, _EVENTS)) else None


@dataclass(frozen=True)
class HookRunner:
    worktree: Worktree
    hooks: Hooks
    workdir: Workdir
    seconds: float

    async def judge_work(self, *, keeps_commits: bool = True) -> CommandFinished:
        """Run the hooks on all the work as one change, so `--no-verify` gains nothing. Their edits stay."""
        worktree, work = self.worktree, await self.worktree.work()
        since, ran = (
            await worktree.since(work),
            CommandFinished(purpose="hook", command="pre-commit", passed=True),
        )
        if work.obstacle or work.tree == await worktree.repository.tree_of(since):
            return ran
        if self.hooks.has("pre-commit"):
            ran = await self._judge_change(since, work.tree)
            # Some formatters fail when they have mended a file.
            if not ran.passed and (mended := (await worktree.work()).tree) != work.tree:
                ran = await self._judge_change(since, mended)
        if ran.passed and keeps_commits and self.hooks.has("commit-msg"):
            own = ("--no-merges", f"-{_MAX_COMMITS}", *work.parents, "--not", since, "HEAD", "--remotes")
            if commits := (await worktree.repository.text("rev-list", *own)).split():
                judged = await self._run("commit-msg", self.hooks.on_commits(commits))
                ran = ran if judged.passed else judged
        return ran

    async def judge_message(self, message: str) -> tuple[CommandFinished, str]:
        """Run the message hooks. Also returns the message, to which they may add a trailer or a ticket."""
        file = self.workdir.root / MESSAGE_FILE
        paths.write(file, f"{message}\n".encode())
        ran = await self._run("commit-msg", self.hooks.on_message())
        try:
            return ran, paths.read(file).decode(errors="replace").strip() or message
        except OSError:
            return ran, message

    async def _judge_change(self, parent: str, tree: str) -> CommandFinished:
        assert self.worktree.agents
        with self.worktree.agents.rewound_to(parent):
            return await self._run("pre-commit", self.hooks.on_change(tree))

    async def _run(self, event: str, line: str) -> CommandFinished:
        ran = await run_command(self.workdir, "hook", line, self.seconds, Access.SANDBOX)
        ran.command = event
        return ran
