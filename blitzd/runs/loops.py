"""Building a run's agent loop from the daemon's parts."""

from dataclasses import dataclass, field, replace
from functools import partial

from blitz.paths import Home
from blitzd.agent.approval import Approver
from blitzd.agent.compaction import Compactor
from blitzd.agent.fallbacks import ModelChain
from blitzd.agent.loop import Loop
from blitzd.agent.model_calls import ModelClient
from blitzd.agent.review import Reviewer
from blitzd.agent.tool_calls import ToolRunner
from blitzd.core.interfaces import Preparation
from blitzd.hooks.process import HookSite
from blitzd.hooks.runner import Hooks
from blitzd.lsp.pool import LspPool
from blitzd.models.registry import Models
from blitzd.runs.budget import Budget, Cooldowns, RunMeter, RunToolBudget
from blitzd.runs.checkouts import OpenCheckout
from blitzd.runs.folder_instructions import FolderInstructions
from blitzd.runs.inbox import Inbox, InboxPerson
from blitzd.runs.intake import Intake
from blitzd.runs.lifecycle import LiveRun
from blitzd.runs.scheduler import Scheduler
from blitzd.runs.session_hooks import identity_of
from blitzd.runs.tasks import RunTasks
from blitzd.sandbox.workdir import Workdir
from blitzd.search.searcher import Searcher
from blitzd.store.artifacts import Publisher
from blitzd.store.notes import Notes
from blitzd.store.store import Store
from blitzd.tools.base import ToolServices
from blitzd.tools.deferred import with_loader
from blitzd.tools.registry import is_reserved
from blitzd.undo.recorder import Recorder, Snapshots
from blitzd.web.browser.pool import BrowserPool


@dataclass(frozen=True)
class LoopBuilder:
    home: Home
    store: Store
    scheduler: Scheduler
    inbox: Inbox
    budget: Budget
    snapshots: Snapshots
    models: Models
    lsp: LspPool
    browsers: BrowserPool
    searcher: Searcher
    _cooldowns: Cooldowns = field(default_factory=Cooldowns)

    def begin(self, run: LiveRun, workdir: Workdir) -> Hooks:
        """Start recording the run's changes, and give it its hooks."""
        site = HookSite(workdir, run.caller.env, self.home.workspace(run.caller.workspace) / "hooks")
        messages = run.session.transcript.context.messages
        run.hooks = Hooks(
            run.config.hooks, site, run.log, self._recorder(run, workdir), identity_of(run), messages
        )
        return run.hooks

    def build(
        self, run: LiveRun, checkout: OpenCheckout, tasks: RunTasks, hooks: Hooks, logins: Preparation
    ) -> Loop:
        log, transcript, config, client = run.log, run.session.transcript, tasks.config, self._client(run)
        # A person can stand in for the reviewer, so it is not worth a long wait. And it is to hear what
        # the person wrote, which in a task is not the prompt.
        hasty = replace(client, max_retries=min(client.max_retries, 1), outwaits=False)
        approver = Approver(
            log,
            checkout.workdir,
            self._services(run, tasks),
            partial(InboxPerson, self.inbox, run),
            checkout.gate,
            run.session.approvals.remembered,
            run.node.root.session.approvals.remembered if run.node.parent else (),
            Reviewer(config.reviewer, hasty, run.node.root.session.transcript),
            hooks,
        )
        runner = ToolRunner(
            log, transcript, with_loader(config.tools), approver, hooks.recorder, run.activity
        )
        preparations: list[Preparation] = [
            Intake(run, approver),
            FolderInstructions(run, checkout.workdir),
            logins,
        ]
        return Loop(
            log, transcript, client, self._compactor(run, client), runner, run.spec.json_schema, preparations
        )

    def compactor(self, run: LiveRun) -> Compactor:
        return self._compactor(run, self._client(run))

    def _compactor(self, run: LiveRun, client: ModelClient) -> Compactor:
        return Compactor(run.log, run.session.transcript, client, run.config.summarizer, run.hooks)

    def _client(self, run: LiveRun) -> ModelClient:
        meter = RunMeter(run.node, run.activity, self.budget, self._cooldowns, self.scheduler.end_at_cap)
        outwaits = run.node.root.run.background or (run.spec.background and not run.spec.no_input)
        chain = ModelChain(run.record, [run.config.model, *run.config.fallbacks])
        return ModelClient(
            run.log, meter, run.activity, chain, run.config.settings.blitz.max_retries, outwaits
        )

    def _services(self, run: LiveRun, tasks: RunTasks) -> ToolServices:
        return ToolServices(
            run=run.record,
            config=run.config.tool_config,
            model=run.config.model.info,
            tasks=tasks,
            budget=RunToolBudget(run.node, run.log, self.budget),
            notes=Notes.of(self.store, run.record.workspace, run.id),
            publisher=Publisher(self.home, self.store, run.record),
            models=self.models,
            lsp=self.lsp,
            browsers=self.browsers,
            searcher=self.searcher,
            is_reserved=is_reserved,
        )

    def _recorder(self, run: LiveRun, workdir: Workdir) -> Recorder | None:
        """From here on the session's commands are recorded for undo, which its worktree's set-up was not."""
        session, settings = run.session, run.config.settings.undo
        if not settings.enabled:
            session.recorder = None
        elif session.recorder is None or session.recorder.root != workdir.root:
            session.recorder = self.snapshots.recorder(workdir.root, workdir.env)
        if recorder := session.recorder:
            self.snapshots.configure(settings)
            # In a worktree, an ignored file on the list would pass for work that no merge can take.
            recorder.lists_ignored = not run.record.worktree
            recorder.begin_run(run.id, workdir.added)
        session.sandbox_session.observer = recorder
        return recorder
