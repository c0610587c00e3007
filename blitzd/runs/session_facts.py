"""What the daemon knows of a session beyond its conversation, as a fold over its log."""

import asyncio

from blitz.v1 import events_pb2 as ev
from blitz.v1.types_pb2 import Check, Checkout, Choices, Limits, Request
from blitz.words import Remember, Sender, State, Verdict
from blitzd.agent.transcript import COMPACTED_TOPIC
from blitzd.core.events import Body, body_of
from blitzd.core.model import NOT_A_TURN
from blitzd.core.rules import Rule
from blitzd.runs.preparing.options import merged

Answers = dict[tuple[str, str], tuple[Request, ev.RequestClosed]]
"""By the call that asked, and the kind of request."""


class SessionFacts:
    def __init__(self) -> None:
        self.chosen = Choices()
        """What people chose for this session, as against what settings supplied."""
        self.directory = ""
        self.granted = Limits()
        """The latest run's limits as they were first set, before any resume."""
        self.checkout: Checkout | None = None
        """Where the session works, if not in the workspace itself."""
        self.worktree_ready = False
        self.check: Check | None = None
        self.started_checks: set[str] = set()
        """The commands that have been run as its check, and so are known to have been able to start."""
        self.remembered: list[Rule] = []
        """Approvals that hold for the rest of the session."""
        self.seen: dict[str, str] = {}
        """The digest of each file as the agent last saw it."""
        self.mandate = ev.Mandate()
        self.live_tasks: dict[str, str] = {}
        """Each with the run of this session that it is below."""
        self.reservation: ev.BudgetReserved | None = None
        """For a call that is under way."""
        self.configured = ev.RunConfigured()
        self.mode = ""
        self.last_mode = ""
        """As the last run ended, and so as the model last heard."""
        self.compaction: ev.RunCreated | None = None
        """The latest run's start, if it is for a compaction."""
        self.has_compacted = False
        self.last_at_work = ""
        """The latest run that was given a message, and so was more than a compaction."""
        self.last_state = ""
        """How the last run ended, in a fork too."""
        self.has_replied = False
        """In the latest run."""
        self.has_run = False
        """The latest run has been out of the queue since it was started or resumed."""
        self.has_processes = False
        self.started_by: dict[str, str] = {}
        """The live run's own tasks since it was started or resumed, by their origin."""
        self.ever_started_by: dict[tuple[str, str], str] = {}
        """Every task, by its run and its origin."""
        self.answers: Answers = {}
        """Those since the model's last reply."""
        self._asked: dict[str, Request] = {}
        self._news = asyncio.Event()

    async def news(self) -> None:
        """Wait for the next event."""
        self._news.clear()
        await self._news.wait()

    def apply(self, event: ev.Event) -> None:
        self._news.set()
        body = body_of(event)
        self._track_choices(body)
        self._track_work(body, event.run)
        self._track_progress(body, event.run)
        self._track_compaction(body, event.run)
        self._track_answers(body, event.run)
        match body:
            case ev.SessionCreated():
                self.mandate = body.mandate
            case ev.RunCreated():
                self.directory, self.granted = body.directory, Limits()
            case ev.RunConfigured():
                self.granted = self.granted if self.granted.max_turns else body.limits
                self.checkout = body.checkout if body.HasField("checkout") else None
                self.check = body.check if body.HasField("check") else None
            case ev.WorktreeReady():
                self.checkout, self.worktree_ready = body.checkout, True
            case ev.RunEnded():
                # From the next run on these come from settings, where the user can remove them again.
                self.remembered[:] = [rule for rule in self.remembered if rule.source != Remember.ALWAYS]
            case ev.RulesAdded():
                self.remembered += [Rule.parse(rule, Verdict.ALLOW, body.remember) for rule in body.allow]
            case ev.ToolFinished():
                self.seen.update((file.path, file.digest) for file in body.files if not file.unseen)
            case ev.MessageQueued():
                self.seen.update((file.path, file.digest) for file in body.attachments if file.digest)

    def _track_choices(self, body: Body | None) -> None:
        match body:
            case ev.RunConfigured():
                self.chosen = merged(
                    Choices(permission_mode=self.chosen.permission_mode or None), body.chosen
                )
            case ev.ChoicesChanged():
                self.chosen = merged(self.chosen, body.choices)
            case ev.ModeChanged():
                self.mode = body.permission_mode
                if body.chosen:
                    self.chosen.permission_mode = body.permission_mode
            case ev.RunEnded():
                self.last_mode, self.last_state = self.mode, body.state

    def _track_work(self, body: Body | None, run: str) -> None:
        match body:
            case ev.CommandFinished(purpose="check"):
                self.started_checks.add(body.command)
            case ev.TaskStarted():
                self.live_tasks[body.task] = run
            case ev.TaskEnded():
                del self.live_tasks[body.task]
            case ev.BudgetReserved():
                self.reservation = body
            case ev.UsageRecorded(task="") | ev.ModelRetried() | ev.RunEnded():
                self.reservation = None

    def _track_progress(self, body: Body | None, run: str) -> None:
        match body:
            case ev.RunConfigured():
                self.configured, self.has_run, self.started_by = body, False, {}
            case ev.RunStateChanged(state=State.RUNNING):
                self.has_run = True
            case ev.TaskStarted() if body.origin and body.parent == run:
                self.started_by[body.origin] = self.ever_started_by[run, body.origin] = body.task
            case ev.ToolFinished() if body.process:
                self.has_processes = True
            case ev.RunCreated():
                self.has_replied = False
            case ev.ModelReplied():
                self.has_replied |= body.finish not in NOT_A_TURN
            case ev.RunRecovered():
                self.has_processes = False
            case ev.RunEnded():
                self.has_processes &= self.configured.interactive

    def _track_compaction(self, body: Body | None, run: str) -> None:
        match body:
            case ev.RunCreated():
                self.compaction, self.has_compacted = body if body.compact else None, False
            case ev.RunConfigured() if run == self.last_at_work:
                self.compaction = None
            case ev.MessageQueued(sender=Sender.USER):
                self.last_at_work = run
            case ev.Notice() if body.topic == COMPACTED_TOPIC:
                self.has_compacted = True

    def _track_answers(self, body: Body | None, run: str) -> None:
        match body:
            case ev.RequestOpened() if body.request.run == run:
                self._asked[body.request.id] = body.request
            case ev.RequestClosed() if request := self._asked.pop(body.request, None):
                self.answers[request.call, request.kind] = request, body
            case ev.ModelReplied() | ev.RunEnded():
                self.answers.clear()
