"""Streams a session's log to the editor, whichever client writes to it, and across daemon restarts."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, field

from blitz.errors import BlitzError, NotFoundError, UnavailableError
from blitz.v1.events_pb2 import Event
from blitz.v1.session_service_pb2 import WatchSessionRequest, WatchSessionResponse
from blitzctl.acp.options import read_options
from blitzctl.acp.requests import PendingRequests
from blitzctl.acp.turns import Turns, ending_of
from blitzctl.acp.view import View
from blitzctl.session import SessionHandle
from blitzctl.slash.command import escaped

_POLL_SECONDS = 0.25


@dataclass
class Follower:
    session: SessionHandle
    """Has a long-lived client, which never restarts a daemon after `blitz daemon stop`."""
    view: View
    requests: PendingRequests
    turns: Turns
    pause: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Held while a message is sent, so that it is marked as the editor's own before its event is shown."""
    _last_error: str = ""

    async def replay(self) -> None:
        async with self._watch() as batches:
            async for batch in batches:
                for event in batch.events:
                    await self.view.show(event)
                if batch.caught_up:
                    return

    async def follow(self) -> None:
        client = self.session.client
        while True:
            try:
                async with self._watch() as batches:
                    async for batch in batches:
                        async with self.pause:
                            await self._take(batch.events, caught_up=batch.caught_up)
            except UnavailableError as error:
                async with self.pause:
                    if not client.is_up():
                        await self._give_up(error)
            except BlitzError as error:
                await self._give_up(error)
                if isinstance(error, NotFoundError):
                    return
            # Poll, since nothing announces that the daemon is back.
            await asyncio.sleep(_POLL_SECONDS)
            while not client.is_up():
                await asyncio.sleep(_POLL_SECONDS)

    def _watch(self) -> "aclosing[AsyncGenerator[WatchSessionResponse]]":
        client = self.session.client
        request = WatchSessionRequest(
            id=self.session.id or "", after_seq=self.view.translator.seq, follow=True
        )
        return aclosing(client.stream(client.sessions.WatchSession, request))

    async def _give_up(self, error: BlitzError) -> None:
        self.requests.close_dialogs(every=True)
        if self.view.translator.live_run and str(error) != self._last_error:
            self._last_error = str(error)
            await self.view.say(escaped(str(error)))
        self.turns.end_all(error)

    async def _take(self, events: Sequence[Event], *, caught_up: bool) -> None:
        self._last_error = ""
        view, ends = self.view, []
        for event in events:
            await view.show(event)
            if event.HasField("run_ended"):
                ends.append((event.run, event.seq, ending_of(event.run_ended, view.translator.last_finish)))
        self.requests.close_dialogs()
        if caught_up:
            self.requests.open_dialogs()
        if any(map(view.options_changed_by, events)):
            # Any error here is reported by the next prompt.
            with suppress(BlitzError):
                await view.show_options(await read_options(self.session))
        await view.show_usage()
        for end in ends:
            self.turns.end_run(*end)
