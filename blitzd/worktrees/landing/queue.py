"""The changes that wait for one branch. A live run owns each, and hands it in again after a restart."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager, suppress
from functools import partial
from weakref import WeakValueDictionary

from blitzd.core.concurrency import uncancellable
from blitzd.worktrees.landing.branches import TargetBranch
from blitzd.worktrees.landing.changes import Change, Outcome
from blitzd.worktrees.landing.rounds import Bisection, Round
from blitzd.worktrees.manager import Worktrees
from blitzd.worktrees.merging import queue_name
from blitzd.worktrees.verifying import Verifier

# How long a round waits for the next of the changes that are being committed, and for them all.
_PATIENCE_SECONDS = 20
_LONGEST_WAIT_SECONDS = 60


class LandingQueue:
    def __init__(
        self,
        worktrees: Worktrees,
        verifier: Verifier,
        branch: str,
        turn: Callable[[], AbstractAsyncContextManager[None]],
    ) -> None:
        """`turn` keeps merges off the branch for as long as it is held."""
        self._worktrees = worktrees
        self._verifier = verifier
        self._branch = branch
        self._turn = turn
        self._outcomes: dict[Change, asyncio.Future[Outcome]] = {}
        self._expected = 0
        self._arrived = asyncio.Event()
        self._worker: asyncio.Task[None] | None = None
        self._playing: tuple[Round, asyncio.Task[None]] | None = None

    @contextmanager
    def expecting(self) -> Iterator[None]:
        """A change is about to be handed in, so the next round should wait for it."""
        self._expected += 1
        try:
            yield
        finally:
            self._expected -= 1
            self._arrived.set()

    async def submit(self, change: Change) -> Outcome:
        """Cancel this to take the change out of the queue. Its round is then played again without it."""
        outcome: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()
        self._outcomes[change] = outcome
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        try:
            return await outcome
        except asyncio.CancelledError:
            if self._playing and change in self._playing[0].outcomes:
                if not (playing := self._playing[1]).cancelling():
                    playing.cancel()
                await uncancellable(asyncio.wait([playing]))
            raise
        finally:
            del self._outcomes[change]

    @property
    def _waiting(self) -> list[Change]:
        return [change for change, outcome in self._outcomes.items() if not outcome.done()]

    async def _work(self) -> None:
        bisection = Bisection()
        while self._waiting:
            with suppress(TimeoutError):
                async with asyncio.timeout(_LONGEST_WAIT_SECONDS):
                    while self._expected and not bisection.suspects:
                        self._arrived.clear()
                        async with asyncio.timeout(_PATIENCE_SECONDS):
                            await self._arrived.wait()
            async with self._turn():
                if changes := bisection.next_round(self._waiting):
                    await self._play(bisection, {change: self._outcomes[change] for change in changes})

    async def _play(self, bisection: Bisection, outcomes: dict[Change, asyncio.Future[Outcome]]) -> None:
        branch = TargetBranch(next(iter(outcomes)).worktree.repository, self._branch)
        this_round = Round(self._worktrees, self._verifier, branch, bisection, outcomes)
        self._playing = this_round, (playing := asyncio.create_task(this_round.play()))
        await asyncio.wait([playing])
        self._playing = None
        if playing.cancelled() or (error := playing.exception()) is None:
            return
        # Halving finds the change that the error comes from, as it does for a failed check.
        bisection.suspects = list(outcomes)
        if len(outcomes) == 1 and not (outcome := next(iter(outcomes.values()))).done():
            outcome.set_exception(error)


class LandingQueues:
    """A queue exists only while something holds it."""

    def __init__(
        self,
        worktrees: Worktrees,
        verifier: Verifier,
        turn_in: Callable[[str], AbstractAsyncContextManager[None]],
    ) -> None:
        self._new = partial(LandingQueue, worktrees, verifier)
        self._turn_in = turn_in
        self._queues: WeakValueDictionary[str, LandingQueue] = WeakValueDictionary()

    def of(self, worktree: str, branch: str) -> LandingQueue:
        """The queue for a branch in the repository of the worktree at this path."""
        name = queue_name(worktree, branch)
        return self._queues.setdefault(name, self._new(branch, partial(self._turn_in, name)))
