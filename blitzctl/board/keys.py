"""The board's keys, by mode."""

import sys
from collections.abc import Callable
from functools import partial

from prompt_toolkit.application import get_app
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition
from prompt_toolkit.key_binding import KeyBindings

from blitz.text import count
from blitz.v1.types_pb2 import Request, Run
from blitz.words import ENDED, Outcome, Remember, RequestKind
from blitzctl.board.actions import Actions
from blitzctl.board.filter import Filter
from blitzctl.board.state import Board, Diffing, Landing, Searching, Stopping, Typing
from blitzctl.render.text import paint

_STEPS = {"up": -1, "k": -1, "down": 1, "j": 1, "home": -sys.maxsize, "end": sys.maxsize}
_PAGES = {"pageup": -1, "pagedown": 1, " ": 1}


class Keys:
    def __init__(self, board: Board, actions: Actions, line: Buffer) -> None:
        self._board = board
        self._actions = actions
        self._line = line
        self.bindings = KeyBindings()
        moves = {
            **{key: partial(self._step, rows) for key, rows in _STEPS.items()},
            **{key: partial(self._turn, pages) for key, pages in _PAGES.items()},
        }
        self._bind(object, {"c-c": leave})
        self._bind(Diffing, {**moves, "q": self._back, "d": self._back, "escape": self._back})
        self._bind(Stopping, {"y": self._stop, **dict.fromkeys(["n", "q", "escape", "enter"], self._back)})
        self._bind(Typing, {"enter": self._send, "c-j": self._send, "escape": self._back})
        self._bind(Landing, {"y": self._land, **dict.fromkeys(["n", "q", "escape", "enter"], self._back)})
        self._bind(Searching, {"enter": self._back, "c-j": self._back, "escape": self._show_all})
        line.on_text_changed += lambda _: self._search()
        self._bind(Typing, {key: moves[key] for key in ("pageup", "pagedown")})
        self._bind(
            type(None),
            {
                **moves,
                "tab": board.move_to_next_request,
                "enter": partial(self._on_run, actions.attach),
                "d": partial(self._on_run, actions.diff),
                "x": self._ask_to_stop,
                "y": partial(self._approve, None),
                "s": partial(self._approve, Remember.SESSION),
                "a": partial(self._approve, Remember.ALWAYS),
                "e": partial(self._approve, Remember.EDITS),
                "m": self._mark,
                "M": self._mark_all,
                "l": self._ask_to_land,
                "/": self._begin_search,
                "f": self._next_state,
                "w": self._next_workspace,
                "escape": self._show_all,
                "n": partial(self._type, Outcome.DENIED),
                "r": partial(self._type, Outcome.ANSWERED),
                "q": leave,
            },
        )

    def _bind(self, mode: type, keys: dict[str, Callable[[], None]]) -> None:
        in_mode = Condition(lambda: isinstance(self._board.mode, mode))
        for key, act in keys.items():
            self.bindings.add(key, filter=in_mode, eager=True)(partial(self._press, act))

    def _press(self, act: Callable[[], None], event: object) -> None:
        self._board.notice, mode = "", self._board.mode
        act()
        if self._board.mode is not mode:
            # Otherwise a repeated y after confirming a stop could approve a request before any redraw.
            self._board.note_drawn(None)

    def _step(self, rows: int) -> None:
        if isinstance(self._board.mode, Diffing):
            self._board.mode.pager.scroll(rows)
        else:
            self._board.move(rows)

    def _turn(self, pages: int) -> None:
        if pager := self._board.pager:
            pager.turn(pages)
        else:
            self._board.move(pages * self._board.page)

    def _on_run(self, act: Callable[[str], None]) -> None:
        if run := self._board.run:
            act(run.id)

    def _ask_to_stop(self) -> None:
        if (run := self._board.run) and run.state in ENDED:
            self._say(f"{run.id} has already ended.")
        elif run:
            self._board.mode = Stopping(run.id)

    def _stop(self) -> None:
        assert isinstance(self._board.mode, Stopping)
        self._actions.stop(self._board.mode.run)
        self._back()

    def _mark(self) -> None:
        board = self._board
        if (run := self._with_change()) and not board.marked.pop(run.id, None):
            board.marked[run.id] = run

    def _mark_all(self) -> None:
        board = self._board
        ready = (run for run, _ in board.rows if run.id in board.overview.to_review)
        board.marked = {run.id: run for run in ready if run.HasField("proof") and not run.proof.needs_review}
        self._say(
            f"Marked {count(len(board.marked), 'change')}: those that passed their checks and need no review."
        )

    def _with_change(self) -> Run | None:
        run = self._board.run
        if run and not (run.worktree and run.state in ENDED):
            self._say(f"{run.id} has no finished work in a worktree.")
            return None
        if run and not (run.HasField("proof") or run.id in self._board.read):
            self._say(f"{run.id} has no proof. Press d to read its diff first.")
            return None
        return run

    def _ask_to_land(self) -> None:
        if runs := list(self._board.marked.values()) or list(filter(None, [self._with_change()])):
            self._board.mode = Landing(runs)

    def _land(self) -> None:
        assert isinstance(self._board.mode, Landing)
        self._actions.land(self._board.mode.runs)
        self._board.marked = {}
        self._back()

    def _begin_search(self) -> None:
        self._line.reset(Document(self._board.filter.text))
        self._board.mode = Searching()

    def _search(self) -> None:
        if isinstance(self._board.mode, Searching):
            self._board.filter.text = self._line.text
            self._board.refilter()

    def _next_state(self) -> None:
        self._board.filter.next_state()
        self._board.refilter()

    def _next_workspace(self) -> None:
        self._board.filter.next_workspace(self._board.overview)
        self._board.refilter()

    def _show_all(self) -> None:
        self._back()
        if self._board.filter.label:
            self._board.filter = Filter()
            self._board.refilter()

    def _approve(self, remember: Remember | None) -> None:
        if (request := self._seen_request()) is None:
            return
        if request.kind == RequestKind.QUESTION:
            self._say(f"{request.id} is a question. Press r to answer it.")
        elif remember and not request.rules:
            self._say(f"{request.id} can't be remembered. Press y to approve it once.")
        else:
            self._actions.answer(request, Outcome.APPROVED, remember=remember)

    def _type(self, outcome: Outcome) -> None:
        if (request := self._seen_request()) is None:
            return
        if outcome == Outcome.ANSWERED and request.kind != RequestKind.QUESTION:
            self._say(f"{request.id} is no question. Press y to approve it, or n to deny it.")
        else:
            self._line.reset()
            self._board.mode = Typing(request, outcome)
            self._say("Enter sends it, and Esc goes back.")

    def _send(self) -> None:
        mode, text = self._board.mode, self._line.text.strip()
        assert isinstance(mode, Typing)
        if text or mode.outcome == Outcome.DENIED:
            self._actions.answer(mode.request, mode.outcome, text)
            self._back()

    def _seen_request(self) -> Request | None:
        request = self._board.request
        if request is None:
            elsewhere = " Tab goes to one that does." if self._board.overview.requests else ""
            self._say(f"No selected run asks for anything.{elsewhere}")
        elif self._board.reading_time_left:
            # The wait starts again, so that a key held down approves nothing.
            self._board.note_drawn(None)
            self._say(f"{request.id} has only just appeared. Read it, then press the key again.")
            return None
        return request

    def _say(self, text: str) -> None:
        self._board.notice = paint(text, "dim")

    def _back(self) -> None:
        self._board.mode = None


def leave(error: BaseException | None = None) -> None:
    app = get_app()
    if app.is_running and not app.is_done:
        app.exit(exception=error or EOFError)
