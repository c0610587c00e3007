"""A session's events as the updates that an editor shows. Nothing here touches a connection."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from acp import schema

from blitz.text import one_line
from blitz.v1 import events_pb2 as ev
from blitz.v1.types_pb2 import Request
from blitz.words import CallStatus, Outcome, Sender, State
from blitzctl.acp import calls
from blitzctl.acp.blocks import text_content
from blitzctl.render.runs import retry_line, state_of
from blitzctl.render.text import fenced
from blitzctl.session import Usage
from blitzctl.slash.command import escaped

Update = (
    schema.UserMessageChunk
    | schema.AgentMessageChunk
    | schema.AgentThoughtChunk
    | schema.ToolCallStart
    | schema.ToolCallProgress
    | schema.AgentPlanUpdate
    | schema.AvailableCommandsUpdate
    | schema.CurrentModeUpdate
    | schema.ConfigOptionUpdate
    | schema.SessionInfoUpdate
    | schema.UsageUpdate
)

_PLAN_STATUSES: dict[str, Literal["in_progress", "completed"]] = {
    "in_progress": "in_progress",
    "done": "completed",
}
_TASK_LINES = 20
_BROKE_OFF = "The reply above broke off, and does not count."


@dataclass(frozen=True)
class Pending:
    """A request that waits, and the tool call that stands for it in the editor."""

    request: Request
    call_id: str
    is_own: bool


@dataclass
class Translator:
    root: Path = Path()
    seq: int = 0
    live_run: str | None = None
    last_finish: str = ""
    """Why the live run's last reply ended."""
    usage: Usage = field(default_factory=Usage)
    requests: dict[str, Pending] = field(default_factory=dict)
    own_messages: set[int | str] = field(default_factory=set)
    """Messages that the editor showed itself: the seq before each, or the id of the request it answers."""
    _own_is_next: bool = False
    _has_title: bool = False
    _text: str = ""
    _thought: str = ""
    _messages: int = 0
    _reply_id: str = ""
    _command: str = ""
    _tasks: dict[str, tuple[str, deque[str]]] = field(default_factory=dict)

    def translate(self, event: ev.Event) -> Iterator[Update]:
        if event.seq:
            self._own_is_next |= event.seq - 1 in self.own_messages
            self.seq = event.seq
        body = getattr(event, kind) if (kind := event.WhichOneof("body")) else None
        self.usage.add(event)
        self._track(body, event.run)
        for part in (self._of_reply, self._of_work, self._of_task, self._of_request, self._of_session):
            yield from part(body, event)

    def aside(self, markdown: str) -> schema.AgentMessageChunk:
        """A notice from Blitz, padded with blank lines for editors that run all chunks together."""
        text = schema.TextContentBlock(text=f"\n\n{markdown}\n\n")
        return schema.AgentMessageChunk(content=text, message_id=self._next_id())

    def _next_id(self) -> str:
        self._messages += 1
        return f"blitz-{self.seq}-{self._messages}"

    def _track(self, body: object, run: str) -> None:
        match body:
            case ev.SessionCreated():
                self.root, self._has_title = Path(body.workspace), bool(body.name)
            case ev.RunCreated(compact=True):
                self._own_is_next = False
            case ev.RunConfigured():
                self.root, self.live_run, self.last_finish = Path(body.checkout.path or self.root), run, ""
            case ev.RunEnded():
                self.live_run = None

    def _of_reply(self, body: object, event: ev.Event) -> Iterator[Update]:
        match body:
            case ev.Delta():
                yield from self._reply_chunks(body.text, body.reasoning)
            case ev.ModelReplied():
                if not body.text.startswith(self._text):
                    yield from self._discard_reply()
                yield from self._reply_chunks(
                    body.text[len(self._text) :], body.reasoning[len(self._thought) :]
                )
                self._text, self._thought, self.last_finish = "", "", body.finish
                yield from (calls.requested(call, self.root) for call in body.calls)
            case ev.ModelRetried():
                yield from self._discard_reply()
                yield self.aside(escaped(retry_line(body)))
            case ev.RunRecovered():
                yield from self._discard_reply()
                yield self.aside(f"The daemon was restarted, and {event.run} goes on.")
            case ev.RunEnded():
                self._text = self._thought = ""
                if body.state != State.DONE or body.no_changes:
                    yield self.aside(escaped(f"{event.run} {state_of(body)[0]}. {body.error}", 2000))

    def _reply_chunks(self, text: str, thought: str) -> Iterator[Update]:
        if not (self._text or self._thought):
            self._reply_id = self._next_id()
        self._text += text
        self._thought += thought
        if thought:
            yield schema.AgentThoughtChunk(
                content=schema.TextContentBlock(text=thought), message_id=f"{self._reply_id}-thought"
            )
        if text:
            yield schema.AgentMessageChunk(
                content=schema.TextContentBlock(text=text), message_id=self._reply_id
            )

    def _discard_reply(self) -> Iterator[Update]:
        # The protocol can't retract streamed text, so say that it does not count.
        if self._text:
            yield self.aside(_BROKE_OFF)
        self._text = self._thought = ""

    def _of_work(self, body: object, event: ev.Event) -> Iterator[Update]:
        match body:
            case ev.ToolStarted():
                yield calls.started(body)
            case ev.ToolFinished():
                yield calls.finished(body, self.root)
            case ev.TodoUpdated():
                entries = [
                    schema.PlanEntry(
                        content=i.text, priority="medium", status=_PLAN_STATUSES.get(i.status, "pending")
                    )
                    for i in body.items
                ]
                yield schema.AgentPlanUpdate(entries=entries)
            case ev.CommandStarted():
                yield from self._end_command(passed=False, output="interrupted")
                self._command = f"{body.purpose}-{event.seq}"
                title = calls.title_of(body.purpose, body.command)
                yield schema.ToolCallStart(
                    tool_call_id=self._command, title=title, kind="execute", status="in_progress"
                )
            case ev.CommandFinished():
                yield from self._end_command(passed=body.passed, output=body.output or body.brief)
            case ev.RunEnded():
                yield from self._end_command(passed=False, output="interrupted")

    def _end_command(self, *, passed: bool, output: str) -> Iterator[Update]:
        if self._command:
            yield _ended(self._command, passed, fenced(output))
        self._command = ""

    def _of_task(self, body: object, event: ev.Event) -> Iterator[Update]:
        match body:
            case ev.TaskStarted() if body.task not in self._tasks:
                call_id = f"{body.task}-{event.seq}"
                self._tasks[body.task] = call_id, deque(maxlen=_TASK_LINES)
                title = f"{body.agent} · {body.task}: {body.title}"
                yield schema.ToolCallStart(
                    tool_call_id=call_id, title=title, kind="other", status="in_progress"
                )
            case ev.TaskProgress() if body.task in self._tasks:
                call_id, lines = self._tasks[body.task]
                step = body.finished
                mark = "✓" if step.status == CallStatus.OK else "✗"
                lines.append(f"- {escaped(body.text or f'{mark} {step.tool} {step.summary} · {step.brief}')}")
                yield schema.ToolCallProgress(tool_call_id=call_id, content=[text_content("\n".join(lines))])
            case ev.TaskEnded() if body.task in self._tasks:
                call_id, lines = self._tasks.pop(body.task)
                yield _ended(call_id, body.state == State.DONE, "\n".join([*lines, f"- {state_of(body)[0]}"]))

    def _of_request(self, body: object, event: ev.Event) -> Iterator[Update]:
        match body:
            case ev.RequestOpened(request=request):
                is_own = request.run == event.run
                call_id = request.call if is_own and request.call else request.id
                self.requests[request.id] = Pending(request, call_id, is_own)
                if call_id == request.id:
                    title, kind = calls.label_of(request, is_own=is_own), calls.kind_of(request.tool)
                    yield schema.ToolCallStart(tool_call_id=call_id, title=title, kind=kind, status="pending")
            case ev.RequestClosed() if closed := self.requests.pop(body.request, None):
                if closed.is_own and not closed.request.call:
                    self._own_is_next = body.request in self.own_messages
                how = escaped(f"{body.request} {body.outcome}{f': {body.text}' if body.text else ''}", 2000)
                update = _ended(closed.call_id, body.outcome in (Outcome.APPROVED, Outcome.ANSWERED), how)
                if closed.call_id != body.request and update.status == "completed":
                    update.status = "in_progress"
                # A new status is what takes the buttons away in editors that ignore $/cancel_request.
                yield update

    def _of_session(self, body: object, event: ev.Event) -> Iterator[Update]:
        match body:
            case ev.MessageQueued(sender=Sender.USER):
                is_own, self._own_is_next = self._own_is_next, False
                if not is_own:
                    yield schema.UserMessageChunk(
                        content=schema.TextContentBlock(text=body.text), message_id=self._next_id()
                    )
            case ev.RunCreated() if not self._has_title:
                self._has_title = True
                yield schema.SessionInfoUpdate(title=one_line(body.prompt, 80))
            case ev.SessionRenamed():
                self._has_title = True
                yield schema.SessionInfoUpdate(title=body.name)
            case _ if text := _notice_text(body):
                yield self.aside(escaped(text, 2000))


def _notice_text(body: object) -> str:
    match body:
        case ev.Notice():
            return body.text
        case ev.WorktreeReady():
            return f"In the worktree {body.checkout.path}, on {body.checkout.branch}."
        case ev.RunStateChanged(reason="credentials" | "provider" | "budget"):
            return f"The run is {body.state}: {body.reason}."
        case ev.RunStateChanged(state=State.QUEUED):
            return "Queued."
    return ""


def _ended(call_id: str, succeeded: bool, markdown: str) -> schema.ToolCallProgress:
    status: Literal["completed", "failed"] = "completed" if succeeded else "failed"
    return schema.ToolCallProgress(tool_call_id=call_id, status=status, content=[text_content(markdown)])
