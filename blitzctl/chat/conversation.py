"""Following a session while taking lines from the keyboard: messages, and answers to requests."""

import asyncio
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress

from blitz.errors import BlitzError
from blitz.v1.events_pb2 import RequestClosed
from blitz.v1.run_service_pb2 import SendMessageRequest, StopRunRequest
from blitz.v1.session_service_pb2 import WatchSessionRequest, WatchSessionResponse
from blitz.v1.types_pb2 import Caller
from blitzctl.caller import new_key
from blitzctl.chat.answers import answer_prompt, is_verdict, read_answer
from blitzctl.chat.screen import Screen
from blitzctl.chat.status import Status
from blitzctl.client import Client
from blitzctl.render.table import fit
from blitzctl.render.text import complaint, paint, safe, warning
from blitzctl.render.transcript import View

Opener = Callable[[str], WatchSessionRequest]
"""Starts a session with its first prompt, and says what to watch."""

_FRAME_SECONDS = 0.1
# An answer that comes this soon after a request closed was meant for that one, not for what followed it.
_LATE_ANSWER_SECONDS = 1.0
_COMMANDS = "/stop stops the run, and /exit leaves. To send a line that starts with /, put a space in it."


class Conversation:
    def __init__(self, client: Client, caller: Caller, screen: Screen, view: View, *, owns_run: bool) -> None:
        """`owns_run`: Ctrl+C stops a live run, where otherwise it would only leave."""
        self._client = client
        self._caller = caller
        self._screen = screen
        self._view = view
        self._owns_run = owns_run
        self._status = Status()
        self._opener: Opener | None = None
        self._set_aside = ""
        self._answered_here = ""
        self._closed_elsewhere: tuple[RequestClosed, float] | None = None

    def hold(self, start: WatchSessionRequest | Opener) -> Status:
        """Returns when the watched stream ends, or the person leaves."""
        asyncio.run(
            self._screen.run(self._prompt, lambda: self._start(start), self._on_line, self._on_interrupt)
        )
        return self._status

    def _start(self, start: WatchSessionRequest | Opener) -> None:
        if not isinstance(start, WatchSessionRequest):
            self._opener = start
            return
        self._status.session = start.id
        batches = self._client.stream(self._client.sessions.WatchSession, start)
        threading.Thread(target=self._relay, args=(batches, asyncio.get_running_loop()), daemon=True).start()
        self._spin()

    def _relay(self, batches: Iterator[WatchSessionResponse], loop: asyncio.AbstractEventLoop) -> None:
        failure = None
        try:
            for batch in batches:
                shown = threading.Event()
                loop.call_soon_threadsafe(self._show, batch, shown)
                shown.wait()
        except Exception as error:
            failure = error
        with suppress(RuntimeError):  # The person has left, and the loop is closed.
            loop.call_soon_threadsafe(self._screen.close, failure)

    def _show(self, batch: WatchSessionResponse, shown: threading.Event) -> None:
        before = self._status.request
        try:
            for event in batch.events:
                if event.HasField("request_closed") and event.request_closed.request != self._answered_here:
                    self._closed_elsewhere = event.request_closed, event.time.ToMilliseconds() / 1000
                self._status.apply(event)
                self._view.show(event)
        except OSError as error:
            self._screen.close(error)
        if batch.HasField("ended"):
            self._status.final = batch.ended
        if self._status.request is not before:
            # What was typed before a request appeared must not answer it.
            typed = self._screen.take_input()
            self._set_aside = self._set_aside if before else typed
            if self._status.request is None:
                self._screen.put_input(self._set_aside)
        self._screen.refresh()
        shown.set()

    def _spin(self) -> None:
        if self._status.live_run and not self._status.request:
            self._screen.refresh()
        asyncio.get_running_loop().call_later(_FRAME_SECONDS, self._spin)

    def _prompt(self) -> str:
        if request := self._status.request:
            return paint(f"{answer_prompt(request)} > ", "yellow")
        status = fit(safe(self._status.facts()), self._screen.width - 1)
        return f"{paint(status, 'dim')}\n> " if self._status.live_run else "> "

    def _on_line(self, line: str) -> bool:
        try:
            if line := line.strip():
                self._act_on(line)
        except BlitzError as error:
            self._screen.writer(sys.stderr)(f"{complaint(str(error))}\n")
            return True
        return False

    def _act_on(self, line: str) -> None:
        if line in ("/exit", "/quit"):
            self._screen.close()
        elif line == "/stop":
            self._stop()
        elif re.fullmatch(r"/[a-z]+", line):
            raise BlitzError(f"no command {line}. {_COMMANDS}")
        elif late := self._too_late(line):
            self._screen.writer(sys.stderr)(f"{warning(f'{late.request} was already {late.outcome}.')}\n")
        elif request := self._status.request:
            self._answered_here = request.id
            self._client.call(self._client.requests.AnswerRequest, read_answer(request, line))
        elif session := self._status.session:
            message = SendMessageRequest(
                caller=self._caller, id=session, text=line, interactive=True, idempotency_key=new_key()
            )
            self._client.call(self._client.runs.SendMessage, message)
        elif self._opener:
            self._start(self._opener(line))

    def _too_late(self, line: str) -> RequestClosed | None:
        """The request that this line was meant for, if someone else has answered it first."""
        if self._closed_elsewhere is None or not is_verdict(line):
            return None
        (closed, when), self._closed_elsewhere = self._closed_elsewhere, None
        # With nothing open, a bare verdict is no message however late it comes.
        stray = self._status.request is None and self._status.live_run is not None
        return closed if stray or time.time() - when < _LATE_ANSWER_SECONDS else None

    def _on_interrupt(self) -> None:
        if self._owns_run and self._status.live_run:
            self._on_line("/stop")
        elif not self._screen.take_input():
            self._screen.close(KeyboardInterrupt() if self._owns_run else None)

    def _stop(self) -> None:
        if run := self._status.live_run:
            self._client.call(self._client.runs.StopRun, StopRunRequest(id=run))
