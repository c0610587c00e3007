"""Following one session at a time: its replay, its live events, and what its next run would work with."""

from collections import deque
from collections.abc import Callable

from blitz.errors import BlitzError
from blitz.v1.events_pb2 import Event
from blitz.v1.session_service_pb2 import Outlook, WatchSessionRequest, WatchSessionResponse
from blitzctl.chat.desk import Desk
from blitzctl.chat.status import Status
from blitzctl.chat.threads import Lane, Watch
from blitzctl.render.story import Story
from blitzctl.render.text import paint, warning
from blitzctl.render.transcript import View
from blitzctl.slash.seat import Seat

_MOST_REPLAYED = 600
_OUTLOOK_CHANGERS = {"model_replied", "run_ended", "context_compacted", "choices_changed", "mode_changed"}


class Feed:
    def __init__(
        self,
        seat: Seat,
        story: Story,
        view: View,
        desk: Desk,
        on_change: Callable[[], None],
        on_end: Callable[[Exception | None], None],
    ) -> None:
        self.status = Status(None)
        self._seat = seat
        self._story = story
        self._view = view
        self._desk = desk
        self._on_change = on_change
        self._on_end = on_end
        self._lane = Lane(self._warn, on_change)
        self._watch: Watch | None = None
        self._replay: deque[Event] | None = None
        self._left: str | None = None
        self._outlook_is_stale = False
        self._warned = ""

    def follow(self, only: WatchSessionRequest | None = None) -> None:
        """The seat's session from its start, unless that is followed already."""
        session = self._seat.session
        if session != self.status.session:
            if self._watch:
                self._watch.close()
            self._left = self.status.session
            if self._left:
                self.status = Status(session)
                self._story.forget()
                self._desk.update({})
            self.status.session = session
            self._replay = None if only else deque(maxlen=_MOST_REPLAYED)
            request = only or WatchSessionRequest(id=session or "", follow=True)
            self._watch = Watch(self._seat.client, request, self._take, self._on_end) if session else None
        self.look_ahead()

    def look_ahead(self) -> None:
        self._outlook_is_stale = bool(self._lane.pending)
        if not self._lane.pending:
            self._lane.call(self._seat.outlook, self._take_outlook)

    def close(self) -> None:
        self._lane.close()
        if self._watch:
            self._watch.close()

    def _take_outlook(self, outlook: Outlook) -> None:
        self._warned = ""
        if self._outlook_is_stale:
            self.look_ahead()
        self.status.look_ahead(outlook)

    def _warn(self, error: BlitzError) -> None:
        if self._outlook_is_stale:
            self.look_ahead()
        elif str(error) != self._warned and not self.status.live_run:
            self._warned = str(error)
            self._story.tell_wrapped(warning(self._warned))

    def _take(self, batch: WatchSessionResponse) -> None:
        for event in batch.events:
            self.status.apply(event)
            if event.HasField("request_closed"):
                self._desk.note_closed(event.request_closed)
            if self._replay is None:
                self._view.show(event)
            elif self.status.fork.session != self._left or not 0 < event.seq <= self.status.fork.through_seq:
                self._replay.append(event)
        if batch.HasField("ended"):
            self.status.final = batch.ended
        if self._replay is not None and batch.caught_up:
            self._show_replay(self._replay)
        if self._replay is None:
            self._desk.update(self.status.requests)
            if any(event.WhichOneof("body") in _OUTLOOK_CHANGERS for event in batch.events):
                self.look_ahead()
            self._on_change()

    def _show_replay(self, events: deque[Event]) -> None:
        self._replay = None
        if len(events) == _MOST_REPLAYED:
            self._story.tell(paint(f"For what came before: blitz logs {self.status.session}", "dim"), "note")
        for event in events:
            self._view.show(event)
