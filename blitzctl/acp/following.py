"""Keeping the editor up with a session's log, whichever client writes to it and whichever daemon."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from blitz.errors import BlitzError, NotFoundError, UnavailableError
from blitz.v1.events_pb2 import Event
from blitzctl.acp.daemon import watch
from blitzctl.acp.desk import Desk
from blitzctl.acp.options import read_menu
from blitzctl.acp.turns import Turns, ending_of
from blitzctl.acp.view import View
from blitzctl.slash.command import plain
from blitzctl.slash.seat import Seat

_LOOK_SECONDS = 0.25


@dataclass
class Follower:
    seat: Seat
    """Its client lasts, and so never undoes a `blitz daemon stop`."""
    view: View
    desk: Desk
    turns: Turns
    pause: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Held while a message is sent, so that it is known as the editor's own before its event is shown."""
    _told: str = ""

    async def replay(self) -> None:
        async for batch in watch(self.seat.client, self.seat.session or "", 0):
            for event in batch.events:
                await self.view.show(event)
            if batch.caught_up:
                return

    async def follow(self) -> None:
        client = self.seat.client
        while True:
            try:
                async for batch in watch(client, self.seat.session or "", self.view.story.seq):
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
            # A daemon that is away has no way to tell of its return.
            await asyncio.sleep(_LOOK_SECONDS)
            while not client.is_up():
                await asyncio.sleep(_LOOK_SECONDS)

    async def _give_up(self, error: BlitzError) -> None:
        self.desk.close_dialogs(every=True)
        if self.view.story.live_run and str(error) != self._told:
            self._told = str(error)
            await self.view.say(plain(str(error)))
        self.turns.end_all(error)

    async def _take(self, events: Sequence[Event], *, caught_up: bool) -> None:
        view, ends, self._told = self.view, [], ""
        for event in events:
            await view.show(event)
            if event.HasField("run_ended"):
                ends.append((event.run, event.seq, ending_of(event.run_ended, view.story.last_finish)))
        self.desk.close_dialogs()
        if caught_up:
            self.desk.open_dialogs()
        if any(map(view.is_dated_by, events)):
            # The next prompt reports what is wrong.
            with suppress(BlitzError):
                await view.show_menu(await asyncio.to_thread(read_menu, self.seat))
        await view.show_usage()
        for end in ends:
            self.turns.end_run(*end)
