"""Waiting for a time on the wall clock."""

import asyncio
import time
from collections.abc import Callable

# The event loop's clock stands still while the machine sleeps, and takes no notice when the time is set.
_LONGEST_NAP_SECONDS = 20


async def until_due(
    due: float, next_after: Callable[[float], float], wall: Callable[[], float] = time.time
) -> float:
    """Returns the time that has come. That is an earlier one than `due` if the clock was set back."""
    while (now := wall()) < due:
        due = min(due, next_after(now))
        await asyncio.sleep(min(due - now, _LONGEST_NAP_SECONDS))
    return due
