"""The queue of background runs."""

import asyncio


class Slots:
    """So many runs work at once. The rest get their turn in the order in which they first came."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._holders: set[str] = set()
        self._waiting: dict[str, asyncio.Future[None]] = {}
        self._arrivals: dict[str, None] = {}

    def resize(self, limit: int) -> None:
        self._limit = limit
        self._admit()

    def request(self, run: str) -> asyncio.Future[None]:
        """A future that is set when `run` holds a slot, which may be at once."""
        self._arrivals.setdefault(run)
        self._waiting[run] = turn = asyncio.get_running_loop().create_future()
        self._admit()
        return turn

    def release(self, run: str) -> None:
        """Give up the slot, but keep the place in the order."""
        self._holders.discard(run)
        self._waiting.pop(run, None)
        self._admit()

    def leave(self, run: str) -> None:
        self._arrivals.pop(run, None)
        self.release(run)

    def _admit(self) -> None:
        for run in self._arrivals:
            if len(self._holders) >= self._limit:
                return
            if (turn := self._waiting.pop(run, None)) and not turn.cancelled():
                self._holders.add(run)
                turn.set_result(None)
