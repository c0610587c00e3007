"""Showing a run as it happens: in a terminal that can answer, or as plain output."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, TextIO

from blitz.errors import BlitzError
from blitz.v1.events_pb2 import Event
from blitz.v1.run_service_pb2 import GetRunRequest, ResumeRunResponse, StartRunResponse, StopRunRequest
from blitz.v1.session_service_pb2 import WatchSessionRequest
from blitz.v1.types_pb2 import Caller, Run
from blitz.words import ENDED, State
from blitzctl.exits import exit_code
from blitzctl.landing_progress import after_landing
from blitzctl.render.json import print_json
from blitzctl.render.runs import next_step, summary_of
from blitzctl.render.text import Buffer, Format, Writer, hint, out, print_error, safe, write
from blitzctl.render.transcript import JsonLines, Transcript, View

if TYPE_CHECKING:
    from blitzctl.chat.opening import ChatTarget
    from blitzctl.chat.status import Status
    from blitzctl.connection.client import Client


@dataclass(frozen=True)
class Terminal:
    keyboard: TextIO
    display: TextIO


def find_terminal(*, stdin_consumed: bool = False) -> Terminal | None:
    """The terminal to interact on, or None if there is none or this is a background job."""
    display = next((stream for stream in (sys.stderr, sys.stdout) if stream.isatty()), None)
    try:
        keyboard = open("/dev/tty") if stdin_consumed else sys.stdin  # noqa: PTH123, SIM115
    except OSError:
        return None
    if display is None or not keyboard.isatty():
        return None
    # This fails for a terminal that is not the controlling one.
    with suppress(OSError):
        # A job that the shell runs in the background would be suspended as soon as it read.
        if os.tcgetpgrp(keyboard.fileno()) != os.getpgrp():
            return None
    return Terminal(keyboard, display)


def events_of(client: "Client", watch: WatchSessionRequest) -> Iterator[Event]:
    for batch in client.stream(client.sessions.WatchSession, watch):
        yield from batch.events


def follow_plainly(client: "Client", watch: WatchSessionRequest, view: View, buffer: Buffer) -> Run:
    """Show every event. Returns the run as it ended, if `watch` waits for that.

    `view` writes to `buffer`, which is flushed after each batch.
    """
    ended = Run()
    for batch in client.stream(client.sessions.WatchSession, watch):
        for event in batch.events:
            view.show(event)
        buffer.flush()
        ended = batch.ended
    return ended


def open_chat(target: "ChatTarget", terminal: Terminal, *, attached: bool = False) -> "Status":
    """Run the chat in that session. Returns when the person leaves, with the terminal restored.

    `attached`: the person came to look at a run, so Ctrl+C leaves and does not stop it.
    """
    from blitzctl.chat.app import run_chat
    from blitzctl.chat.screen import Screen
    from blitzctl.chat.transcript import ChatTranscript

    screen = Screen(terminal.keyboard, terminal.display, target.client.home)
    writer = screen.writer(sys.stdout)
    transcript = ChatTranscript(writer, writer, screen.width)
    return run_chat(target, screen, transcript, transcript, owns_run=not attached)


@dataclass(frozen=True)
class Foreground:
    """A run that this command starts and sees to its end."""

    client: "Client"
    caller: Caller
    output_format: Format
    terminal: Terminal | None
    advises: bool = True
    """Print a hint on what to do next, once the run ends."""
    stops: str = ""
    """The run that Ctrl+C stops, if not this one but one that it works for."""

    def work(self, begin: Callable[[], StartRunResponse | ResumeRunResponse]) -> int:
        """Start and follow the run, and return its exit code. Ctrl+C stops it; leaving otherwise does not."""
        client = self.client
        with stop_on_interrupt(client) as to_stop:
            begun = begin()
            run = begun.run
            to_stop.set_result(self.stops or run.id)
            watch = WatchSessionRequest(id=run.id, after_seq=begun.after_seq, follow=True, until_end=True)
            try:
                run = (
                    self._follow(watch, run.session)
                    or client.call(client.runs.GetRun, GetRunRequest(id=run.id)).run
                )
                run = after_landing(client, run, is_patient=self.terminal is not None)
            except BrokenPipeError:
                hint(next_step(run))
                raise
        self._report(run)
        return exit_code(run)

    def _follow(self, watch: WatchSessionRequest, session: str) -> Run | None:
        """The run as it ended, or None if the person left first."""
        if self.terminal is None:
            buffer = Buffer()
            to_stdout = buffer.writer(sys.stdout)
            answers = to_stdout if self._streams_text else None
            transcript = Transcript(buffer.writer(sys.stderr), answers, framed=False)
            return follow_plainly(self.client, watch, self._view(to_stdout, transcript), buffer)
        from blitzctl.chat.app import run_chat
        from blitzctl.chat.opening import ChatTarget
        from blitzctl.chat.screen import Screen
        from blitzctl.chat.transcript import ChatTranscript

        target = ChatTarget(self.client, self.caller, session)
        screen = Screen(self.terminal.keyboard, self.terminal.display, self.client.home)
        above = screen.writer(sys.stdout)
        progress = screen.writer(self.terminal.display)
        shown = ChatTranscript(progress, above if self._streams_text else None, screen.width, framed=False)
        return run_chat(target, screen, shown, self._view(above, shown), owns_run=True, only=watch).final

    def _view(self, to_stdout: Writer, for_people: View) -> View:
        return JsonLines(to_stdout, for_people) if self.output_format == "stream-json" else for_people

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
            print_error(run.error)
        elif run.error:
            hint(run.error)
        if self.advises and (step := next_step(run)):
            hint(step)


@contextmanager
def stop_on_interrupt(client: "Client") -> Iterator["Future[str]"]:
    """The first Ctrl+C stops the run whose id is put in the future, and the block goes on to see it end.

    Only the second raises, since a KeyboardInterrupt can be swallowed wherever it happens to land.
    """
    run: Future[str] = Future()

    def stop() -> None:
        with suppress(BlitzError):
            client.call(client.runs.StopRun, StopRunRequest(id=run.result()))

    def on_interrupt(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Thread(target=stop, daemon=True).start()

    before = signal.signal(signal.SIGINT, on_interrupt)
    try:
        yield run
    finally:
        signal.signal(signal.SIGINT, before)
