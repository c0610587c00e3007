import asyncio
from contextlib import nullcontext
from unittest.mock import Mock

from blitzd.worktrees.landing import queue
from blitzd.worktrees.landing.changes import Landed


async def test_a_stream_of_changes_that_never_ends_does_not_keep_the_first_from_landing(monkeypatch):
    async def land_all(self, bisection, outcomes):
        for outcome in outcomes.values():
            outcome.set_result(Landed("commit"))

    monkeypatch.setattr(queue.LandingQueue, "_play", land_all)
    monkeypatch.setattr(queue, "_LONGEST_WAIT_SECONDS", 0)
    changes = queue.LandingQueue(Mock(), Mock(), "main", nullcontext)
    first = asyncio.create_task(changes.submit(Mock()))

    with changes.expecting():
        for _ in range(100):
            with changes.expecting():
                await asyncio.sleep(0)
        assert first.result() == Landed("commit")
