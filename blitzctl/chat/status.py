"""What a session is doing now, from its events, and the lines that say so."""

import time

from rich.cells import cell_len

from blitz.text import count, format_duration, one_line
from blitz.v1 import events_pb2 as ev
from blitz.v1.session_service_pb2 import Outlook
from blitz.v1.types_pb2 import Request, Run
from blitz.words import Mode, State
from blitzctl.render.runs import dollars, model_label
from blitzctl.render.table import fit
from blitzctl.render.text import Style, paint, safe
from blitzctl.session import Usage

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_MODE_STYLES: dict[str, Style] = {
    Mode.PLAN: "cyan",
    Mode.ACCEPT_EDITS: "green",
    Mode.AUTO: "yellow",
    Mode.BYPASS: "red",
}


class Status:
    def __init__(self, session: str | None) -> None:
        self.session = session
        self.live_run: str | None = None
        self.last_end: Run | None = None
        """The last run to end, with only the fields that its exit code needs."""
        self.final: Run | None = None
        """The run's full record, set when an `until_end` watch finishes."""
        self.requests: dict[str, Request] = {}
        """Pending requests of the session's runs and their tasks, by id, oldest first."""
        self.mode = ""
        self.seq = 0
        self.fork = ev.Fork()
        self._tasks: dict[str, None] = {}
        self._agent = self._model = ""
        self._outlook: Outlook | None = None
        self._needs_person = False
        self._doing = "thinking"
        self._since = time.time()
        self._usage = Usage()

    @property
    def live_work(self) -> list[str]:
        return [*([self.live_run] if self.live_run else []), *self._tasks]

    def is_copy(self, event: ev.Event) -> bool:
        """Whether a fork copied the event from another session."""
        return 0 < event.seq <= self.fork.through_seq

    def apply(self, event: ev.Event) -> None:
        self.seq = max(self.seq, event.seq)
        if event.HasField("session_created"):
            self.fork = event.session_created.fork
        self._usage.add(event)
        kind = event.WhichOneof("body")
        if not kind or self.is_copy(event):
            return
        self._needs_person |= any(
            each.needs_person for each in (event.tool_finished, event.task_ended, event.run_ended)
        )
        self._doing = _doing(event) or self._doing
        match body := getattr(event, kind):
            case ev.RunConfigured():
                self.live_run, self._since = event.run, event.time.ToMilliseconds() / 1000
                self._agent, self._model, self._needs_person = body.agent, body.model, False
            case ev.RunEnded():
                self.live_run = None
                self.last_end = Run(id=event.run, state=body.state, needs_person=self._needs_person)
            case ev.ModeChanged():
                self.mode = body.permission_mode
            case _:
                self._track_open_work(body)

    def _track_open_work(self, body: object) -> None:
        match body:
            case ev.RequestOpened():
                self.requests[body.request.id] = body.request
            case ev.RequestClosed():
                self.requests.pop(body.request, None)
            case ev.TaskStarted():
                self._tasks[body.task] = None
            case ev.TaskEnded():
                self._tasks.pop(body.task, None)

    def expect(self, run: str) -> None:
        """Show a run that has just been started as live, before its events arrive."""
        self.live_run, self._since, self._doing = run, time.time(), "thinking"

    def take_outlook(self, outlook: Outlook) -> None:
        self._outlook = outlook
        if not (self.live_run and self._model):
            self._agent, self._model = outlook.agent, outlook.model
        if not (self.live_run and self.mode):
            self.mode = outlook.permission_mode

    def activity(self, width: int) -> str:
        now = time.time()
        after = f" · {format_duration(max(int(now - self._since), 0))} · Esc stops"
        doing = fit(safe(one_line(self._doing, 200)), max(width - len(after) - 2, 10))
        return f"{paint(_SPINNER[int(now * 10) % len(_SPINNER)], 'cyan')} {doing}{paint(after, 'dim')}"

    def line(self, width: int) -> str:
        """The status line. Fields that don't fit are shortened and then dropped, least urgent first."""
        if not self._model:
            return ""
        context, cost = self._context(), self._usage.cost_usd
        facts = {
            "agent": safe(self._agent),
            "model": safe(model_label(self._model)),
            "mode": safe(self.mode),
            "context": context,
            "cost": "cost ?" if cost is None else dollars(cost),
            "tasks": count(len(self._tasks), "task") if self._tasks else "",
        }
        short = fit(safe(self._model.rpartition("/")[2]), 24)
        cuts = [("model", short), ("context", context.replace("context", "ctx"))]
        for name, text in [*cuts, ("agent", ""), ("model", ""), ("context", ""), ("cost", "")]:
            if cell_len(" · ".join(filter(None, facts.values()))) > width:
                facts[name] = text
        styles: dict[str, Style] = {"mode": _MODE_STYLES.get(self.mode, "dim"), "tasks": "cyan"}
        painted = (paint(text, styles.get(name, "dim")) for name, text in facts.items() if text)
        return paint(" · ", "dim").join(painted)

    def _context(self) -> str:
        if self._outlook is None:
            return ""
        tokens = self._usage.context_tokens or self._outlook.context_tokens
        return f"{tokens / max(self._outlook.context_budget, 1):.0%} context"

    def exit_hint(self) -> str:
        live = self.live_work
        going = f"{', '.join(live)} {'goes' if len(live) == 1 else 'go'} on. " if live else ""
        return f"{going}To come back: blitz attach {self.session}"


def _doing(event: ev.Event) -> str | None:
    match event.WhichOneof("body"):
        case "delta":
            return "writing" if event.delta.text else "thinking"
        case "tool_started":
            return f"{event.tool_started.tool} {event.tool_started.summary}"
        case "command_started":
            return f"{event.command_started.purpose} {event.command_started.command}"
        case "tool_finished" | "command_finished" | "run_configured":
            return "thinking"
        case "run_state_changed" if event.run_state_changed.reason:
            return f"waiting: {event.run_state_changed.reason}"
        case "run_state_changed":
            return "queued" if event.run_state_changed.state == State.QUEUED else "thinking"
    return None
