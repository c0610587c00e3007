"""A run's place in its tree of tasks, and the events that are passed up that tree."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from blitz.errors import NotFoundError
from blitz.text import one_line
from blitz.v1 import events_pb2 as ev
from blitz.v1.run_spec_pb2 import RunSpec
from blitz.v1.types_pb2 import Run
from blitz.words import Sender, State
from blitzd.agent.transcript import without_middle
from blitzd.core.events import Body
from blitzd.runs.spec import Inherited
from blitzd.sessions.sessions import Session, Sessions
from blitzd.tools.delegation import report_of

_REPORT_CHARS = 24_000
_PROGRESS_CHARS = 4000


@dataclass(frozen=True)
class RunNode:
    """A run in its tree. It keeps the sessions above loaded, so that a task's events reach them at once."""

    session: Session
    id: str
    parent: "RunNode | None" = None
    origin: str = ""
    """What in its parent started it, as in TaskStarted."""
    batch: "RunNode | None" = None
    """The batch that it is an item of. An item is no task: it has a tree of its own."""
    subject: "RunNode | None" = None
    """For a run of the kind land: the run that made the change."""

    @property
    def run(self) -> Run:
        return self.session.journal.records.runs[self.id]

    @property
    def spec(self) -> RunSpec:
        return self.session.progress.specs[self.id]

    @property
    def root(self) -> "RunNode":
        return self.parent.root if self.parent else self

    def ancestors(self) -> Iterator["RunNode"]:
        if self.parent:
            yield self.parent
            yield from self.parent.ancestors()

    def payers(self) -> list["RunNode"]:
        """This run, and every other that its cost counts towards."""
        return [self, *self.ancestors(), *filter(None, [self.root.batch])]

    def note(self, *bodies: Body) -> None:
        """Log what another run did for this one."""
        self.session.journal.append(*bodies, run=self.id)


def is_capped(node: RunNode | None) -> bool:
    """Whether this run, or one above it, has a cost cap."""
    return node is not None and any(each.run.limits.HasField("max_cost_usd") for each in node.payers())


def inherited_to_go_on(node: RunNode) -> Inherited:
    """What a run takes over when it is resumed, revised or recovered."""
    return Inherited.of(node.session.config, capped=is_capped(node.parent or node.batch), continues=True)


async def find_node(run_id: str, sessions: Sessions) -> RunNode:
    run = await sessions.queries.find_run(run_id)
    if run is None:
        raise NotFoundError(f"{run_id} has been deleted.")
    parent = await find_node(run.parent, sessions) if run.parent else None
    async with sessions.hold(run.session) as session:
        spec = session.progress.specs[run_id]
    batch, subject = await find_if_kept(spec.batch, sessions), await find_if_kept(spec.landing.run, sessions)
    return RunNode(session, run_id, parent, batch=batch, subject=subject)


async def find_if_kept(run_id: str, sessions: Sessions) -> RunNode | None:
    with suppress(NotFoundError):
        return await find_node(run_id, sessions) if run_id else None
    return None


@dataclass(frozen=True)
class Relay:
    """Copies a run's events to the runs above it, its batch and its subject, in the same commit."""

    node: RunNode

    def __call__(self, body: Body) -> None:
        node = self.node
        # A landing that ends well has logged its last state. Any other gets that from the run's end.
        is_cut_short = isinstance(body, ev.RunEnded) and body.state != State.DONE
        if node.subject and (is_cut_short or isinstance(body, ev.LandingChanged)):
            node.subject.note(ev.LandingChanged(landing=node.run.landing))
        if (batch := node.root.batch) and (relayed := self._for_batch(body)):
            batch.note(relayed)
        if node.parent is None:
            return
        if relayed := self._for_all(body):
            for ancestor in node.ancestors():
                ancestor.note(relayed)
        if node.spec.awaited and (progress := self._progress(body)):
            node.parent.note(progress)
        if isinstance(body, ev.RunEnded):
            # Also for a parent that awaits it, which may be interrupted before it takes this as a result.
            report = report_of(node.run, without_middle(body.result, _REPORT_CHARS), node.parent.run.worktree)
            node.parent.note(ev.MessageQueued(sender=Sender.TASK, task=node.id, text=report))

    def _for_batch(self, body: Body) -> Body | None:
        run = self.node.run
        match body:
            case ev.UsageRecorded():
                return self._for_all(body)
            case ev.RunConfigured() if self.node.batch:
                title = self.node.session.journal.records.session.title
                return ev.TaskStarted(
                    task=run.id, agent=run.agent, title=title, background=True, parent=run.batch
                )
            case ev.RunEnded() if self.node.batch:
                return ev.TaskEnded(
                    task=run.id,
                    agent=run.agent,
                    state=run.state,
                    reason=run.reason or None,
                    no_changes=run.no_changes,
                )
        return None

    def _for_all(self, body: Body) -> Body | None:
        run = self.node.run
        match body:
            case ev.RequestOpened() | ev.RequestClosed():
                return body
            case ev.UsageRecorded():
                usage = ev.UsageRecorded(task=run.id)
                usage.MergeFrom(body)
                return usage
            case ev.RunConfigured():
                title = self.node.session.journal.records.session.title
                return ev.TaskStarted(
                    task=run.id,
                    agent=run.agent,
                    title=title,
                    background=not self.node.spec.awaited,
                    parent=run.parent,
                    origin=self.node.origin,
                )
            case ev.RunEnded():
                is_apart = run.worktree != self.node.root.run.worktree
                return ev.TaskEnded(
                    task=run.id,
                    agent=run.agent,
                    state=run.state,
                    reason=run.reason or None,
                    needs_person=run.needs_person,
                    changed_files=() if is_apart else run.changed_files,
                    losses=run.losses,
                    no_changes=run.no_changes,
                    undoable=run.undoable and not is_apart,
                )
            case ev.Notice():
                return ev.Notice(level=body.level, text=f"{run.agent} · {run.id}: {body.text}")
        return None

    def _progress(self, body: Body) -> ev.TaskProgress | None:
        progress = ev.TaskProgress(task=self.node.id, agent=self.node.run.agent)
        match body:
            case ev.ToolFinished():
                brief = ev.ToolFinished(
                    tool=body.tool, summary=body.summary, status=body.status, brief=body.brief
                )
                progress.finished.CopyFrom(brief)
            case ev.ModelReplied() if body.calls and body.text.strip():
                progress.text = one_line(body.text, _PROGRESS_CHARS)
            case _:
                return None
        return progress
