"""The request that the chat is showing, and whether a typed line is an answer to it.

A request takes answers only once it has been on screen for a moment with the keyboard still and the line
empty. Only a line begun after that can answer it, so type-ahead and half-written messages never do.
An answer needs Enter, since a pause after the "y" of "you" looks just like a lone key.
"""

import asyncio
from collections.abc import Callable, Mapping

from rich.cells import cell_len

from blitz.text import one_line
from blitz.v1.events_pb2 import RequestClosed
from blitz.v1.request_service_pb2 import AnswerRequestRequest
from blitz.v1.types_pb2 import Request
from blitz.words import Outcome
from blitzctl.chat.answers import answer_prompts, is_verdict, read_answer
from blitzctl.chat.screen import Screen
from blitzctl.chat.transcript import ChatTranscript
from blitzctl.render.markdown import painted_markdown
from blitzctl.render.requests import request_text
from blitzctl.render.table import fit
from blitzctl.render.text import paint, safe, warning

_STILL_SECONDS = 0.5
_LIVE_ROWS = 5


class RequestPrompt:
    def __init__(
        self, screen: Screen, transcript: ChatTranscript, send: Callable[[AnswerRequestRequest], None]
    ) -> None:
        self._screen = screen
        self._transcript = transcript
        self._send = send
        self._waiting: list[Request] = []
        self.request: Request | None = None
        self.giving_reason = False
        self._ready = False
        self._line_is_for = ""
        """Id of the request that was ready when the input line was begun."""
        self._was_empty = True
        self._first_row = 0
        self._sent = ""
        self._missed: RequestClosed | None = None
        """How the request on screen was closed, if someone else closed it."""
        self._timer: asyncio.TimerHandle | None = None
        screen.input.on_text_changed += lambda _: self._on_typing()

    def update(self, waiting: Mapping[str, Request]) -> None:
        self._waiting = list(waiting.values())
        if self.request is None or self.request.id not in waiting:
            self._present(next(iter(self._waiting), None))

    def note_closed(self, closed: RequestClosed) -> None:
        if self.request and closed.request == self.request.id and closed.request != self._sent:
            self._missed = closed

    def go_to_next(self) -> None:
        if self.request:
            self._present(self._waiting[(self._waiting.index(self.request) + 1) % len(self._waiting)])

    def reopen(self) -> None:
        """Accept an answer again, after the last one failed to reach the request."""
        self._sent = ""
        self._wait_for_stillness()

    def ask_for_reason(self) -> None:
        self.giving_reason = self._ready

    def take(self, line: str, *, run_is_live: bool) -> bool:
        """Handle a line that was meant for a request. False if it is an ordinary message."""
        request, missed, self._missed = self.request, self._missed, None
        if request and self.giving_reason:
            self._answer(request, AnswerRequestRequest(outcome=Outcome.DENIED, text=line))
        elif request and line and self._line_is_for == request.id and (answer := read_answer(request, line)):
            self._answer(request, answer)
        elif missed and (self._line_is_for == missed.request or run_is_live) and is_verdict(line):
            self._transcript.tell(warning(f"{missed.request} was already {missed.outcome}."))
        elif request and is_verdict(line):
            self._transcript.tell(
                warning(f"that was typed before {request.id} was ready, so it is no answer.")
            )
        else:
            return False
        return True

    def rows(self) -> list[str]:
        if (request := self.request) is None:
            return []
        width = self._screen.width()
        since = self._transcript.rows_printed - self._first_row + len(self._transcript.tail())
        notes = []
        if since + _LIVE_ROWS > self._screen.height():
            notes.append("scroll up for all of it")
        if len(self._waiting) > 1:
            notes.append(f"{len(self._waiting)} wait, Ctrl+J: next")
        after = "".join(f" · {note}" for note in notes)
        label = f"{request.agent} · {request.run}: {one_line(request.summary or request.tool, 200)}"
        prompts = answer_prompts(request)
        if self.giving_reason:
            prompts = [f"Deny {request.id}: say why, then Enter · Esc goes back", f"Deny {request.id}: why?"]
        elif self._screen.input.text and self._line_is_for != request.id:
            prompts = [
                f"{request.id} waits. To answer, send your message or cut it (Ctrl+U).",
                "Clear the line.",
            ]
        elif not self._ready:
            prompts = [""]
        prompt = next((each for each in prompts if cell_len(each) <= width), prompts[-1])
        reminder = paint(fit(safe(label), max(width - len(after), 12)) + after, "dim")
        is_just_above = self._transcript.last_kind == "request" and not notes
        return [*([] if is_just_above else [reminder]), paint(prompt, "yellow")]

    def _present(self, request: Request | None) -> None:
        self.request, self._ready, self.giving_reason = request, False, False
        if request is None:
            return
        is_plan = request.detail_format == "markdown"
        plan = painted_markdown(request.detail, self._screen.width() - 4) if is_plan else ""
        text = request_text(request, painted_detail=plan)
        self._first_row = self._transcript.rows_printed
        self._transcript.previewed = request.detail
        self._transcript.tell(text, "request")
        self._wait_for_stillness()

    def _on_typing(self) -> None:
        is_empty = not self._screen.input.text
        if self._was_empty:
            self._line_is_for = self.request.id if self.request and self._ready else ""
        self._was_empty = is_empty
        if self.request:
            self._wait_for_stillness()

    def _get_ready(self) -> None:
        if self.request and self.request.id != self._sent and not self._screen.input.text:
            self._ready = True
            self._screen.refresh()

    def clear_line(self) -> None:
        self._screen.input.reset()
        self._on_typing()
        self._line_is_for = ""
        self._screen.refresh()

    def _answer(self, request: Request, answer: AnswerRequestRequest) -> None:
        answer.id = self._sent = request.id
        self._ready = self.giving_reason = False
        self._send(answer)

    def _wait_for_stillness(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(_STILL_SECONDS, self._get_ready)
