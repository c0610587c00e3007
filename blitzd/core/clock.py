"""Time as the daemon has had it: without what passed while it was frozen or the machine slept."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

TICK_SECONDS = 0.25
_FROZEN_SECONDS = 1.0


class Clock:
    """It must be read at every tick for as long as it matters, since it takes a longer gap for a freeze."""

    def __init__(self, is_held_up: Callable[[], bool] = lambda: False) -> None:
        """`is_held_up`: no run can work just now."""
        self._is_held_up = is_held_up
        self._awake = 0.0
        self._sleepers: set[Callable[[], None]] = set()
        self.wind()

    def wind(self) -> None:
        """Start again after a time in which nobody read it."""
        self._last, self._last_on_wall = time.monotonic(), time.time()

    def now(self) -> float:
        # The monotonic clock stands still while the machine sleeps, but not under SIGSTOP.
        gap, gap_on_wall = time.monotonic() - self._last, time.time() - self._last_on_wall
        self.wind()
        if not self._is_held_up():
            self._awake += gap if gap < _FROZEN_SECONDS else TICK_SECONDS
        if max(gap, gap_on_wall) >= _FROZEN_SECONDS:
            for wake in self._sleepers:
                wake()
        return self._awake

    @contextmanager
    def on_waking(self, wake: Callable[[], None]) -> Iterator[None]:
        self._sleepers.add(wake)
        try:
            yield
        finally:
            self._sleepers.remove(wake)
