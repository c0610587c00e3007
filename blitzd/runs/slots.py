"""What live runs share: the queue for slots, and the clock of their working time."""

import asyncio
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import count

from blitzd.core.concurrency import TICK_SECONDS, Clock
from blitzd.process.awake import kept_awake
from blitzd.store.tables import LiveRuns

DAEMON = "the daemon"


# Working time is stored each second, so a crash loses no more than that.
_TICKS_TO_A_NOTE = 4


@dataclass(frozen=True, eq=False)
class Ticket:
    """A run's place in the order, which it keeps while it waits for anything else."""

    rank: int
    pools: Mapping[str, int]
    """Pool that it needs a slot in -> that pool's size. A pool is the daemon, a session or a spec's queue."""


class Slots:
    def __init__(self) -> None:
        self._ranks = count()
        self._daemon_limit = 1
        self._holders: set[Ticket] = set()
        self._waiting: dict[Ticket, asyncio.Future[None]] = {}

    def ticket(self, pools: Mapping[str, int]) -> Ticket:
        """The daemon's limit is that of the latest ticket, so a new setting holds for those that wait too."""
        self._daemon_limit = pools.get(DAEMON, self._daemon_limit)
        return Ticket(next(self._ranks), pools)

    def request(self, ticket: Ticket) -> asyncio.Future[None]:
        """A future that is set when the ticket holds its slots, which may be at once."""
        turn = self._waiting.get(ticket) or asyncio.get_running_loop().create_future()
        if ticket in self._holders:
            turn.set_result(None)
        else:
            self._waiting[ticket] = turn
            self._admit()
        return turn

    def release(self, ticket: Ticket) -> None:
        self._holders.discard(ticket)
        self._waiting.pop(ticket, None)
        self._admit()

    def _admit(self) -> None:
        taken = Counter(pool for holder in self._holders for pool in holder.pools)
        for ticket in sorted(self._waiting, key=lambda ticket: ticket.rank):
            limits = {pool: self._daemon_limit if pool == DAEMON else n for pool, n in ticket.pools.items()}
            if all(taken[pool] < limits[pool] for pool in limits) and not self._waiting[ticket].cancelled():
                taken.update(limits.keys())
                self._holders.add(ticket)
                self._waiting.pop(ticket).set_result(None)


class Timekeeper:
    """Ticks the clock, stores working time and keeps the machine awake, but only while some run works."""

    def __init__(self, clock: Clock, live: LiveRuns, *, keep_awake: bool) -> None:
        self.clock = clock
        self._live = live
        self._keep_awake = keep_awake
        self._working: dict[str, Callable[[], float]] = {}
        self._ticking: asyncio.Task[None] | None = None

    def start(self, run: str, worked: Callable[[], float]) -> None:
        self._working[run] = worked
        if self._ticking is None:
            self.clock.wind()
            self._ticking = asyncio.create_task(self._keep_ticking())

    def stop(self, run: str) -> None:
        self._working.pop(run, None)

    async def _keep_ticking(self) -> None:
        try:
            # Most runs that end at once need no inhibitor.
            if await self._tick():
                async with kept_awake() if self._keep_awake else nullcontext():
                    for ticks in count(2):
                        if not await self._tick():
                            break
                        if ticks % _TICKS_TO_A_NOTE == 0:
                            self._live.note_time({run: worked() for run, worked in self._working.items()})
        finally:
            self._ticking = None

    async def _tick(self) -> bool:
        await asyncio.sleep(TICK_SECONDS)
        self.clock.now()
        return bool(self._working)
