"""Finding the run whose recovery crashes the daemon, without blaming those that were recovered with it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from blitz.words import State
from blitzd.runs.posts import Post
from blitzd.store.live_runs import LiveRuns

MOST_STRIKES = 3
_SECONDS_ALONE = 10


class Probation:
    """A recovered run is on trial until it makes a step. Those that have a strike take turns."""

    def __init__(self, live: LiveRuns) -> None:
        self._live = live
        self._floor = asyncio.Lock()
        self._watches: set[asyncio.Task[None]] = set()

    @asynccontextmanager
    async def trial(self, post: Post, *, suspect: bool) -> AsyncIterator[None]:
        """The trial lasts beyond the block."""
        async with AsyncExitStack() as turn:
            if suspect:
                await turn.enter_async_context(self._floor)
            await self._live.put_on_trial(post.id, alone=suspect)
            yield
            watch = asyncio.create_task(self._watch(post, turn.pop_all()))
        self._watches.add(watch)
        watch.add_done_callback(self._watches.discard)

    async def _watch(self, post: Post, turn: AsyncExitStack) -> None:
        stepped = asyncio.create_task(_until_step(post))
        async with turn:
            if (await asyncio.wait([stepped], timeout=_SECONDS_ALONE))[0]:
                self._live.acquit(post.id)
                return
        await stepped
        self._live.acquit(post.id)


async def _until_step(post: Post) -> None:
    transcript = post.session.transcript
    before = transcript.replies, len(transcript.unanswered)
    while post.run.state == State.RUNNING and (transcript.replies, len(transcript.unanswered)) == before:
        await post.session.memory.news()
