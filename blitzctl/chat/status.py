"""What a session is doing now, from its events."""

import time

from blitz.durations import format_duration
from blitz.v1.events_pb2 import Event
from blitz.v1.types_pb2 import Request, Run
from blitz.words import State
from blitzctl.render.words import dollars

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"


class Status:
    def __init__(self) -> None:
        self.session: str | None = None
        self.live_run: str | None = None
        self.last_end: Run | None = None
        """As much of the last run to end as its exit code depends on."""
        self.final: Run | None = None
        """The whole run, once a stream that waits for its end is over."""
        self._needs_person = False
        self._requests: dict[str, Request] = {}
        self._doing = ""
        self._since = time.time()
        self._cost: float | None = 0

    @property
    def request(self) -> Request | None:
        """The oldest that waits, of the session's own and its tasks'."""
        return next(iter(self._requests.values()), None)

    def apply(self, event: Event) -> None:
        self.session = event.session
        self._needs_person |= any(
            each.needs_person for each in (event.tool_finished, event.task_ended, event.run_ended)
        )
        match event.WhichOneof("body"):
            case "run_created":
                self._cost = 0
            case "run_configured":
                self.live_run, self._since = event.run, event.time.ToMilliseconds() / 1000
                self._cost = self._cost if event.run_configured.priced else None
                self._needs_person = False
            case "run_ended":
                self.live_run = None
                self.last_end = Run(state=event.run_ended.state, needs_person=self._needs_person)
            case "request_opened":
                self._requests[event.request_opened.request.id] = event.request_opened.request
            case "request_closed":
                self._requests.pop(event.request_closed.request, None)
            case "usage_recorded" if self._cost is not None:
                usage = event.usage_recorded
                self._cost = self._cost + usage.cost_usd if usage.HasField("cost_usd") else None
        self._doing = _doing(event) or self._doing

    def facts(self) -> str:
        now = time.time()
        cost = "" if self._cost is None else f" · {dollars(self._cost)}"
        elapsed = format_duration(max(int(now - self._since), 0))
        return f"{_SPINNER[int(now * 10) % len(_SPINNER)]} {elapsed}{cost} · {self._doing}"


def _doing(event: Event) -> str | None:
    match event.WhichOneof("body"):
        case "delta":
            return "writing" if event.delta.text else "thinking"
        case "tool_started":
            return f"{event.tool_started.tool} {event.tool_started.summary}"
        case "command_started":
            return f"{event.command_started.purpose} {event.command_started.command}"
        case "tool_finished" | "command_finished":
            return "thinking"
        case "run_state_changed":
            change = event.run_state_changed
            return (
                f"waiting: {change.reason}"
                if change.reason
                else "queued"
                if change.state == State.QUEUED
                else "thinking"
            )
    return None
