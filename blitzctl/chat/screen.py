"""A few live rows and the input, which stay below whatever is printed in the terminal's normal scrollback."""

import asyncio
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TextIO

import click
from prompt_toolkit import Application
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.filters import has_completions
from prompt_toolkit.formatted_text import ANSI
from prompt_toolkit.input import create_input
from prompt_toolkit.key_binding import KeyBindings
from prompt_toolkit.layout import BufferControl, Dimension, FormattedTextControl, HSplit, Layout, Window
from prompt_toolkit.layout.containers import ConditionalContainer, VerticalAlign
from prompt_toolkit.layout.menus import CompletionsMenu
from prompt_toolkit.output.vt100 import Vt100_Output
from prompt_toolkit.styles import Style
from rich.cells import cell_len

from blitz.paths import Home
from blitzctl.chat.history import PrivateHistory
from blitzctl.render.text import Writer, for_stream, paint, write

_SPIN_SECONDS = 0.1
_FRAME_SECONDS = 0.05
_BEGIN_FRAME, _END_FRAME = "\x1b[?2026h", "\x1b[?2026l"
_MENU = Style.from_dict(
    {
        "completion-menu": "bg:default fg:default",
        "completion-menu.completion.current": "bg:default fg:default reverse",
        "completion-menu.meta.completion": "bg:default fg:default dim",
        "completion-menu.meta.completion.current": "bg:default fg:default nodim",
    }
)


@dataclass(frozen=True)
class Frame:
    """The painted rows around the input. If `above` does not fit, its first rows are left out."""

    above: list[str] = field(default_factory=list)
    below: str = ""
    animated: bool = False
    """Redraw on a timer, for the spinner."""


class _Output(Vt100_Output):
    """Sends a frame in one write, so that nobody sees the screen between its erasing and its drawing."""

    held = False
    drawn: Sequence[int] = ()
    """The widths of the live rows above the input."""

    def erase_down(self) -> None:
        # A terminal that was narrowed has wrapped those rows, so they begin higher up than they were drawn.
        columns = self.get_size().columns
        self.cursor_up(sum((width - 1) // columns for width in self.drawn if width))
        self.drawn = ()
        super().erase_down()

    def flush(self) -> None:
        if not self.held:
            super().flush()


class Screen:
    def __init__(self, keyboard: TextIO, display: TextIO, home: Home) -> None:
        self._display = display
        self._unprinted: list[str] = []
        self._compose: Callable[[], Frame] = Frame
        self._frame = Frame()
        self._next_frame: asyncio.TimerHandle | None = None
        self._drawn_at = 0.0
        self.keys = KeyBindings()
        self.input = Buffer(history=PrivateHistory(home.root / "history"), complete_while_typing=True)
        output = _Output.from_pty(display, enable_bell=False)
        assert isinstance(output, _Output)
        # Nothing here needs the cursor's row, and asking for it makes some terminals print a warning.
        output.enable_cpr = False
        self._output = output
        self.app: Application[None] = Application(
            self._layout(),
            style=_MENU,
            key_bindings=self.keys,
            erase_when_done=True,
            min_redraw_interval=1 / 60,
            terminal_size_polling_interval=None,
            before_render=self._begin_frame,
            after_render=self._end_frame,
            input=create_input(keyboard),
            output=output,
        )
        # How long Esc waits to see whether it begins another key.
        self.app.ttimeoutlen = self.app.timeoutlen = 0.05

    def width(self) -> int:
        """The last column stays empty, since terminals differ on when a full row wraps."""
        return max(self._output.get_size().columns - 1, 8)

    def height(self) -> int:
        return self._output.get_size().rows

    def writer(self, stream: TextIO) -> Writer:
        """A writer that prints whole lines above the live rows, or straight to a redirected `stream`."""
        on_screen = os.path.sameopenfile(stream.fileno(), self._display.fileno())

        def print_above(painted: str) -> None:
            if on_screen:
                self._unprinted.append(for_stream(stream, painted))
                self.refresh()
            else:
                write(stream, painted)

        return print_above

    def refresh(self) -> None:
        """Schedule a redraw, throttled since a frame costs far more than an event. Keys redraw at once."""
        if (wait := self._drawn_at + _FRAME_SECONDS - time.monotonic()) > 0:
            self._draw_in(wait)
        else:
            self.app.invalidate()

    def clear(self) -> None:
        self.app.renderer.clear()

    def close(self, error: BaseException | None = None) -> None:
        if self.app.is_running and not self.app.is_done:
            self.app.exit(exception=error or EOFError)

    async def run(self, compose: Callable[[], Frame], on_start: Callable[[], None]) -> None:
        """Run the screen until `close` is called, or the terminal goes away."""
        self._compose = compose
        asyncio.get_running_loop().set_exception_handler(self._on_failure)
        try:
            await self.app.run_async(pre_run=on_start, set_exception_handler=False)
        except EOFError:
            return
        finally:
            self._output.held = False
            if self._unprinted:
                write(self._display, "".join(self._unprinted))

    def _on_failure(self, _: object, context: dict[str, Any]) -> None:
        if error := context.get("exception"):
            self.close(error)

    def _begin_frame(self, _: object) -> None:
        self._frame = self._compose()
        self._output.held = True
        self._output.write_raw(_BEGIN_FRAME)
        if self._unprinted:
            self.app.renderer.erase(leave_alternate_screen=False)
            self._output.write_raw("".join(self._unprinted))
            self._unprinted.clear()

    def _end_frame(self, _: object) -> None:
        columns = self._output.get_size().columns
        self._output.drawn = [min(cell_len(click.unstyle(row)), columns) for row in self._above()]
        self._output.write_raw(_END_FRAME)
        self._output.held = False
        self._output.flush()
        self._drawn_at = time.monotonic()
        self._draw_in(_SPIN_SECONDS if self._frame.animated else None)

    def _draw_in(self, seconds: float | None) -> None:
        if self._next_frame:
            self._next_frame.cancel()
        if seconds is not None:
            self._next_frame = asyncio.get_running_loop().call_later(seconds, self.app.invalidate)

    def _above(self) -> list[str]:
        typed = min(self.input.document.line_count, self.height() // 2)
        return self._frame.above[-max(self.height() - typed - 2, 1) :]

    def _layout(self) -> Layout:
        def text(painted: str) -> ANSI:
            return ANSI(for_stream(self._display, painted))

        def rows(painted: Callable[[], str]) -> Window:
            return Window(FormattedTextControl(lambda: text(painted())), dont_extend_height=True)

        typing = Window(
            BufferControl(self.input),
            height=lambda: Dimension(min=1, max=max(self.height() // 2, 1)),
            dont_extend_height=True,
            wrap_lines=True,
            get_line_prefix=lambda line, wraps: text("  " if line or wraps else f"{paint('>', 'cyan')} "),
        )
        menu = CompletionsMenu(max_height=7, scroll_offset=1)
        assert isinstance(menu.content, Window)
        menu.content.right_margins = []
        status = ConditionalContainer(rows(lambda: self._frame.below), ~has_completions)
        above = rows(lambda: "\n".join(self._above()))
        return Layout(HSplit([above, typing, menu, status], align=VerticalAlign.TOP), typing)
