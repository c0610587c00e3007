"""Running a worktree's check on exactly what would merge, and remembering which tree it passed on."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

from blitz.errors import BlitzError
from blitz.text import sendable, some_of
from blitz.v1.events_pb2 import CommandFinished, Notice
from blitz.words import Level
from blitzd.core.caller import Caller
from blitzd.store.journal import RunLog
from blitzd.store.tables import CheckResult
from blitzd.worktrees import changes, ignored
from blitzd.worktrees.checks import RunLogged
from blitzd.worktrees.intents import Step
from blitzd.worktrees.manager import Worktrees
from blitzd.worktrees.merging import scratch_checkout
from blitzd.worktrees.provisioning import MissingPackagesError, SetupError
from blitzd.worktrees.shells import ShellConfig, WorktreeShells
from blitzd.worktrees.worktree import Work, Worktree

_MAX_OUTPUT_CHARACTERS = 8000

_NEEDS_IGNORED = """The check passed in your worktree. The output above is from a clean checkout of your \
work. Make your work stand without the files below: have git track a source file, or change the manifest for \
a package. Keep secrets out of git.
It fails without what git ignores, and so would not merge: {files}"""


@dataclass(frozen=True)
class Verifier:
    worktrees: Worktrees
    shells: WorktreeShells

    async def known(self, worktree: Worktree, tree: str) -> CheckResult | None:
        """The stored result of the worktree's check on this very tree, if there is one."""
        check = await self.worktrees.table.check(worktree.checkout.path)
        return check if check.command and check.tree == tree else None

    async def verify(
        self, worktree: Worktree, work: Work, commit: str, caller: Caller, logged: RunLogged
    ) -> CheckResult | None:
        """Check a commit that is about to be merged or pushed. None if there is no need to.

        A failure is not stored, so that trying again after mending the machine runs the check again.
        """
        path, tree = worktree.checkout.path, await worktree.repository.tree_of(commit)
        check = await self.worktrees.table.check(path)
        if not check.command or check.tree == tree:
            return check if check.command and not check.passed else None
        changed = worktree.agents and (await ignored.written(worktree.agents, work.tree)).dependencies
        run = partial(
            self._in_scratch, worktree, commit, check.command, caller, None, packages_changed=bool(changed)
        )
        ran = await logged(check.command, run)
        result = _result(ran, check.command, tree)
        if ran.passed:
            await self.worktrees.table.record_check(path, result)
        return result

    async def check_run(
        self,
        worktree: Worktree,
        config: ShellConfig,
        log: RunLog,
        run: Callable[[], Awaitable[CommandFinished]],
    ) -> CommandFinished:
        """Run the check with `run`. If ignored files may explain a pass, check again without them."""
        assert worktree.agents
        ran = None
        try:
            before = await worktree.work()
            # Look before the check runs, since what it writes it would also write in a clean checkout.
            suspects = await ignored.written(worktree.agents, before.tree)
            ran = await run()
            after = await _without_leftovers(worktree, before, log)
            # A check that rewrites files has not passed on what it leaves.
            tree = after.tree if after.tree == before.tree or not ran.passed else ""
            if ran.passed and suspects.all and not after.obstacle:
                ran, tree = (
                    await self._recheck_clean(worktree, after, ran.command, config, suspects),
                    after.tree,
                )
            result = _result(ran, ran.command, "" if after.obstacle else tree)
            await self.worktrees.table.record_check(worktree.checkout.path, result)
        except (BlitzError, OSError) as error:
            text = f"Can't tell what the check runs on, so a merge will run it again: {error}"
            log.append(Notice(level=Level.WARNING, text=sendable(text)))
            ran = ran or await run()
            await self.worktrees.table.record_check(worktree.checkout.path, _result(ran, ran.command, ""))
        return ran

    async def _recheck_clean(
        self,
        worktree: Worktree,
        work: Work,
        command: str,
        config: ShellConfig,
        suspects: ignored.IgnoredFiles,
    ) -> CommandFinished:
        commit, packages_changed = await worktree.trial_tip(work), bool(suspects.dependencies)
        ran = await self._in_scratch(
            worktree, commit, command, config.caller, config, packages_changed=packages_changed
        )
        if not ran.passed:
            ran.output = f"{ran.output}\n\n{_NEEDS_IGNORED.format(files=some_of(suspects.all))}"
        return ran

    async def _in_scratch(
        self,
        worktree: Worktree,
        commit: str,
        command: str,
        caller: Caller,
        config: ShellConfig | None,
        *,
        packages_changed: bool,
    ) -> CommandFinished:
        """Run the check in a scratch checkout. Changed packages are copied there only as a last resort."""

        async def attempt(*, borrows: bool) -> CommandFinished:
            async with (
                self.worktrees.intents.during(worktree, Step(kind="check")),
                scratch_checkout(worktree, commit) as scratch,
            ):
                return await self.shells.verify(
                    caller, worktree.checkout, scratch, command, config, borrows=borrows
                )

        try:
            try:
                return await attempt(borrows=not packages_changed)
            except MissingPackagesError:
                if not packages_changed:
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
    await asyncio.to_thread(changes.note_leftovers, git, made)
    text = f"The check left {some_of(made)}. No merge takes those, unless you `git add` them in {git.tree}."
    log.append(Notice(level=Level.INFO, text=sendable(text)))
    return await worktree.work()


def _result(ran: CommandFinished, command: str, tree: str) -> CheckResult:
    return CheckResult(command, tree, ran.passed, "" if ran.passed else ran.output[-_MAX_OUTPUT_CHARACTERS:])
