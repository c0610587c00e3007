"""Following a session while taking lines from the keyboard: messages, and answers to requests."""

import asyncio
import re
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress

from blitz.errors import BlitzError
from blitz.v1.request_service_pb2 import AnswerRequestRequest
from blitz.v1.run_service_pb2 import SendMessageRequest, StopRunRequest
from blitz.v1.session_service_pb2 import WatchSessionRequest, WatchSessionResponse
from blitz.v1.types_pb2 import Caller, Request
from blitz.words import Outcome, RequestKind
from blitzctl.caller import new_key
from blitzctl.chat.screen import Screen
from blitzctl.chat.status import Status
from blitzctl.client import Client
from blitzctl.render.table import fit
from blitzctl.render.text import complaint, paint, safe
from blitzctl.render.transcript import View

Opener = Callable[[str], WatchSessionRequest]
"""Starts a session with its first prompt, and says what to watch."""

_FRAME_SECONDS = 0.1
_VERDICT = re.compile(r"(?P<yes>y|yes)|(?:n|no)(?:[\s,:]+(?P<reason>.*))?", re.IGNORECASE | re.DOTALL)


class Conversation:
    def __init__(self, client: Client, caller: Caller, screen: Screen, view: View, *, owns_run: bool) -> None:
        """`owns_run`: Ctrl+C stops a live run, where otherwise it would only leave."""
        self.session: str | None = None
        self._client = client
        self._caller = caller
        self._screen = screen
        self._view = view
        self._owns_run = owns_run
        self._status = Status()
        self._opener: Opener | None = None
        self._set_aside = ""

    def hold(self, start: WatchSessionRequest | Opener) -> None:
        """Returns when the watched stream ends, or the person leaves."""
        asyncio.run(
            self._screen.run(self._prompt, lambda: self._start(start), self._on_line, self._on_interrupt)
        )

    def _start(self, start: WatchSessionRequest | Opener) -> None:
        if not isinstance(start, WatchSessionRequest):
            self._opener = start
            return
        self.session = start.id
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
                self.session = event.session
                self._status.apply(event)
                self._view.show(event)
        except OSError as error:
            self._screen.close(error)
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
            asks = "Your answer" if request.kind == RequestKind.QUESTION else "Approve? y, n or n REASON"
            return paint(f"{asks} > ", "yellow")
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
        elif request := self._status.request:
            self._client.call(self._client.requests.AnswerRequest, _answer(request, line))
        elif self.session:
            message = SendMessageRequest(
                caller=self._caller, id=self.session, text=line, interactive=True, idempotency_key=new_key()
            )
            self._client.call(self._client.runs.SendMessage, message)
        elif self._opener:
            self._start(self._opener(line))

    def _on_interrupt(self) -> None:
        if self._owns_run and self.session and self._status.live_run:
            self._on_line("/stop")
        elif not self._screen.take_input():
            self._screen.close(KeyboardInterrupt() if self._owns_run else None)

    def _stop(self) -> None:
        if run := self._status.live_run:
            self._client.call(self._client.runs.StopRun, StopRunRequest(id=run))


def _answer(request: Request, line: str) -> AnswerRequestRequest:
    outcome = Outcome.ANSWERED
    if request.kind == RequestKind.APPROVAL:
        if not (verdict := _VERDICT.fullmatch(line)):
            raise BlitzError("type y to approve, or n and a reason to deny.")
        outcome, line = (
            (Outcome.APPROVED, "") if verdict["yes"] else (Outcome.DENIED, verdict["reason"] or "")
        )
    return AnswerRequestRequest(id=request.id, outcome=outcome, text=line, idempotency_key=new_key())
