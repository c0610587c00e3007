"""The records that clients list, as a fold over one session's events."""

from collections.abc import Iterable

from blitz.text import one_line
from blitz.v1 import events_pb2 as ev
from blitz.v1.types_pb2 import Checkout, Request, Run, Session
from blitz.words import IN_QUEUE, CallStatus, LandingState, Reason, State
from blitzd.core.events import Body, body_of
from blitzd.core.model import NOT_A_TURN
from blitzd.store.database import Statement

Record = Session | Run | Request
_TABLES = {Session: "sessions", Run: "runs", Request: "requests"}


class Records:
    def __init__(self) -> None:
        self.session = Session()
        self.runs: dict[str, Run] = {}
        self.open_requests: dict[str, Request] = {}
        self.permission_mode = ""
        self.copied_through = 0
        """In a fork, the last event that is a copy."""

    @property
    def latest_run(self) -> Run:
        """An empty Run if the session has none yet."""
        return self.runs[self.session.runs[-1]] if self.session.runs else Run()

    def apply(self, event: ev.Event) -> list[Record]:
        """Fold in one event, and return the records that it changed."""
        if event.HasField("mode_changed"):
            self.permission_mode = event.mode_changed.permission_mode
        if event.seq <= self.copied_through:
            self.session.title = self.session.title or _title(event.run_created)
            return [self.session]
        match body := body_of(event):
            case ev.SessionCreated():
                self.copied_through = body.fork.through_seq
                self.session = Session(
                    id=event.session,
                    name=body.name or None,
                    parent=body.parent or None,
                    workspace=body.workspace,
                    cost_usd=0,
                    created_at=event.time,
                    updated_at=event.time,
                    forked_from=body.fork.session or None,
                )
                return [self.session]
            case ev.SessionRenamed():
                self.session.name = body.name
                return [self.session]
            case ev.SessionRewound():
                for run in (*body.hidden, *body.shown):
                    self.runs[run].rewound = run in body.hidden
                return [self.runs[run] for run in (*body.hidden, *body.shown)]
            case ev.RunCreated():
                return self._create_run(event, body)
            case ev.RequestOpened() | ev.RequestClosed():
                return self._update_requests(self.runs[event.run], body)
        return self._update_run(self.runs[event.run], event) if event.run else []

    def _update_requests(self, run: Run, change: ev.RequestOpened | ev.RequestClosed) -> list[Record]:
        """A task's requests count in `run.open_requests`, but their records are in the task's session."""
        if isinstance(change, ev.RequestOpened):
            run.open_requests += 1
            if change.request.run != run.id:
                return [run]
            self.open_requests[change.request.id] = request = Request()
            request.CopyFrom(change.request)
            return [run, request]
        run.open_requests -= 1
        if change.request not in self.open_requests:
            return [run]
        request = self.open_requests.pop(change.request)
        request.outcome = change.outcome
        return [run, request]

    def _create_run(self, event: ev.Event, created: ev.RunCreated) -> list[Record]:
        self.runs[event.run] = run = Run(
            id=event.run,
            kind=created.spec.kind,
            session=event.session,
            parent=created.parent or None,
            root=created.root or None,
            after=created.after or None,
            best_of=created.best_of or None,
            worker=created.worker or None,
            batch=created.spec.batch or None,
            workspace=self.session.workspace,
            permission_mode=self.permission_mode,
            cost_usd=0,
            created_at=event.time,
        )
        self.session.runs.append(run.id)
        self.session.title = self.session.title or _title(created)
        return [self.session, run]

    def _update_run(self, run: Run, event: ev.Event) -> list[Record]:
        match body := body_of(event):
            case ev.RunStateChanged() | ev.RunEnded():
                _set_state(run, body, event)
                self.session.state = run.state
                self.session.updated_at.CopyFrom(event.time)
                return [self.session, run]
            case ev.UsageRecorded():
                _add_usage(run, body)
                _add_cost(self.session, body)
                return [self.session, run]
            case ev.RunConfigured():
                # A run that is resumed after a compaction becomes the session's latest again.
                if self.session.runs[-1] != run.id:
                    self.session.runs.remove(run.id)
                    self.session.runs.append(run.id)
                run.agent, run.model, run.background = body.agent, body.model, body.background
                run.agent_version = body.agent_version
                _set_checkout(run, body.checkout)
                if body.HasField("check"):
                    run.check.CopyFrom(body.check)
                run.limits.CopyFrom(body.limits)
                run.ClearField("attempts")
                run.ClearField("proof")
                run.sandbox, run.needs_person, run.unread_messages = body.sandbox, False, 0
            case ev.ModeChanged():
                run.permission_mode = body.permission_mode
            case ev.ModelRetried():
                run.model = body.next_model or run.model
                if body.HasField("retry_at"):
                    run.retry_at.CopyFrom(body.retry_at)
            case ev.ModelReplied() if body.finish not in NOT_A_TURN:
                run.turns += 1
            case _:
                return [run] if _add_work(run, body) or _add_outcome(run, body) else []
        return [run]


def _title(created: ev.RunCreated) -> str:
    return one_line(created.prompt, 120)


def _add_work(run: Run, body: Body | None) -> bool:
    """Fold in what a call or a task did, and say whether that changed the record."""
    match body:
        case ev.ToolFinished(status=CallStatus.REFUSED):
            run.refused_calls.add(tool=body.tool, summary=body.summary, reason=body.brief)
            run.needs_person |= body.needs_person
        case ev.ToolFinished() | ev.ChangesRecorded() if body.undoable or any(f.changed for f in body.files):
            _add_changes(run, [file.path for file in body.files if file.changed], body)
            run.undone = False
        case ev.RunUndone():
            run.undone = not body.redo
        case ev.WorktreeReady():
            _set_checkout(run, body.checkout)
            if body.prepared:
                run.prepared = body.prepared
        case ev.TaskStarted() if body.task not in run.tasks:
            run.tasks.append(body.task)
        case ev.TaskEnded():
            run.needs_person |= body.needs_person
            _add_changes(run, body.changed_files, body)
        case _:
            return False
    return True


def _add_outcome(run: Run, body: Body | None) -> bool:
    """Fold in what has become of the run's work, and say whether that changed the record."""
    match body:
        case ev.CommandFinished(purpose="check"):
            run.check_passed = body.passed
            run.ClearField("proof")
        case ev.ProofRecorded():
            run.proof.CopyFrom(body.proof)
        case ev.AttemptsCompared():
            run.attempts.extend(body.attempts)
        case ev.LandingChanged():
            run.landing.CopyFrom(body.landing)
        case ev.PullRequestPushed():
            run.pull_request = body.url
        case ev.BatchChanged():
            for index, item in zip(body.indexes, body.items, strict=True):
                (run.items[index] if index < len(run.items) else run.items.add()).CopyFrom(item)
        case _:
            return False
    return True


def _add_changes(
    run: Run, files: Iterable[str], body: ev.ToolFinished | ev.ChangesRecorded | ev.TaskEnded
) -> None:
    run.changed_files[:] = sorted({*run.changed_files, *files})
    run.losses[:] = sorted({*run.losses, *body.losses})
    run.undoable |= body.undoable


def _set_checkout(run: Run, checkout: Checkout) -> None:
    if checkout.path:
        run.worktree, run.branch = checkout.path, checkout.branch


def _add_usage(run: Run, usage: ev.UsageRecorded) -> None:
    if not usage.task:
        run.input_tokens += usage.input_tokens
        run.output_tokens += usage.output_tokens
        run.cached_tokens += usage.cached_tokens
    run.charged_usd = round(run.charged_usd + usage.cost_usd + usage.unconfirmed_usd, 10)
    _add_cost(run, usage)


def _set_state(run: Run, change: ev.RunStateChanged | ev.RunEnded, event: ev.Event) -> None:
    run.state, run.worked_seconds = change.state, change.worked_seconds
    run.ClearField("reason")
    run.ClearField("error")
    run.ClearField("capped_by")
    run.ClearField("ended_at")
    if change.reason != Reason.PROVIDER:
        run.ClearField("retry_at")
    if change.reason:
        run.reason = change.reason
    run.no_changes = isinstance(change, ev.RunEnded) and change.no_changes
    if isinstance(change, ev.RunEnded):
        run.needs_person |= change.needs_person
        if run.landing.run == run.id and run.landing.state in IN_QUEUE:
            run.landing.state = LandingState.STOPPED if run.state == State.STOPPED else LandingState.FAILED
            run.landing.detail = change.error
        run.MergeFrom(
            Run(
                error=change.error or None,
                capped_by=change.capped_by or None,
                ended_at=event.time,
                unread_messages=change.unread_messages,
            )
        )


def _add_cost(record: Run | Session, usage: ev.UsageRecorded) -> None:
    """One unknown price makes the whole sum unknown."""
    if usage.HasField("cost_usd") and record.HasField("cost_usd"):
        record.cost_usd = round(record.cost_usd + usage.cost_usd, 10)
    else:
        record.ClearField("cost_usd")


def record_row(record: Record) -> Statement:
    """The upsert for a record. The serialized record is its last parameter."""
    data = record.SerializeToString()
    match record:
        case Session():
            return (
                """INSERT INTO sessions VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE
                SET name = excluded.name, updated = excluded.updated, record = excluded.record""",
                (
                    record.id,
                    record.name or None,
                    record.parent or None,
                    record.workspace,
                    record.updated_at.ToMicroseconds(),
                    data,
                ),
            )
        case Run():
            return (
                """INSERT INTO runs VALUES (NULL, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE
                SET ended = excluded.ended, record = excluded.record""",
                (
                    record.id,
                    record.session,
                    record.root or None,
                    record.ended_at.ToMicroseconds() or None,
                    data,
                ),
            )
        case Request():
            return (
                """INSERT INTO requests VALUES (NULL, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE
                SET outcome = excluded.outcome, record = excluded.record""",
                (record.id, record.session, record.outcome or None, data),
            )


def rewrite_row(record: Record, data: object) -> Statement:
    """Update only the `record` column. Setting another, even to its old value, rewrites its indexes."""
    return f"UPDATE {_TABLES[type(record)]} SET record = ? WHERE id = ?", (data, record.id)
