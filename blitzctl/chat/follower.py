"""Following one session at a time: its replay, its live events, and what its next run would work with."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import aclosing

from blitz.errors import BlitzError
from blitz.v1.events_pb2 import Event
from blitz.v1.session_service_pb2 import WatchSessionRequest, WatchSessionResponse
from blitzctl.chat.requests import RequestPrompt
from blitzctl.chat.screen import Screen
from blitzctl.chat.status import Status
from blitzctl.chat.transcript import ChatTranscript
from blitzctl.render.text import paint, warning
from blitzctl.render.transcript import View
from blitzctl.session import SessionHandle

_MAX_REPLAYED = 600
_OUTLOOK_CHANGERS = {"run_ended", "context_compacted", "choices_changed", "mode_changed", "session_rewound"}


class Follower:
    def __init__(
        self,
        session: SessionHandle,
        screen: Screen,
        transcript: ChatTranscript,
        view: View,
        requests: RequestPrompt,
        on_change: Callable[[], None],
    ) -> None:
        self.status = Status(None)
        self._session = session
        self._screen = screen
        self._transcript = transcript
        self._view = view
        self._requests = requests
        self._on_change = on_change
        self._watching: asyncio.Task[None] | None = None
        self._replay: deque[Event] | None = None
        """The latest stored events, buffered until the stream has caught up. None once they are shown."""
        self._previous_session: str | None = None
        self._outlook_is_stale = asyncio.Event()

    def start(self, only: WatchSessionRequest | None) -> None:
        self._screen.app.create_background_task(self._keep_outlook_fresh())
        self.follow(only)

    def follow(self, only: WatchSessionRequest | None = None) -> None:
        """Follow the handle's current session from its start, unless it is followed already."""
        self._outlook_is_stale.set()
        session = self._session.id
        if session == self.status.session:
            return
        self._previous_session = self.status.session
        if self._watching:
            self._watching.cancel()
        if self._previous_session:
            self.status = Status(session)
            self._transcript.forget()
            self._requests.update({})
        self.status.session = session
        self._replay = None if only else deque(maxlen=_MAX_REPLAYED)
        if session:
            request = only or WatchSessionRequest(id=session, follow=True)
            self._watching = self._screen.app.create_background_task(self._watch(request))

    async def _keep_outlook_fresh(self) -> None:
        warned = ""
        while await self._outlook_is_stale.wait():
            self._outlook_is_stale.clear()
            try:
                self.status.take_outlook(await self._session.outlook())
                warned = ""
            except BlitzError as error:
                if str(error) != warned and not self._outlook_is_stale.is_set() and not self.status.live_run:
                    warned = str(error)
                    self._transcript.tell_wrapped(warning(warned))
            self._on_change()

    async def _watch(self, request: WatchSessionRequest) -> None:
        client = self._session.client
        async with aclosing(client.stream(client.sessions.WatchSession, request)) as batches:
            async for batch in batches:
                self._take(batch)
        self._screen.close()

    def _take(self, batch: WatchSessionResponse) -> None:
        for event in batch.events:
            self.status.apply(event)
            if event.HasField("request_closed"):
                self._requests.note_closed(event.request_closed)
            if self._replay is None:
                self._view.show(event)
            elif not self._is_on_screen(event):
                self._replay.append(event)
        if batch.HasField("ended"):
            self.status.final = batch.ended
        if self._replay is not None and batch.caught_up:
            self._show_replay(self._replay)
        if self._replay is None:
            self._requests.update(self.status.requests)
            if any(event.WhichOneof("body") in _OUTLOOK_CHANGERS for event in batch.events):
                self._outlook_is_stale.set()
            self._on_change()

    def _is_on_screen(self, event: Event) -> bool:
        """Whether a fork copied the event from the session that the person has just left."""
        return self.status.fork.session == self._previous_session and self.status.is_copy(event)

    def _show_replay(self, events: deque[Event]) -> None:
        self._replay = None
        if len(events) == _MAX_REPLAYED:
            self._transcript.tell(
                paint(f"For what came before: blitz logs {self.status.session}", "dim"), "note"
            )
        for event in events:
            self._view.show(event)
