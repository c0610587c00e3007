"""What the board shows, and what a key would act on. Nothing here touches a terminal or the daemon."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from blitz.v1.types_pb2 import Request, Run
from blitzctl.board.filter import Filter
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


@dataclass(frozen=True)
class Landing:
    runs: Sequence[Run]
    """As they were on the screen."""


@dataclass(frozen=True)
class Searching:
    pass


class Board:
    def __init__(self, overview: Overview) -> None:
        self.mode: Stopping | Typing | Diffing | Landing | Searching | None = None
        self.filter = Filter()
        self.read: dict[str, str] = {}
        """A run -> the tree of its worktree whose diff was last shown."""
        self.marked: dict[str, Run] = {}
        """The runs to land together, as they were when they were marked."""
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
        told = {run.landing.run for run in overview.runs.values() if run.landing.run != run.id}
        # A run's own row tells of its landing, and only a request needs the row of the run that lands it.
        runs = [run for run in self.filter.runs_of(overview) if run.id not in told or run.open_requests]
        self.rows = as_rows(runs, overview.failed, overview.to_review)
        self.answering &= overview.requests.keys()
        self.marked = {name: run for name, run in self.marked.items() if name in overview.runs}
        if self.selected in (shown := [row.run.id for row in self.rows]):
            self.index = shown.index(self.selected)
        elif self.selected:
            # Select nothing, or a key that was meant for this run would act on its neighbour.
            self.notice, self.selected = paint(f"{self.selected} has left the list.", "dim"), None
        elif was_empty:
            self.move(0)

    def refilter(self) -> None:
        """After a change to the filter. A mark that it would hide is dropped, so none lands unseen."""
        self.selected, self.index = None, 0
        self.update(self.overview)
        self.marked = {run.id: self.marked[run.id] for run, _ in self.rows if run.id in self.marked}
        self.move(0)

    def move(self, rows: int) -> None:
        if self.rows:
            self.index = max(min(self.index + rows, len(self.rows) - 1), 0)
            self.selected = self.rows[self.index].run.id

    def move_to_next_request(self) -> None:
        if self.filter.label and self.overview.requests:
            self.filter = Filter()
            self.refilter()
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
