"""A line of input that stays below whatever is printed, in the terminal's normal scrollback."""

import re
from collections.abc import Callable
from typing import TextIO

from prompt_toolkit import PromptSession
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.formatted_text import ANSI
from prompt_toolkit.input import create_input
from prompt_toolkit.key_binding import KeyBindings
from prompt_toolkit.output.vt100 import Vt100_Output
from rich.cells import cell_len, chop_cells

from blitzctl.render.text import Writer, suited, write


class Screen:
    def __init__(self, keyboard: TextIO, display: TextIO) -> None:
        self._display = display
        self._partial = ""
        self._keys = KeyBindings()
        self._session: PromptSession[str] = PromptSession(
            input=create_input(keyboard),
            output=Vt100_Output.from_pty(display, enable_bell=False),
            key_bindings=self._keys,
            erase_when_done=True,
            reserve_space_for_menu=0,
        )
        # Nothing here needs the cursor's row, and asking for it makes some terminals print a warning.
        self._session.output.enable_cpr = False  # type: ignore[attr-defined]

    @property
    def width(self) -> int:
        return self._session.output.get_size().columns

    def writer(self, stream: TextIO) -> Writer:
        """Prints above the input. An unfinished line is shown there, and printed once it is whole."""

        def print_above(painted: str) -> None:
            lines, newline, self._partial = (self._partial + painted).rpartition("\n")
            # Only the last row of a paragraph can wait, since the prompt does not wrap it.
            *rows, self._partial = (
                _rows(self._partial, self.width - 1) if stream.isatty() else [self._partial]
            )
            whole = lines + newline + "".join(f"{row}\n" for row in rows)
            if whole:
                if self._session.app.is_running:
                    self._session.app.renderer.erase(leave_alternate_screen=False)
                write(stream, whole)
            self.refresh()

        return print_above

    def refresh(self) -> None:
        self._session.app.invalidate()

    def take_input(self) -> str:
        """Clear what has been typed so far, and return it."""
        typed = self._session.default_buffer.text
        self._session.default_buffer.reset()
        return typed

    def put_input(self, text: str) -> None:
        self._session.default_buffer.insert_text(text)

    def close(self, error: BaseException | None = None) -> None:
        app = self._session.app
        if app.is_running and not app.is_done:
            app.exit(exception=error or EOFError)

    async def run(
        self,
        prompt: Callable[[], str],
        on_start: Callable[[], None],
        on_line: Callable[[str], bool],
        on_interrupt: Callable[[], None],
    ) -> None:
        """Until `close`, or Ctrl+D. `on_line` says whether to keep the line for more editing."""

        def accept(buffer: Buffer) -> bool:
            return on_line(buffer.text)

        def message() -> ANSI:
            painted = (f"{self._partial}\n" if self._partial else "") + prompt()
            return ANSI(suited(self._display, painted))

        self._session.default_buffer.accept_handler = accept
        for key in ("c-c", "<sigint>"):
            self._keys.add(key)(lambda _: on_interrupt())
        try:
            await self._session.prompt_async(message, pre_run=on_start, set_exception_handler=False)
        except EOFError:
            return


def _rows(line: str, width: int) -> list[str]:
    """`line` in rows of at most `width` cells, broken between words where it can be."""
    rows = [""]
    for word in re.findall(r"\S+\s*|\s+", line.expandtabs()):
        for piece in chop_cells(word, max(width, 2)):
            if cell_len(rows[-1] + piece.rstrip()) > width:
                rows[-1:] = [rows[-1].rstrip(), ""]
            rows[-1] += piece
    return rows
