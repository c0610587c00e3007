"""The board in a terminal."""

import asyncio
import signal
import sys
import time
from collections.abc import AsyncIterator
from contextlib import aclosing, suppress

from prompt_toolkit.application import Application, in_terminal
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.filters import Condition
from prompt_toolkit.formatted_text import ANSI, StyleAndTextTuples, to_formatted_text
from prompt_toolkit.layout import (
    BufferControl,
    ConditionalContainer,
    FormattedTextControl,
    HSplit,
    Layout,
    VSplit,
    Window,
)

from blitz.text import one_line
from blitzctl.board import screen
from blitzctl.board.actions import Actions
from blitzctl.board.keys import Keys, leave
from blitzctl.board.overview import Overview, Overviews
from blitzctl.board.state import Board, Searching, Typing
from blitzctl.connection.aio import AsyncClient
from blitzctl.connection.client import Client
from blitzctl.render.text import for_stream, warning

_IDLE_SECONDS = 15


def show_board(client: Client, overviews: Overviews) -> None:
    async def show() -> None:
        async with AsyncClient.beside(client) as api, aclosing(overviews.stream(api)) as changes:
            # Connect before going full screen, so that a connection error prints as usual.
            view = _View(api, Board(await anext(changes)))
            await view.app.run_async(pre_run=lambda: view.start(changes))

    # The app raises EOFError when the person quits, or the terminal is closed.
    with suppress(EOFError):
        asyncio.run(show())


class _View:
    def __init__(self, client: AsyncClient, board: Board) -> None:
        self._client = client
        self._board = board
        self._timer: asyncio.TimerHandle | None = None
        self._offered = False
        typing = Condition(lambda: isinstance(board.mode, Typing | Searching))
        line = Buffer(multiline=False, read_only=~typing)
        entry = Window(BufferControl(line), height=1)
        last = Window(FormattedTextControl(self._last_line), height=1, dont_extend_width=True)
        self._body = Window(FormattedTextControl(self._lines), always_hide_cursor=True)
        self.app: Application[None] = Application(
            Layout(HSplit([self._body, VSplit([last, ConditionalContainer(entry, typing)])])),
            key_bindings=Keys(board, Actions(client, board), line).bindings,
            full_screen=True,
            after_render=self._plan_redraw,
            terminal_size_polling_interval=None,
        )
        self.app.key_processor.after_key_press += lambda _: self.app.layout.focus(
            entry if typing() else self._body
        )
        self.app.ttimeoutlen = 0.05

    def start(self, overviews: AsyncIterator[Overview]) -> None:
        self._client.link.warn = self._warn
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, leave)
        self.app.create_background_task(self._follow(overviews))

    async def _follow(self, overviews: AsyncIterator[Overview]) -> None:
        try:
            async for overview in overviews:
                self._board.update(overview)
                self.app.invalidate()
        except Exception as error:
            # Wait for any attached chat to give the terminal back.
            async with in_terminal():
                leave(error)

    def _warn(self, text: str) -> None:
        self._board.notice = warning(one_line(text, 400))
        self.app.invalidate()

    def _lines(self) -> StyleAndTextTuples:
        size = self.app.output.get_size()
        lines = screen.body(self._board, size.columns, size.rows - 1)
        return _fragments("\x1b[0m\n".join(lines))

    def _last_line(self) -> StyleAndTextTuples:
        self._offered = not self._board.reading_time_left
        return _fragments(screen.last_line(self._board, self.app.output.get_size().columns))

    def _plan_redraw(self, app: Application[None]) -> None:
        """Schedule the next redraw that time alone causes: a request starts to take keys, or an age rises."""
        board = self._board
        shown = [row.run for row in board.rows[board.top : board.top + board.page]]
        has_young_run = any(time.time() - run.created_at.seconds <= 60 for run in shown)
        selects_live_run = board.run and not board.run.HasField("ended_at")
        wait = 1 - time.time() % 1 if has_young_run or selects_live_run else _IDLE_SECONDS
        if board.request and not board.mode and not self._offered:
            wait = min(wait, board.reading_time_left)
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(wait, app.invalidate)


def _fragments(painted: str) -> StyleAndTextTuples:
    return to_formatted_text(ANSI(for_stream(sys.stdout, painted)))
