"""Showing a run as it happens: in a terminal that can answer, or as plain output."""

import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Literal, TextIO

from blitz.v1.events_pb2 import Event
from blitz.v1.run_service_pb2 import GetRunRequest, ResumeRunResponse, StartRunResponse, StopRunRequest
from blitz.v1.session_service_pb2 import WatchSessionRequest
from blitz.v1.types_pb2 import Caller, Run
from blitz.words import ENDED, State
from blitzctl.exits import exit_code
from blitzctl.render.json import print_json
from blitzctl.render.runs import next_step, summary_of
from blitzctl.render.text import Writer, complain, hint, out, safe, write
from blitzctl.render.transcript import JsonLines, Transcript, View

if TYPE_CHECKING:
    from blitzctl.chat.conversation import Opener
    from blitzctl.client import Client

Format = Literal["text", "json", "stream-json"]


def find_keyboard(display: TextIO, *, stdin_is_spent: bool = False) -> TextIO | None:
    """Where a person who sees `display` can type, if there is such a person."""
    if not display.isatty():
        return None
    try:
        keyboard = open("/dev/tty") if stdin_is_spent else sys.stdin  # noqa: PTH123, SIM115
    except OSError:
        return None
    if not keyboard.isatty():
        return None
    try:
        # A job that the shell runs in the background would be suspended as soon as it read.
        return keyboard if os.tcgetpgrp(keyboard.fileno()) == os.getpgrp() else None
    except OSError:
        return keyboard  # It is a terminal, though not the controlling one.


def events_of(client: "Client", watch: WatchSessionRequest) -> Iterator[Event]:
    for batch in client.stream(client.sessions.WatchSession, watch):
        yield from batch.events


def converse(
    client: "Client", caller: Caller, keyboard: TextIO, start: "WatchSessionRequest | Opener"
) -> Run | None:
    """Stay in a session until the person leaves. Returns its latest run, if it came to have one."""
    from blitzctl.chat.conversation import Conversation
    from blitzctl.chat.screen import Screen

    screen = Screen(keyboard, sys.stdout)
    writer = screen.writer(sys.stdout)
    view = Transcript(writer, writer, can_answer=True)
    conversation = Conversation(client, caller, screen, view, owns_run=callable(start))
    conversation.hold(start)
    if conversation.session is None:
        return None
    return client.call(client.runs.GetRun, GetRunRequest(id=conversation.session)).run


@dataclass(frozen=True)
class Foreground:
    """A run that this command starts and sees to its end."""

    client: "Client"
    caller: Caller
    output_format: Format
    keyboard: TextIO | None

    def work(self, begin: Callable[[], StartRunResponse | ResumeRunResponse]) -> int:
        """Returns the exit code. Ctrl+C stops the run; any other way of leaving does not."""
        client, run_id = self.client, None
        try:
            with _interrupt_deferred():
                begun = begin()
                run_id = begun.run.id
            self._follow(
                WatchSessionRequest(id=run_id, after_seq=begun.after_seq, follow=True, until_end=True)
            )
        except KeyboardInterrupt:
            if run_id is None:
                raise
            client.call(client.runs.StopRun, StopRunRequest(id=run_id))
        run = client.call(client.runs.GetRun, GetRunRequest(id=run_id)).run
        self._report(run)
        return exit_code(run)

    def _follow(self, watch: WatchSessionRequest) -> None:
        if self.keyboard is None:
            view = self._view(lambda stream: partial(write, stream))
            for event in events_of(self.client, watch):
                view.show(event)
            return
        from blitzctl.chat.conversation import Conversation
        from blitzctl.chat.screen import Screen

        screen = Screen(self.keyboard, sys.stderr)
        Conversation(self.client, self.caller, screen, self._view(screen.writer), owns_run=True).hold(watch)

    def _view(self, writer: Callable[[TextIO], Writer]) -> View:
        answers = writer(sys.stdout) if self._streams_text else None
        transcript = Transcript(writer(sys.stderr), answers, framed=False, can_answer=bool(self.keyboard))
        return (
            JsonLines(writer(sys.stdout), transcript) if self.output_format == "stream-json" else transcript
        )

    @property
    def _streams_text(self) -> bool:
        return self.output_format == "text" and sys.stdout.isatty()

    def _report(self, run: Run) -> None:
        if self.output_format == "json":
            print_json(run)
        elif self.output_format == "text" and run.result and not self._streams_text:
            out(safe(run.result.rstrip()))
        if run.state in ENDED:
            write(sys.stderr, f"{summary_of(run)}\n")
        if run.state == State.FAILED:
            complain(run.error)
        elif run.error:
            hint(run.error)
        if step := next_step(run):
            hint(step)


@contextmanager
def _interrupt_deferred() -> Iterator[None]:
    """Hold the first Ctrl+C until the run's id is known, so that the run can be stopped."""
    interrupted = False

    def note(*_: object) -> None:
        nonlocal interrupted
        interrupted = True
        signal.signal(signal.SIGINT, signal.default_int_handler)

    signal.signal(signal.SIGINT, note)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    if interrupted:
        raise KeyboardInterrupt
