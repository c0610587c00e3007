"""The records that clients list, as a fold over one session's events."""

from blitz.text import one_line
from blitz.v1 import events_pb2 as ev
from blitz.v1.types_pb2 import Request, Run, Session
from blitz.words import CallStatus
from blitzd.core.events import body_of
from blitzd.core.model import Finish

Record = Session | Run | Request


class Records:
    def __init__(self) -> None:
        self.session = Session()
        self.runs: dict[str, Run] = {}
        self.open_requests: dict[str, Request] = {}
        self.permission_mode = ""

    @property
    def latest_run(self) -> Run:
        return self.runs[self.session.runs[-1]]

    def apply(self, event: ev.Event) -> list[Record]:
        """Fold in one event, and return the records that it changed."""
        match body := body_of(event):
            case ev.SessionCreated():
                self.session = Session(
                    id=event.session, workspace=body.workspace, cost_usd=0, created_at=event.time
                )
                if body.name:
                    self.session.name = body.name
                return [self.session]
            case ev.SessionRenamed():
                self.session.name = body.name
                return [self.session]
            case ev.RunCreated():
                return self._create_run(event, body)
            case ev.RequestOpened():
                self.open_requests[body.request.id] = request = Request()
                request.CopyFrom(body.request)
                return [request]
            case ev.RequestClosed():
                request = self.open_requests.pop(body.request)
                request.outcome = body.outcome
                return [request]
        return self._update_run(self.runs[event.run], event) if event.run else []

    def _create_run(self, event: ev.Event, created: ev.RunCreated) -> list[Record]:
        self.runs[event.run] = run = Run(
            id=event.run,
            session=event.session,
            parent=created.parent or None,
            workspace=self.session.workspace,
            permission_mode=self.permission_mode,
            cost_usd=0,
            created_at=event.time,
        )
        self.session.runs.append(run.id)
        self.session.title = self.session.title or one_line(created.prompt, 120)
        return [self.session, run]

    def _update_run(self, run: Run, event: ev.Event) -> list[Record]:
        match body := body_of(event):
            case ev.RunStateChanged() | ev.RunEnded():
                _set_state(run, body, event)
                self.session.state = run.state
                self.session.updated_at.CopyFrom(event.time)
                return [self.session, run]
            case ev.UsageRecorded():
                run.input_tokens += body.input_tokens
                run.output_tokens += body.output_tokens
                run.cached_tokens += body.cached_tokens
                _add_cost(run, body)
                _add_cost(self.session, body)
                return [self.session, run]
            case ev.RunConfigured():
                run.agent, run.model, run.background = body.agent, body.model, body.background
                run.limits.CopyFrom(body.limits)
                run.sandbox, run.needs_person, run.unread_messages = body.sandbox, False, 0
            case ev.ModeChanged():
                run.permission_mode = self.permission_mode = body.permission_mode
            case ev.ModelReplied() if body.finish != Finish.INTERRUPTED:
                run.turns += 1
            case ev.ToolFinished(status=CallStatus.REFUSED):
                run.refused_calls.add(tool=body.tool, summary=body.summary, reason=body.brief)
                run.needs_person |= body.needs_person
            case ev.ToolFinished() if changed := {file.path for file in body.files if file.changed}:
                run.changed_files[:] = sorted(changed.union(run.changed_files))
            case _:
                return []
        return [run]


def _set_state(run: Run, change: ev.RunStateChanged | ev.RunEnded, event: ev.Event) -> None:
    run.state, run.worked_seconds = change.state, change.worked_seconds
    run.ClearField("reason")
    run.ClearField("error")
    run.ClearField("ended_at")
    if change.reason:
        run.reason = change.reason
    if isinstance(change, ev.RunEnded):
        run.MergeFrom(
            Run(error=change.error or None, ended_at=event.time, unread_messages=change.unread_messages)
        )


def _add_cost(record: Run | Session, usage: ev.UsageRecorded) -> None:
    """One unknown price makes the whole sum unknown."""
    if usage.HasField("cost_usd") and record.HasField("cost_usd"):
        record.cost_usd = round(record.cost_usd + usage.cost_usd, 10)
    else:
        record.ClearField("cost_usd")
