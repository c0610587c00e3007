"""What the board shows, and what a key would act on. Nothing here touches a terminal or the daemon."""

import time
from dataclasses import dataclass

from blitz.v1.types_pb2 import Request, Run
from blitzctl.board.overview import Overview
from blitzctl.board.pager import Pager
from blitzctl.render.requests import request_text
from blitzctl.render.runs import as_rows
from blitzctl.render.text import paint

READING_SECONDS = 0.5


@dataclass(frozen=True)
class Stopping:
    run: str


@dataclass(frozen=True)
class Typing:
    """Typing an answer. The mode outlasts a request that closes, or further letters would act as keys."""

    request: Request
    outcome: str


@dataclass(frozen=True)
class Diffing:
    run: str
    pager: Pager


class Board:
    def __init__(self, overview: Overview) -> None:
        self.mode: Stopping | Typing | Diffing | None = None
        self.notice = ""
        """Painted text, shown above the key hints."""
        self.selected: str | None = None
        self.index = self.top = 0
        self.page = 1
        self.answering: set[str] = set()
        self._pane: tuple[str, Pager] | None = None
        self._drawn: tuple[str, float] | None = None
        self.overview = Overview({}, {})
        self.update(overview)

    def update(self, overview: Overview) -> None:
        was_empty, self.overview = not self.overview.runs, overview
        self.rows = as_rows(list(overview.runs.values()))
        self.answering &= overview.requests.keys()
        if self.selected in overview.runs:
            self.index = [row.run.id for row in self.rows].index(self.selected)
        elif self.selected:
            # Select nothing, or a key that was meant for this run would act on its neighbour.
            self.notice, self.selected = paint(f"{self.selected} has left the list.", "dim"), None
        elif was_empty:
            self.move(0)

    def move(self, rows: int) -> None:
        if self.rows:
            self.index = max(min(self.index + rows, len(self.rows) - 1), 0)
            self.selected = self.rows[self.index].run.id

    def move_to_next_request(self) -> None:
        asking = {request.run for request in self.overview.requests.values()}
        indexes = [index for index, row in enumerate(self.rows) if row.run.id in asking]
        if indexes:
            self.move(next((index for index in indexes if index > self.index), indexes[0]) - self.index)

    @property
    def run(self) -> Run | None:
        return self.overview.runs.get(self.selected or "")

    @property
    def requests(self) -> list[Request]:
        waiting = self.overview.requests_of(self.run) if self.run else []
        return [request for request in waiting if request.id not in self.answering]

    @property
    def request(self) -> Request | None:
        return self.mode.request if isinstance(self.mode, Typing) else next(iter(self.requests), None)

    @property
    def pager(self) -> Pager | None:
        if isinstance(self.mode, Diffing):
            return self.mode.pager
        if (request := self.request) is None:
            return None
        if self._pane is None or self._pane[0] != request.id:
            self._pane = request.id, Pager(request_text(request))
        return self._pane[1]

    def note_drawn(self, request: Request | None) -> None:
        """Record which request is on screen, and since when. None restarts the reading delay."""
        if request is None:
            self._drawn = None
        elif self._drawn is None or self._drawn[0] != request.id:
            self._drawn = request.id, time.monotonic()

    @property
    def reading_time_left(self) -> float:
        """Seconds until the request has been on the screen long enough to take a key."""
        request = self.request
        if request is None or self._drawn is None or self._drawn[0] != request.id:
            return READING_SECONDS
        return max(self._drawn[1] + READING_SECONDS - time.monotonic(), 0)
