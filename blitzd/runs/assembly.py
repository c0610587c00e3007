"""Wiring the parts that all runs share into one run's workflow and loop."""

from dataclasses import dataclass, field, replace
from functools import partial

from blitz.v1.events_pb2 import ToolStarted
from blitzd.agent.clearance import Clearance
from blitzd.agent.compaction import Compactor
from blitzd.agent.loop import Loop
from blitzd.agent.model_calls import ModelCaller
from blitzd.agent.review import Reviewer
from blitzd.agent.tool_calls import ToolRunner
from blitzd.library.catalogue import Library
from blitzd.mcp.pool import McpPool
from blitzd.runs.budget import Budget
from blitzd.runs.inbox import Inbox, InboxPerson
from blitzd.runs.meter import Cooldowns, RunMeter
from blitzd.runs.preparing.setup import Setup
from blitzd.runs.runner import Runner
from blitzd.runs.scheduler import Scheduler
from blitzd.runs.tasks.team import RunTeam, TaskStarter
from blitzd.runs.tool_budget import RunToolBudget
from blitzd.runs.workflow import Workflow
from blitzd.runs.workplace import Workplace, Workplaces
from blitzd.store.store import Store
from blitzd.system.place import Place
from blitzd.system.snapshots.recorder import Recorder
from blitzd.system.snapshots.store import Snapshots


@dataclass(frozen=True)
class Assembler:
    store: Store
    library: Library
    scheduler: Scheduler
    inbox: Inbox
    budget: Budget
    workplaces: Workplaces
    snapshots: Snapshots
    mcp: McpPool
    _cooldowns: Cooldowns = field(default_factory=Cooldowns)

    def workflow(self, runner: Runner, setup: Setup, starter: TaskStarter) -> Workflow:
        runner.model = setup.model.info
        team = RunTeam(
            runner.node, setup, runner.activity, self.store, self.library, starter, self.scheduler.stop_task
        )
        # A check-in is a question that belongs to no call.
        person = self._person(runner, setup, ToolStarted())
        make_loop = partial(self._loop, runner)
        return Workflow(runner, setup, team, person, self.workplaces, self.mcp, self.store, make_loop)

    def _loop(self, runner: Runner, team: RunTeam, workplace: Workplace) -> Loop:
        node, log, setup = runner.node, runner.log, team.setup
        transcript, caller = node.session.transcript, self._caller(runner, setup)
        # A person can stand in for the reviewer, so it is not worth a long wait. And it is to hear what
        # the person wrote, which in a task is not the prompt.
        hasty = replace(caller, max_retries=min(caller.max_retries, 1), outwaits=False)
        reviewer = Reviewer(setup.reviewer, hasty, node.root.session.transcript)
        place = replace(
            workplace.place, kit=workplace.place.kit.adding(RunToolBudget(node, log, self.budget))
        )
        tool_runner = ToolRunner(
            log,
            transcript,
            setup.tools,
            Clearance(log, place, team, workplace.gate, node.session.facts.remembered, reviewer),
            partial(self._person, runner, setup),
            self._recorder(runner, setup, place),
            runner.activity,
        )
        compactor = Compactor(log, transcript, caller, setup.model.info, setup.summarizer)
        return Loop(log, transcript, setup.model, caller, compactor, tool_runner)

    def _recorder(self, runner: Runner, setup: Setup, place: Place) -> Recorder | None:
        """From here on the session's commands are followed, which its worktree's set-up was not."""
        session, settings = runner.node.session, setup.settings.undo
        if not settings.enabled:
            session.recorder = None
        elif session.recorder is None or session.recorder.root != place.root:
            session.recorder = self.snapshots.recorder(place.root, place.env)
        if recorder := session.recorder:
            self.snapshots.configure(settings)
            # In a worktree, an ignored file on the list would pass for work that no merge can take.
            recorder.lists_ignored = not runner.node.run.worktree
            recorder.begin_run(runner.node.id)
        session.sandbox_session.observer = recorder
        return recorder

    def _caller(self, runner: Runner, setup: Setup) -> ModelCaller:
        node = runner.node
        meter = RunMeter(node, runner.activity, self.budget, self._cooldowns, self.scheduler.end_at_cap)
        outwaits = node.root.run.background or (node.run.background and not setup.options.no_input)
        return ModelCaller(runner.log, meter, runner.activity, setup.settings.blitz.max_retries, outwaits)

    def _person(self, runner: Runner, setup: Setup, call: ToolStarted) -> InboxPerson:
        answers = runner.node.session.facts.answers
        return InboxPerson(self.inbox, runner.log, runner.activity, answers, setup.options.no_input, call)
