"""What the daemon knows of a session beyond its conversation. Each class is one fold over the log."""

from dataclasses import dataclass, field

from blitz.v1 import events_pb2 as ev
from blitz.v1.run_spec_pb2 import RunSpec
from blitz.v1.types_pb2 import Check, Checkout, Choices, Limits, Request
from blitz.words import Remember, Sender, State, Verdict
from blitzd.core.events import Body
from blitzd.core.model import NOT_A_TURN
from blitzd.core.rules import Rule

Answers = dict[tuple[str, str], tuple[Request, ev.RequestClosed]]
"""(id of the call that asked, kind of request) -> the request and its answer."""


@dataclass
class SessionConfig:
    """How the session works, which each new run inherits."""

    chosen: Choices = field(default_factory=Choices)
    """What people chose, as against what settings supplied."""
    mode: str = ""
    mandate: ev.Mandate = field(default_factory=ev.Mandate)
    configured: ev.RunConfigured = field(default_factory=ev.RunConfigured)
    """What the spec of the latest run with an agent came to."""
    checkout: Checkout | None = None
    """The session's worktree, if it has one."""
    worktree_ready: bool = False
    check: Check | None = None
    started_checks: set[str] = field(default_factory=set)
    """The check commands that have been run, and so are known to be able to start."""

    def apply(self, body: Body | None, event: ev.Event) -> None:
        match body:
            case ev.SessionCreated():
                self.mandate = body.mandate
            case ev.RunConfigured() if body.agent:
                mode = Choices(permission_mode=self.chosen.permission_mode or None)
                self.configured, self.chosen = body, merge_choices(mode, body.chosen)
                self.checkout = body.checkout if body.HasField("checkout") else None
                self.check = body.check if body.HasField("check") else None
            case ev.ChoicesChanged():
                self.chosen = merge_choices(self.chosen, body.choices)
            case ev.ModeChanged():
                self.mode = body.permission_mode
                if body.chosen:
                    self.chosen.permission_mode = body.permission_mode
            case ev.WorktreeReady():
                self.checkout, self.worktree_ready = body.checkout, True
            case ev.CommandFinished(purpose="check"):
                self.started_checks.add(body.command)


@dataclass
class RunProgress:
    """The spec of each run, and how far the latest one has come."""

    specs: dict[str, RunSpec] = field(default_factory=dict)
    """Run id -> its spec, as last amended."""
    latest: RunSpec = field(default_factory=RunSpec)
    granted: Limits = field(default_factory=Limits)
    """The limits as they were first set, before any resume."""
    started_seq: int = 0
    """The event at which it was started or last resumed."""
    has_left_queue: bool = False
    """Since `started_seq`."""
    has_replied: bool = False
    last_prompted: str = ""
    """The latest run that was given a user's message, which a compaction is not."""
    last_state: str = ""
    """How the last run ended, in a fork too."""

    def apply(self, body: Body | None, event: ev.Event) -> None:
        match body:
            case ev.RunCreated():
                self.specs[event.run] = self.latest = body.spec
                self.granted, self.has_replied = Limits(), False
            case ev.RunResumed():
                self.specs[event.run] = self.latest = body.spec
            case ev.RunConfigured():
                self.granted = self.granted if self.granted.max_turns else body.limits
                self.started_seq, self.has_left_queue = event.seq, False
            case ev.RunStateChanged(state=State.RUNNING):
                self.has_left_queue = True
            case ev.ModelReplied():
                self.has_replied |= body.finish not in NOT_A_TURN
            case ev.MessageQueued(sender=Sender.USER):
                self.last_prompted = event.run
            case ev.RunEnded():
                self.last_state = body.state


@dataclass
class SessionTasks:
    """The tasks below the session's runs. An origin is as in TaskStarted."""

    live: dict[str, str] = field(default_factory=dict)
    """Live task id -> id of the run of this session that it is below."""
    started_by: dict[str, str] = field(default_factory=dict)
    """Origin -> task id, for the live run since it was started or resumed."""
    ever_started_by: dict[tuple[str, str], str] = field(default_factory=dict)
    """(run id, origin) -> task id."""

    def apply(self, body: Body | None, event: ev.Event) -> None:
        match body:
            case ev.RunConfigured():
                self.started_by = {}
            case ev.TaskStarted():
                self.live[body.task] = event.run
                if body.origin and body.parent == event.run:
                    self.started_by[body.origin] = self.ever_started_by[event.run, body.origin] = body.task
            case ev.TaskEnded():
                del self.live[body.task]


@dataclass
class Approvals:
    remembered: list[Rule] = field(default_factory=list)
    """Allow rules that hold for the rest of the session, and the rules of the latest run's /commands."""
    answers: Answers = field(default_factory=dict)
    """Those since the model's last reply, so that a call that a restart repeats does not ask again."""
    _asked: dict[str, Request] = field(default_factory=dict)

    def apply(self, body: Body | None, event: ev.Event) -> None:
        match body:
            case ev.RulesAdded():
                self.remembered += [Rule.parse(rule, Verdict.ALLOW, body.remember) for rule in body.allow]
            case ev.MessageQueued() if body.HasField("invocation"):
                for verdict in (Verdict.ALLOW, Verdict.DENY):
                    rules = getattr(body.invocation, verdict)
                    self.remembered += [Rule.parse(rule, verdict, body.invocation.source) for rule in rules]
            case ev.RunCreated():
                self.remembered[:] = [rule for rule in self.remembered if rule.source in tuple(Remember)]
            case ev.RequestOpened() if body.request.run == event.run:
                self._asked[body.request.id] = body.request
            case ev.RequestClosed() if request := self._asked.pop(body.request, None):
                self.answers[request.call, request.kind] = request, body
            case ev.ModelReplied():
                self.answers.clear()
            case ev.RunEnded():
                self.answers.clear()
                # From the next run on these come from settings, where the user can remove them again.
                self.remembered[:] = [rule for rule in self.remembered if rule.source != Remember.ALWAYS]


class SeenFiles(dict[str, str]):
    """Relative path -> digest of the file as the agent last saw it."""

    def apply(self, body: Body | None, event: ev.Event) -> None:
        match body:
            case ev.ToolFinished():
                self.update((file.path, file.digest) for file in body.files if not file.unseen)
            case ev.MessageQueued() | ev.PromptPrepared():
                self.update((file.path, file.digest) for file in body.attachments if file.digest)


@dataclass
class InFlight:
    """What a crash would cut off, for recovery to account for."""

    reservation: ev.BudgetReserved | None = None
    """Of a call to a model that is under way."""
    has_processes: bool = False
    _interactive: bool = False

    def apply(self, body: Body | None, event: ev.Event) -> None:
        match body:
            case ev.RunConfigured():
                self._interactive = body.interactive
            case ev.BudgetReserved():
                self.reservation = body
            case ev.UsageRecorded(task="") | ev.ModelRetried():
                self.reservation = None
            case ev.ToolFinished() if body.process:
                self.has_processes = True
            case ev.RunRecovered():
                self.has_processes = False
            case ev.RunEnded():
                self.reservation = None
                self.has_processes &= self._interactive


def merge_choices(earlier: Choices, now: Choices) -> Choices:
    chosen = Choices()
    chosen.MergeFrom(earlier)
    if now.HasField("model"):
        chosen.ClearField("model_for_all")
    if now.fallback_models:
        chosen.ClearField("fallback_models")
    chosen.MergeFrom(now)
    for listed in (chosen.allow, chosen.ask, chosen.deny, chosen.add_dirs):
        listed[:] = list(dict.fromkeys(listed))
    return chosen
