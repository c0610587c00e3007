"""What a long history costs. It is made by logging one real run's events many times over."""

import asyncio
import time
from contextlib import ExitStack
from itertools import cycle, islice
from statistics import median

from blitzd.core.events import body_of
from blitzd.store.store import Store
from tests.benchmarks.model import Plan
from tests.benchmarks.rig import rig
from tests.benchmarks.table import row


def real_run(blitz):
    """Its bodies in three parts: up to its step, the step, and the rest."""
    events = blitz.events(blitz.run(Plan("template", steps=1)))
    kinds = [event.WhichOneof("body") for event in events]
    bodies = [body_of(event) for event in events]
    start, end = kinds.index("usage_recorded"), kinds.index("tool_finished") + 1
    blitz.stop()
    return bodies[:start], bodies[start:end], bodies[end:]


async def _store(home, bodies, sessions):
    """The id of the last run."""
    store = await Store.open(home.database)
    for number in range(sessions):
        journal, run = store.journal(store.new_id("s")), store.new_id("run")
        journal.append(bodies[0])
        stored = journal.append(*bodies[1:], run=run)
        home.session(journal.session).mkdir(parents=True)
        if number % 500 == 0:
            await stored
    await store.database.close()
    return run


def store_long_run(blitz, size, head, step, tail):
    """Its id. The daemon must be stopped."""
    steps = islice(cycle(step), size - len(head) - len(tail))
    return asyncio.run(_store(blitz.home, [*head, *steps, *tail], 1))


def _compare(name, measure, small, large, at_most, rounds):
    """The two take turns, so that a busy machine slows both."""
    times = [(measure(small), measure(large)) for _ in range(rounds)]
    less, more = (median(each) * 1000 for each in zip(*times, strict=True))
    row(f"{name} ({less:,.0f} ms)", more, "ms", against=less, at_most=at_most)


def sessions():
    def restart(blitz):
        blitz.stop()
        return blitz.start()

    with ExitStack() as stack:
        pair = [stack.enter_context(rig()) for _ in range(2)]
        for blitz, count in zip(pair, (1000, 10_000), strict=True):
            head, step, tail = real_run(blitz)
            asyncio.run(_store(blitz.home, head + step + tail, count - 1))
        _compare("10,000 sessions against 1,000: start-up", restart, *pair, 1.5, rounds=3)
        _compare("  blitz agents", lambda blitz: blitz.cli("agents").seconds, *pair, 1.5, rounds=7)


def attach():
    def replay(run):
        began = time.perf_counter()
        assert len(blitz.events(run)) == sizes[run]
        return time.perf_counter() - began

    with rig() as blitz:
        parts = real_run(blitz)
        sizes = {store_long_run(blitz, size, *parts): size for size in (10_000, 100_000)}
        blitz.start()
        name = "100,000 events against 10,000: blitz attach"
        _compare(name, lambda run: blitz.cli("attach", run).seconds, *sizes, 12, rounds=1)
        _compare("  the call alone", replay, *sizes, 12, rounds=3)
