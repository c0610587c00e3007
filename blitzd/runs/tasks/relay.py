"""Passing what a task does up to the runs above it. Each relayed event commits with its original."""

from dataclasses import dataclass

from blitz.text import one_line
from blitz.v1 import events_pb2 as ev
from blitz.words import Sender
from blitzd.agent.context import without_middle
from blitzd.core.events import Body
from blitzd.runs.tree import RunNode
from blitzd.tools.delegation import report_of

_REPORT_CHARS = 24_000
_PROGRESS_CHARS = 4000


@dataclass(frozen=True)
class Relay:
    node: RunNode

    def __call__(self, body: Body) -> None:
        node = self.node
        if node.parent is None:
            return
        if relayed := self._for_all(body):
            for ancestor in node.ancestors():
                ancestor.note(relayed)
        if node.awaited and (progress := self._progress(body)):
            node.parent.note(progress)
        if isinstance(body, ev.RunEnded):
            # Also for a parent that awaits it, which may be interrupted before it takes this as a result.
            report = report_of(node.run, without_middle(body.result, _REPORT_CHARS), node.parent.run.worktree)
            node.parent.note(ev.MessageQueued(sender=Sender.TASK, task=node.id, text=report))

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
                    background=not self.node.awaited,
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
