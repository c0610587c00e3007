"""Running a worktree's check on exactly what would merge, and remembering which tree it passed on."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

from pydantic import TypeAdapter

from blitz.errors import BlitzError
from blitz.text import sendable, some_of
from blitz.v1.events_pb2 import CommandFinished, Notice
from blitz.v1.types_pb2 import Proof
from blitz.words import Level
from blitzd.core.caller import Caller
from blitzd.core.concurrency import KeyedLocks
from blitzd.sandbox.workdir import Workdir
from blitzd.store.check_results import CheckKey, CheckResults
from blitzd.store.journal import RunLog
from blitzd.store.tables import CheckResult
from blitzd.worktrees import changes, commits, ignored
from blitzd.worktrees.checks import RunLogged, run_check
from blitzd.worktrees.intents import Step
from blitzd.worktrees.manager import Worktrees
from blitzd.worktrees.merging import scratch_checkout, scratch_of
from blitzd.worktrees.proofs.reports import RunnerReport
from blitzd.worktrees.proofs.splitting import split_change
from blitzd.worktrees.proofs.tampering import diff_lines
from blitzd.worktrees.proofs.verdicts import Judge, TreeResult
from blitzd.worktrees.provisioning import MissingPackagesError, SetupError
from blitzd.worktrees.shells import ShellConfig, WorktreeShells
from blitzd.worktrees.worktree import Work, Worktree

_MAX_OUTPUT_CHARACTERS = 8000
# How long a failure that names no test is believed. The machine may have been at fault.
_DOUBTFUL_SECONDS = 3600
_NO_START = "could not start"
_RESULT = TypeAdapter(TreeResult)

_NEEDS_IGNORED = """The check passed in your worktree. The output above is from a clean checkout of your \
work. Make your work stand without the files below: have git track a source file, or change the manifest for \
a package. Keep secrets out of git.
It fails without what git ignores, and so would not merge: {files}"""


@dataclass(frozen=True)
class CheckSite:
    """A worktree's check, and what it takes to run that on any tree."""

    worktree: Worktree
    command: str
    caller: Caller
    config: ShellConfig | None
    """That of the run which it is for, if any."""
    packages_changed: bool
    """The worktree's installed packages have been changed since it was prepared."""

    @classmethod
    async def of(
        cls, worktree: Worktree, work: Work, command: str, caller: Caller, config: ShellConfig | None = None
    ) -> Self:
        written = await ignored.written(worktree.agents, work.tree) if worktree.agents else None
        return cls(worktree, command, caller, config, bool(written and written.dependencies))

    def key(self, tree: str) -> CheckKey:
        return CheckKey(self.worktree.checkout.workspace, self.command, tree)


@dataclass(frozen=True)
class Verifier:
    worktrees: Worktrees
    shells: WorktreeShells
    results: CheckResults
    _running: KeyedLocks = field(default_factory=KeyedLocks)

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
        site = await CheckSite.of(worktree, work, check.command, caller)

        async def run() -> CommandFinished:
            return (await self._in_scratch(site, commit))[0]

        ran = await logged(check.command, run)
        result = _result(ran, check.command, tree)
        if ran.passed:
            await self.worktrees.table.record_check(path, result)
        return result

    async def check_run(
        self, worktree: Worktree, workdir: Workdir, command: str, config: ShellConfig, log: RunLog
    ) -> CommandFinished:
        """Run the check in the worktree. If ignored files may explain a pass, check again without them."""
        assert worktree.agents
        ran, path = None, worktree.checkout.path
        try:
            before, earlier = await worktree.work(), await self.worktrees.table.check(path)
            # Look before the check runs, since what it writes it would also write in a clean checkout.
            suspects = await ignored.written(worktree.agents, before.tree)
            ran, tests = await run_check(workdir, command, config.settings)
            after = await _without_leftovers(worktree, before, log)
            # A check that rewrites files has not passed on what it leaves.
            tree = after.tree if after.tree == before.tree or not ran.passed else ""
            site = CheckSite(worktree, command, config.caller, config, bool(suspects.dependencies))
            if ran.passed and suspects.all and not after.obstacle:
                (ran, tests), tree = await self._in_scratch(site, await worktree.trial_tip(after)), after.tree
                if not ran.passed:
                    ran.output = f"{ran.output}\n\n{_NEEDS_IGNORED.format(files=some_of(suspects.all))}"
            result = _result(ran, command, "" if after.obstacle else tree)
            await self.worktrees.table.record_check(path, result)
            if ran.passed and result.tree:
                had_failed = earlier[:3] == (command, tree, False)
                await self._remember(site.key(tree), TreeResult(True, tests, flaky=had_failed))
        except (BlitzError, OSError) as error:
            text = f"Can't tell what the check runs on, so a merge will run it again: {error}"
            log.append(Notice(level=Level.WARNING, text=sendable(text)))
            ran = ran or (await run_check(workdir, command, config.settings))[0]
            await self.worktrees.table.record_check(path, _result(ran, command, ""))
        return ran

    async def prove(self, site: CheckSite, work: Work, since: str, test_files: Sequence[str]) -> Proof:
        """What the check's pass on `work` is worth, as a change to the commit `since`."""
        worktree, git = site.worktree, site.worktree.repository
        split = await split_change(git, await git.tree_of(since), work.tree, site.command, test_files)
        check = partial(self.check_tree, site, parent=since)
        # It is known, unless the check has rewritten files.
        if not (whole := await check(work.tree)).passed:
            whole = replace(whole, flaky=True)
        code, tests = (
            await diff_lines(git, split.base, split.code_only),
            await diff_lines(git, split.code_only, work.tree),
        )
        proof = await Judge(split, whole, check, code, tests).proof()
        await self.worktrees.table.record_proof(worktree.checkout.path, proof)
        return proof

    async def check_tree(self, site: CheckSite, tree: str, parent: str) -> TreeResult:
        """The check's result on a tree, from a clean checkout unless it is known. A failure is run twice."""
        async with self._running["\0".join(key := site.key(tree))]:
            if known := await self.results.get(key):
                result = _RESULT.validate_json(known)
                if (
                    result.passed
                    or result.tests.named("failed")
                    or await self.results.get(key, _DOUBTFUL_SECONDS)
                ):
                    return result
            result = await self._run_on(site, tree, parent)
            if not (result.passed or result.timed_out) and result.could_start:
                result = replace(result, flaky=(await self._run_on(site, tree, parent)).passed)
            return await self._remember(key, result)

    async def check_unless_passed(self, site: CheckSite, tree: str, parent: str) -> TreeResult:
        """As `check_tree`, but a failure is run once, and never taken from an earlier run."""
        async with self._running["\0".join(key := site.key(tree))]:
            if (known := await self.results.get(key)) and (result := _RESULT.validate_json(known)).passed:
                return result
            return await self._remember(key, await self._run_on(site, tree, parent))

    async def _run_on(self, site: CheckSite, tree: str, parent: str) -> TreeResult:
        commit = await commits.trial_commit(site.worktree.repository, tree, [parent])
        ran, tests = await self._in_scratch(site, commit)
        output = _result(ran, site.command, tree).output
        return TreeResult(
            ran.passed, tests, output, could_start=ran.brief != _NO_START, timed_out=ran.brief == "timed out"
        )

    async def _remember(self, key: CheckKey, result: TreeResult) -> TreeResult:
        if not result.could_start:
            return result
        if known := await self.results.get(key):
            earlier = _RESULT.validate_json(known)
            result = replace(result, flaky=result.flaky or earlier.flaky or earlier.passed != result.passed)
        await self.results.put(key, _RESULT.dump_json(result).decode())
        return result

    async def _in_scratch(self, site: CheckSite, commit: str) -> tuple[CommandFinished, RunnerReport]:
        """Run the check in a scratch checkout. Changed packages are copied there only as a last resort."""
        worktree = site.worktree

        async def attempt(*, borrows: bool) -> tuple[CommandFinished, RunnerReport]:
            async with (
                self._running[str(scratch_of(worktree.checkout))],
                self.worktrees.intents.during(worktree, Step(kind="check")),
                scratch_checkout(worktree, commit) as scratch,
            ):
                return await self.shells.verify(
                    site.caller, worktree.checkout, scratch, site.command, site.config, borrows=borrows
                )

        try:
            try:
                return await attempt(borrows=not site.packages_changed)
            except MissingPackagesError:
                if not site.packages_changed:
                    raise
                return await attempt(borrows=True)
        except SetupError as error:
            output = sendable(f"{error.output}\n{error}".strip())
            return CommandFinished(
                purpose="check", command=site.command, brief=_NO_START, output=output
            ), RunnerReport()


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
