"""The queues of background work."""

import asyncio
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import count

DAEMON = "the daemon"


@dataclass(frozen=True, eq=False)
class Ticket:
    """A run's place in the order, which it keeps while it waits for anything else."""

    rank: int
    pools: Mapping[str, int]
    """Where it needs a slot, each with its limit: the daemon, a session, both or neither."""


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
