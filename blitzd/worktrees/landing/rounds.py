"""One round of a landing queue: stack changes on the branch, check the result, and land it or narrow down.

A failure makes its changes suspects, and the next round takes the first half of those. What passes lands
at once. A change is blamed only when it has failed twice with nothing else on top of the branch.
"""

import asyncio
import re
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field, replace

from blitz.errors import BlitzError
from blitz.text import count, one_line
from blitzd.core.concurrency import uncancellable
from blitzd.worktrees import commits
from blitzd.worktrees.commits import MergeRecord
from blitzd.worktrees.landing.branches import TargetBranch, UsersWork
from blitzd.worktrees.landing.changes import Blocked, Change, Failed, Landed, Outcome, Stale
from blitzd.worktrees.manager import Worktrees
from blitzd.worktrees.proofs.verdicts import TreeResult
from blitzd.worktrees.verifying import CheckSite, Verifier


@dataclass
class Bisection:
    """What a queue's rounds have found out so far."""

    suspects: list[Change] = field(default_factory=list)
    """Together they failed a check."""
    one_by_one: bool = False
    """The branch fails that check by itself, so halving says nothing."""
    failures: set[tuple[str, str]] = field(default_factory=set)
    """Each command and tree that have failed."""

    def next_round(self, waiting: Sequence[Change]) -> Sequence[Change]:
        self.suspects = [change for change in self.suspects if change in waiting]
        if not self.suspects:
            return waiting
        return self.suspects[: 1 if self.one_by_one else max(len(self.suspects) // 2, 1)]


@dataclass
class Round:
    worktrees: Worktrees
    verifier: Verifier
    branch: TargetBranch
    bisection: Bisection
    outcomes: Mapping[Change, asyncio.Future[Outcome]]
    """Its changes, in order. One whose future is left unset goes into a later round."""
    head: str = ""
    stack: dict[Change, str] = field(default_factory=dict)
    """Each change that is stacked -> the tree with it and all before it."""

    async def play(self) -> None:
        self.head = await self.branch.head()
        await self._stack_up()
        if not self.stack:
            return
        tree, is_flaky = list(self.stack.values())[-1], False
        for site in await self._checks():
            others = f" with {count(len(self.stack) - 1, 'other change')}" if len(self.stack) > 1 else ""
            for change in self.stack:
                change.owner.note_progress(f"`{one_line(site.command, 80)}` runs on it{others}")
            result = await self.verifier.check_unless_passed(site, tree, self.head)
            if not result.passed and not await self._is_outdated(site):
                await self._narrow(site, tree, result)
                return
            is_flaky |= result.flaky
        await self._land(is_flaky=is_flaky)

    def _decide(self, change: Change, outcome: Outcome | BlitzError) -> None:
        if not (future := self.outcomes[change]).done():
            future.set_exception(outcome) if isinstance(outcome, BlitzError) else future.set_result(outcome)

    async def _stack_up(self) -> None:
        top, users = self.head, await self.branch.users_work()
        for change in self.outcomes:
            try:
                top = await self._stack(change, top, users)
            except BlitzError as error:
                self._decide(change, error)

    async def _stack(self, change: Change, top: str, users: UsersWork) -> str:
        """Put the change on the commit `top` if it fits there, and return the new top."""
        git, below = self.branch.git, await self.branch.git.tree_of(top)
        merged = await commits.merge_trees(git, await change.worktree.as_target(top, change.tip), change.tip)
        if merged.conflicts or merged.tree == below:
            # The changes below it may never land, so only the branch itself counts.
            if not self.stack:
                self._decide(change, Stale())
            return top
        changed = await git.changes(below, merged.tree)
        added = [path for path, each in changed.items() if each.status == "A"]
        if why := users.obstacle(changed, added):

            async def still_holds() -> bool:
                same = await self.branch.head() == self.head
                return same and (await self.branch.users_work()).obstacle(changed, added) == why

            self._decide(change, Blocked(why, still_holds))
            return top
        self.stack[change] = merged.tree
        return await commits.trial_commit(git, merged.tree, [top])

    async def _checks(self) -> list[CheckSite]:
        """Each distinct check of the stacked changes, and of those that have landed since they were cut."""
        sites: dict[str, CheckSite] = {}
        for change in self.stack:
            sites.setdefault(change.site.command, change.site)
        for base, change in {change.worktree.checkout.base: change for change in self.stack}.items():
            unseen = (
                await self.branch.git.text("rev-list", "--first-parent", f"{base}..{self.head}")
            ).split()
            for command in await self.verifier.results.landed_with(unseen):
                sites.setdefault(command, replace(change.site, command=command))
        return list(sites.values())

    async def _is_outdated(self, site: CheckSite) -> bool:
        """Whether it is the check of an earlier change, and the branch no longer passes it anyway."""
        is_own = any(change.site.command == site.command for change in self.stack)
        return not is_own and not await self._passes(site, self.head)

    async def _passes(self, site: CheckSite, commit: str) -> bool:
        key = site.command, await self.branch.git.tree_of(commit)
        if key not in self.bisection.failures:
            if (await self.verifier.check_unless_passed(site, key[1], commit)).passed:
                return True
            self.bisection.failures.add(key)
        return False

    async def _narrow(self, site: CheckSite, tree: str, result: TreeResult) -> None:
        bisection, first, base = self.bisection, next(iter(self.stack)), site.worktree.checkout.base
        # The base of a fix fails too, and then it is no news that the branch does.
        is_broken = (
            base != self.head and not await self._passes(site, self.head) and await self._passes(site, base)
        )
        is_confirmed = (site.command, tree) in bisection.failures or result.timed_out
        bisection.failures.add((site.command, tree))
        if len(self.stack) == 1 and is_broken:

            async def still_holds() -> bool:
                return await self.branch.head() == self.head

            why = (
                f"`{one_line(site.command, 80)}` fails on {self.branch.name} without it too. Mend the branch"
            )
            self._decide(first, Blocked(why, still_holds))
        elif len(self.stack) == 1 and is_confirmed:
            self._decide(first, Failed(site.command, result.output, result.could_start))
            bisection.suspects = []
        else:
            bisection.suspects, bisection.one_by_one = list(self.stack), is_broken

    async def _land(self, *, is_flaky: bool) -> None:
        async with AsyncExitStack() as locks:
            for change in self.stack:
                await locks.enter_async_context(self.worktrees.locks[change.worktree.checkout.path])
                if not await self._is_unchanged(change):
                    self._decide(change, Stale())
                    return
            made, top = {}, self.head
            for change, tree in self.stack.items():
                made[change] = top = await commits.commit(self.branch.git, tree, [top], change.message)
            await self.verifier.results.record_landed({made[each]: each.site.command for each in made})
            if await self.branch.head() == self.head and not any(self.outcomes[each].done() for each in made):
                begun = [change.owner.begin_landing(commit, change.tip) for change, commit in made.items()]
                await uncancellable(self._move(made, asyncio.gather(*begun), is_flaky=is_flaky))

    async def _move(
        self, made: Mapping[Change, str], logged: asyncio.Future[list[object]], *, is_flaky: bool
    ) -> None:
        await logged
        last = list(made)[-1]
        try:
            record = MergeRecord(made[last], last.tip, last.worktree.checkout.name)
            await self.branch.move(self.head, record, last.worktree, self.worktrees.intents)
        except BlitzError as error:
            for change in made:
                change.owner.turn_back()
            if await self.branch.head() == self.head:
                self.bisection.suspects = list(made)
                if len(made) == 1:
                    self._decide(last, Blocked(re.sub(r"\.( [^.]*merge again\.)?$", "", str(error))))
        else:
            for change, commit in made.items():
                self._decide(change, Landed(commit, is_flaky))

    async def _is_unchanged(self, change: Change) -> bool:
        entry = await self.worktrees.table.at(change.worktree.checkout.path)
        if not entry or await self.worktrees.finder.live_run(entry):
            return False
        return (await change.worktree.work()).tree == await self.branch.git.tree_of(change.tip)
