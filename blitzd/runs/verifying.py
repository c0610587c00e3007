"""Running a worktree's check on exactly what would merge, and remembering which tree it passed on."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from blitz.errors import BlitzError
from blitz.text import one_line, sendable
from blitz.v1.events_pb2 import CommandFinished, Notice
from blitz.words import Level
from blitzd.runs.preparing.setup import Setup
from blitzd.runs.provisioning import MissingPackagesError, SetupError
from blitzd.runs.tree import RunNode
from blitzd.runs.workbench import Workbenches
from blitzd.runs.worktrees import Worktrees
from blitzd.store.journal import RunLog
from blitzd.store.worktrees import CheckResult
from blitzd.system.workspace import Shell
from blitzd.system.worktrees import ignored, leftovers
from blitzd.system.worktrees.intents import Step
from blitzd.system.worktrees.merging import scratch_checkout
from blitzd.system.worktrees.worktree import Work, Worktree

_MAX_OUTPUT_CHARACTERS = 8000
_MAX_NAMED = 20

_NEEDS_IGNORED = """The check passed in your worktree. The output above is from a clean checkout of your \
work. Make your work stand without the files below: have git track a source file, or change the manifest for \
a package. Keep secrets out of git.
It fails without what git ignores, and so would not merge: {files}"""


def check_of_worktree(node: RunNode, setup: Setup) -> str | None:
    """The command that a run gives its worktree. None leaves it the one that it has from another session."""
    if setup.options.check:
        return setup.options.check.command
    # A session's check holds until the user gives `--check none`.
    return "" if any(run.check.command for run in node.session.journal.records.runs.values()) else None


@dataclass(frozen=True)
class Verifier:
    worktrees: Worktrees
    workbenches: Workbenches

    async def known(self, worktree: Worktree, tree: str) -> CheckResult | None:
        """The result of its check on this very tree, if there is one."""
        check = await self.worktrees.table.check(worktree.checkout.path)
        return check if check.command and check.tree == tree else None

    async def verify(self, worktree: Worktree, work: Work, commit: str, shell: Shell) -> CheckResult | None:
        """Check a commit that is about to be merged or pushed. None if there is no need to.

        A failure is not stored, so that trying again after mending the machine runs the check again.
        """
        path, tree = worktree.checkout.path, await worktree.repository.tree_of(commit)
        check = await self.worktrees.table.check(path)
        if not check.command or check.tree == tree:
            return check if check.command and not check.passed else None
        spoilt = worktree.agents and (await ignored.written(worktree.agents, work.tree)).dependencies
        ran = await self._in_scratch(worktree, commit, check.command, shell, None, is_spoilt=bool(spoilt))
        result = _result(ran, check.command, tree)
        if ran.passed:
            await self.worktrees.table.record_check(path, result)
        return result

    async def check_run(
        self, worktree: Worktree, setup: Setup, log: RunLog, run: Callable[[], Awaitable[CommandFinished]]
    ) -> CommandFinished:
        """`run` runs the check in the worktree. A pass that ignored files may explain is not enough."""
        assert worktree.agents
        ran = None
        try:
            before = await worktree.work()
            # Now, since what the check itself writes it would also write in a clean checkout.
            suspects = await ignored.written(worktree.agents, before.tree)
            ran = await run()
            after = await _without_leftovers(worktree, before, log)
            # A check that rewrites files has not passed on what it leaves.
            tree = after.tree if after.tree == before.tree or not ran.passed else ""
            if ran.passed and suspects.all and not after.obstacle:
                ran, tree = await self._again(worktree, after, ran.command, setup, suspects), after.tree
            result = _result(ran, ran.command, "" if after.obstacle else tree)
            await self.worktrees.table.record_check(worktree.checkout.path, result)
        except (BlitzError, OSError) as error:
            text = f"Can't tell what the check runs on, so a merge will run it again: {error}"
            log.append(Notice(level=Level.WARNING, text=sendable(text)))
            ran = ran or await run()
            await self.worktrees.table.record_check(worktree.checkout.path, _result(ran, ran.command, ""))
        return ran

    async def _again(
        self, worktree: Worktree, work: Work, command: str, setup: Setup, suspects: ignored.Ignored
    ) -> CommandFinished:
        commit, is_spoilt = await worktree.trial_tip(work), bool(suspects.dependencies)
        ran = await self._in_scratch(
            worktree, commit, command, setup.options.shell, setup, is_spoilt=is_spoilt
        )
        if not ran.passed:
            ran.output = f"{ran.output}\n\n{_NEEDS_IGNORED.format(files=_named(suspects.all))}"
        return ran

    async def _in_scratch(
        self,
        worktree: Worktree,
        commit: str,
        command: str,
        shell: Shell,
        setup: Setup | None,
        *,
        is_spoilt: bool,
    ) -> CommandFinished:
        """`is_spoilt`: the worktree's packages were changed, so they are copied only as a last resort."""

        async def attempt(*, borrows: bool) -> CommandFinished:
            async with (
                self.worktrees.intents.during(worktree, Step(kind="check")),
                scratch_checkout(worktree, commit) as scratch,
            ):
                return await self.workbenches.verify(
                    shell, worktree.checkout, scratch, command, setup, borrows=borrows
                )

        try:
            try:
                return await attempt(borrows=not is_spoilt)
            except MissingPackagesError:
                if not is_spoilt:
                    raise
                return await attempt(borrows=True)
        except SetupError as error:
            output = sendable(f"{error.output}\n{error}".strip())
            return CommandFinished(purpose="check", command=command, brief="could not start", output=output)


async def _without_leftovers(worktree: Worktree, before: Work, log: RunLog) -> Work:
    """The work after a check, less the untracked files that the check has made."""
    assert worktree.git
    git, after = worktree.git, await worktree.work()
    if after.tree == before.tree:
        return after
    added = await git.paths("diff-tree", "-r", "--name-only", "--diff-filter=A", before.tree, after.tree)
    if not (made := sorted(set(added).difference(await git.paths("ls-files")))):
        return after
    await asyncio.to_thread(leftovers.add, git, made)
    text = f"The check left {_named(made)}. No merge takes those, unless you `git add` them in {git.tree}."
    log.append(Notice(level=Level.INFO, text=sendable(text)))
    return await worktree.work()


def _result(ran: CommandFinished, command: str, tree: str) -> CheckResult:
    return CheckResult(command, tree, ran.passed, "" if ran.passed else ran.output[-_MAX_OUTPUT_CHARACTERS:])


def _named(paths: Sequence[str]) -> str:
    names = ", ".join(one_line(sendable(path), 200) for path in paths[:_MAX_NAMED])
    return names + (f" and {len(paths) - _MAX_NAMED} more" if len(paths) > _MAX_NAMED else "")
