"""Locks by key, a thread pool, an activity tracker, uncancellable steps, and a clock of waking time."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import ParamSpec, TypeVar
from weakref import WeakSet, WeakValueDictionary

Arguments = ParamSpec("Arguments")
Value = TypeVar("Value")

_pools: WeakSet["ShrinkablePool"] = WeakSet()

_T = TypeVar("_T")

TICK_SECONDS = 0.25
_FROZEN_SECONDS = 1.0


class KeyedLocks:
    """`async with locks[key]`. A lock exists only while someone holds it or waits for it."""

    def __init__(self) -> None:
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def __getitem__(self, key: str) -> asyncio.Lock:
        return self._locks.setdefault(key, asyncio.Lock())


class ShrinkablePool(ThreadPoolExecutor):
    """A thread pool that `dismiss_threads` can shrink, by replacing its inner pool. Use it from the loop.

    Don't start a child here that dies with the thread that started it, as a sandbox does.
    """

    def __init__(self, max_workers: int, name: str) -> None:
        # The event loop takes no other kind of executor for its default.
        super().__init__(1)
        self._new_pool = partial(ThreadPoolExecutor, max_workers, name)
        self._pool = self._new_pool()
        _pools.add(self)

    def submit(
        self, work: Callable[Arguments, Value], /, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Future[Value]:
        return self._pool.submit(work, *args, **kwargs)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        _pools.discard(self)
        self._pool.shutdown(wait, cancel_futures=cancel_futures)

    def dismiss(self) -> None:
        self._pool.shutdown(wait=False)
        self._pool = self._new_pool()


def dismiss_threads() -> None:
    """Each thread of every pool ends once it has no work left."""
    for pool in _pools:
        pool.dismiss()


class UseCounter:
    """Tracks whether anything is using the daemon. Waiters wake on their own timers, not at each use."""

    def __init__(self) -> None:
        self._users = 0
        self._last_change = time.monotonic()
        self._changed = asyncio.Event()

    def enter(self) -> None:
        self._count(1)

    def leave(self) -> None:
        self._count(-1)

    async def until_change(self) -> None:
        self._changed.clear()
        await self._changed.wait()

    async def until_quiet_for(self, seconds: float) -> None:
        """Wait until no use has begun or ended for `seconds`. Some may still be going on."""
        while (left := self._last_change + seconds - time.monotonic()) > 0:
            await asyncio.sleep(left)

    async def until_idle_for(self, seconds: float) -> None:
        await asyncio.sleep(seconds)
        await self.until_quiet_for(seconds)
        while self._users:
            await self.until_change()
            await self.until_quiet_for(seconds)

    def _count(self, users: int) -> None:
        self._users += users
        self._last_change = time.monotonic()
        self._changed.set()


async def uncancellable(work: Awaitable[_T]) -> _T:
    """Await `work`. A cancellation takes effect only once it has ended."""
    task = asyncio.ensure_future(work)
    cancellation = None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancellation = error
    if cancellation:
        raise cancellation from (None if task.cancelled() else task.exception())
    return task.result()


class Clock:
    """Counts seconds, less the time that the daemon was frozen or the machine slept.

    Read it every `TICK_SECONDS` while it matters: a gap of a second or more is taken for a freeze.
    """

    def __init__(self, is_held_up: Callable[[], bool] = lambda: False) -> None:
        """The clock also stands still while `is_held_up()`, when no run can work."""
        self._is_held_up = is_held_up
        self._awake = 0.0
        self._sleepers: set[Callable[[], None]] = set()
        self.wind()

    def wind(self) -> None:
        """Resume after a time in which nobody read the clock, without counting that time."""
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
