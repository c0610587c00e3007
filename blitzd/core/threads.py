"""A pool of threads that can shrink again."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import ParamSpec, TypeVar
from weakref import WeakSet

Arguments = ParamSpec("Arguments")
Value = TypeVar("Value")

_pools: WeakSet["Threads"] = WeakSet()


class Threads(ThreadPoolExecutor):
    """It hands its work to a plain pool, which `dismiss_threads` replaces. Use it from the event loop.

    So a child that dies with the thread that started it, as a sandbox does, must not be started here.
    """

    def __init__(self, most: int, name: str) -> None:
        # The event loop takes no other kind of executor for its default.
        super().__init__(1)
        self._new_pool = partial(ThreadPoolExecutor, most, name)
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
