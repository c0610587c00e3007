"""A session's events as a person reads them: the model's text, and one line for anything else."""

from dataclasses import dataclass
from typing import Protocol

from blitz.text import count, one_line, some_of
from blitz.v1 import events_pb2 as ev
from blitz.words import (
    USERS_COMMAND,
    CallStatus,
    Decider,
    HookOutcome,
    Level,
    Remember,
    Sender,
    State,
    Verdict,
)
from blitzctl.render.json import json_line
from blitzctl.render.landings import item_line, landing_line, proof_line
from blitzctl.render.requests import how_to_answer, request_text
from blitzctl.render.rewinds import rewound_text
from blitzctl.render.runs import attempts_table, model_label, retry_line, state_of
from blitzctl.render.text import Style, Writer, paint, safe, warning

_MARKS: dict[str, tuple[str, Style]] = {
    CallStatus.OK: ("✓", "green"),
    CallStatus.ERROR: ("✗", "red"),
    CallStatus.REFUSED: ("⊘", "yellow"),
    CallStatus.INTERRUPTED: ("■", "dim"),
}
_ALERTS = ("request_opened", "notice")
# The most files that a RunUndone event lists.
_MAX_UNDONE = 1000
_TODO_MARKS = {"pending": "[ ]", "in_progress": "[>]", "done": "[x]"}
_COMPACTIONS = {
    "drop_outputs": "dropped old tool output",
    "summarize": "summarised the earlier conversation",
    "trim": "trimmed long texts",
}


class View(Protocol):
    def show(self, event: ev.Event) -> None: ...


@dataclass(frozen=True)
class JsonLines:
    """Each event as a line of JSON. What a person must not miss goes to `alerts` too."""

    write: Writer
    alerts: View | None = None

    def show(self, event: ev.Event) -> None:
        self.write(f"{json_line(event)}\n")
        if self.alerts and (event.WhichOneof("body") in _ALERTS or event.tool_finished.needs_person):
            self.alerts.show(event)


@dataclass
class Transcript:
    progress: Writer
    answers: Writer | None
    """Gets the model's text as it streams. If None, the caller prints the final answer."""
    framed: bool = True
    """Show each run's prompt, proof and end. A command that started the run sums it up itself."""
    verbose: bool = False
    """Show each call's diff or output."""
    _streamed: int = 0
    _mid_line: bool = False
    _expecting_prompt: bool = False

    def show(self, event: ev.Event) -> None:
        match event.WhichOneof("body"):
            case "delta":
                self._streamed += len(event.delta.text)
                self._say(event.delta.text)
            case "model_replied":
                self._reply(event.model_replied)
            case "run_created":
                self._expecting_prompt = True
            case "message_queued":
                self._message(event.message_queued)
            case kind:
                if kind in ("model_retried", "run_recovered", "run_ended"):
                    self._streamed = 0
                    self._end_line()
                if kind and (line := self._line(getattr(event, kind), event.run)):
                    self._note(line)

    def _say(self, text: str) -> None:
        if self.answers and (text := safe(text)):
            self.answers(text)
            self._mid_line = not text.endswith("\n")

    def _end_line(self) -> None:
        if self._mid_line:
            self._say("\n")

    def _note(self, painted: str) -> None:
        self._end_line()
        self.progress(f"{painted}\n")

    def _reply(self, reply: ev.ModelReplied) -> None:
        self._say(reply.text[self._streamed :])
        self._end_line()
        self._streamed = 0
        if not self.answers and reply.calls and reply.text.strip():
            self._note(safe(reply.text.strip()))

    def _message(self, message: ev.MessageQueued) -> None:
        is_prompt, self._expecting_prompt = self._expecting_prompt, False
        if message.sender == Sender.USER and (self.framed or not is_prompt):
            self._note("\n".join(paint(f"> {line}", "bold") for line in message.text.strip().split("\n")))
        elif message.sender != Sender.USER and self.verbose:
            self._note(paint(f"  to the model: {message.text}", "dim"))
        for attached in message.attachments:
            self._note(paint(f"  + {attached.path}", "dim"))

    def _line(self, body: object, run: str) -> str | None:
        match body:
            case ev.RequestOpened():
                return f"{request_text(body.request)}\n  {paint(how_to_answer(body.request), 'dim')}"
            case ev.RunConfigured() if self.framed and body.agent:
                return paint(f"{run} · {body.agent} · {model_label(body.model)}", "dim")
            case ev.RunEnded() if self.framed:
                return f"{run} {paint(*state_of(body))}{paint(f' · {body.error}') if body.error else ''}\n"
            case ev.ProofRecorded() if not self.framed:
                return None
            case ev.CallDecided() if self.verbose:
                return paint(f"  {body.decision.verdict} {body.tool}: {body.decision.reason}", "dim")
        return event_line(body, run, self.verbose)


def event_line(body: object, run: str, verbose: bool = False) -> str | None:
    """The line for an event that the chat and the plain transcript show alike, or None."""
    match body:
        case ev.ToolFinished():
            return call_line(body, verbose)
        case ev.TaskStarted() | ev.TaskProgress() | ev.TaskEnded():
            return _task_line(body)
        case ev.CommandFinished():
            return (
                _users_command(body) if body.purpose == USERS_COMMAND else call_line(_as_call(body), verbose)
            )
        case ev.HookFinished():
            return _hook_line(body, verbose)
        case ev.WorktreeReady():
            where = f"In the worktree {body.checkout.name}, on {body.checkout.branch}."
            return paint(f"  {where} {body.prepared}".rstrip(), "dim")
        case ev.AttemptsCompared():
            return attempts_table(body.attempts)
        case ev.RunUndone():
            files = count(len(body.files), "file") + (" or more" if len(body.files) >= _MAX_UNDONE else "")
            return paint(f"  {'Redid' if body.redo else 'Undid'} the changes to {files}.", "dim")
        case ev.SessionRewound():
            return paint(f"  {rewound_text(body)}", "dim")
        case ev.RunRecovered():
            return paint(f"  The daemon was restarted, and {run} goes on.", "dim")
    return _landing_line(body) or _note_line(body)


def _landing_line(body: object) -> str | None:
    match body:
        case ev.ProofRecorded():
            return f"  {proof_line(body.proof)}"
        case ev.ResolverStarted():
            return paint(f"  {body.run} resolves the conflicts in {', '.join(body.conflicts)}.", "dim")
        case ev.MergeLanding():
            return paint(f"  Moving {body.outcome.target} to {body.outcome.commit[:7]}.", "dim")
        case ev.LandingChanged():
            return f"  {landing_line(body.landing)}"
        case ev.BatchChanged():
            return "\n".join(f"  {item_line(item)}" for item in body.items)
        case ev.PullRequestPushed() if body.commit:
            return paint(f"  {body.url} is at {body.commit[:7]}.", "dim")
        case ev.FeedbackRead() if body.prompt:
            return paint(
                f"  The agent gets the new feedback: {some_of(body.ids, 5)}.",
                "dim",
            )
    return None


def call_line(call: ev.ToolFinished, verbose: bool = False) -> str:
    brief = f"refused: {call.brief}" if call.status == CallStatus.REFUSED else call.brief
    words = [paint(*_MARKS.get(call.status, ("·", "dim"))), paint(call.tool, "cyan"), paint(call.summary)]
    if brief:
        words.append(paint(f"· {brief}", "dim"))
    line = "  " + " ".join(filter(None, words))
    details = (call.diff or call.output).rstrip().split("\n") if verbose else []
    return "\n".join([line, *(paint(f"      {detail}", "dim") for detail in details)])


def _as_call(done: ev.CommandFinished) -> ev.ToolFinished:
    """A check or a set-up command is shown as a tool's call would be."""
    status = CallStatus.OK if done.passed else CallStatus.ERROR
    return ev.ToolFinished(
        tool=done.purpose, summary=done.command, status=status, brief=done.brief, output=done.output
    )


def _users_command(done: ev.CommandFinished) -> str:
    ending = [] if done.passed else [paint(f"  [{done.brief}]", "red")]
    output = [paint(f"  {line}") for line in done.output.rstrip().split("\n") if done.output.strip()]
    return "\n".join([f"{paint('!', 'cyan')} {paint(done.command, 'bold')}", *output, *ending])


def _hook_line(hook: ev.HookFinished, verbose: bool) -> str | None:
    """One that passed is shown only if asked for. A blocked call has a line of its own."""
    blocks_call = hook.outcome == HookOutcome.BLOCKED and hook.event in ("PreToolUse", "PermissionRequest")
    if not verbose and (hook.outcome == HookOutcome.PASSED or blocks_call):
        return None
    said = "" if verbose else one_line(hook.output, 200)
    is_blocked = hook.outcome == HookOutcome.BLOCKED
    as_call = ev.ToolFinished(
        tool=f"{hook.event} hook",
        summary=one_line(hook.command, 80),
        status=CallStatus.OK if hook.outcome == HookOutcome.PASSED else CallStatus.ERROR,
        brief=": ".join(filter(None, ["blocked" if is_blocked else hook.brief, said])),
        output=hook.output,
    )
    return call_line(as_call, verbose and bool(hook.output))


def _task_line(body: ev.TaskStarted | ev.TaskProgress | ev.TaskEnded) -> str:
    who = paint(f"  {body.agent} · {body.task}", "dim")
    match body:
        case ev.TaskStarted():
            return f"{who} {paint(f'starts: {body.title}', 'dim')}"
        case ev.TaskProgress():
            step = call_line(body.finished).strip() if body.HasField("finished") else paint(body.text)
            return f"{who} {step}"
    return f"{who} {paint(*state_of(body))}"


def _note_line(body: object) -> str | None:
    match body:
        case ev.RequestClosed():
            return paint(f"  {body.request} {body.outcome}{f': {body.text}' if body.text else ''}", "dim")
        case ev.RulesAdded():
            scope = "for this session" if body.remember == Remember.SESSION else "in this workspace"
            return paint(f"  Allowed {scope}: {', '.join(body.allow)}", "dim")
        case ev.CallDecided() if (
            body.decision.by == Decider.REVIEWER and body.decision.verdict == Verdict.ALLOW
        ):
            return paint(f"  {body.decision.reason}", "dim")
        case ev.TodoUpdated():
            return "\n".join(paint(f"      {_TODO_MARKS.get(i.status)} {i.text}", "dim") for i in body.items)
        case ev.ModelRetried():
            return warning(retry_line(body))
        case ev.ContextCompacted():
            return paint(f"  To make room, Blitz {_COMPACTIONS.get(body.method, body.method)}.", "dim")
        case ev.RunStateChanged(state=State.QUEUED):
            return paint("  Queued.", "dim")
        case ev.Notice(level=Level.WARNING):
            return warning(body.text)
        case ev.Notice():
            return paint(body.text, "dim")
    return None
