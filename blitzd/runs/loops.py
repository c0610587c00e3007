"""Building a run's agent loop from the daemon's parts, and adding the tools of its MCP servers."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from functools import partial

from blitz.paths import Home
from blitzd.agent.compaction import Compactor
from blitzd.agent.fallbacks import ModelChain
from blitzd.agent.loop import Loop
from blitzd.agent.model_calls import ModelClient
from blitzd.agent.review import Reviewer
from blitzd.agent.tool_calls import Approver, ToolRunner
from blitzd.lsp.pool import LspPool
from blitzd.mcp.access import McpToolAccess
from blitzd.mcp.connection import Connection
from blitzd.mcp.listings import ServerListing, fetch_listing
from blitzd.mcp.names import PREFIX, resource_name
from blitzd.mcp.pool import McpPool
from blitzd.models.registry import Models
from blitzd.policy.run_policy import server_context
from blitzd.runs.budget import Budget, Cooldowns, RunMeter, RunToolBudget
from blitzd.runs.checkouts import OpenCheckout
from blitzd.runs.config import RunConfig
from blitzd.runs.inbox import Inbox, InboxPerson
from blitzd.runs.lifecycle import LiveRun
from blitzd.runs.scheduler import Scheduler
from blitzd.runs.tasks import RunTasks
from blitzd.sandbox.workdir import Workdir, require_root
from blitzd.search.searcher import Searcher
from blitzd.store.artifacts import Publisher
from blitzd.store.notes import Notes
from blitzd.store.store import Store
from blitzd.tools.base import Tool, ToolServices
from blitzd.tools.deferred import with_loader
from blitzd.tools.mcp import MCP_RESOURCES, resource_tool, server_tool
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

    def build(self, run: LiveRun, checkout: OpenCheckout, tasks: RunTasks) -> Loop:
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
            Reviewer(config.reviewer, hasty, run.node.root.session.transcript),
        )
        recorder = self._recorder(run, checkout.workdir)
        tool_runner = ToolRunner(log, transcript, with_loader(config.tools), approver, recorder, run.activity)
        return Loop(log, transcript, client, self._compactor(run, client), tool_runner, run.spec.json_schema)

    def compactor(self, run: LiveRun) -> Compactor:
        return self._compactor(run, self._client(run))

    def _compactor(self, run: LiveRun, client: ModelClient) -> Compactor:
        return Compactor(run.log, run.session.transcript, client, run.config.summarizer)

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
            recorder.begin_run(run.id)
        session.sandbox_session.observer = recorder
        return recorder


@asynccontextmanager
async def mcp_tools(
    pool: McpPool, config: RunConfig, workdir: Workdir
) -> AsyncIterator[tuple[list[type[Tool]], list[str]]]:
    """The tools, and warnings. Servers start inside the run, so that no caller waits for one."""
    holding, caller = McpToolAccess(config.agent, config.mandate), config.caller
    pool.keep_only(config.servers, caller.workspace)
    servers = list(filter(holding.needs, config.servers))
    if not servers:
        yield [], []
        return
    require_root(workdir.root)
    policy = await config.policy.around(workdir.root)
    server_setup = server_context(policy, replace(caller, env=workdir.env), config.settings, config.servers)
    server_setup = replace(server_setup, caller_env=caller.env)
    with pool.lend(servers, server_setup, config.settings.mcp.idle_timeout) as connections:
        offers = dict(zip(connections, await asyncio.gather(*map(fetch_listing, connections)), strict=True))
        tools = await asyncio.to_thread(lambda: list(_held(holding, offers)))
        warnings = [each for offer in offers.values() for each in (offer.failure, *offer.warnings) if each]
        yield tools, warnings


def _held(holding: McpToolAccess, offers: dict[Connection, ServerListing]) -> Iterator[type[Tool]]:
    for kind in MCP_RESOURCES:
        connections = [
            each
            for each, offer in offers.items()
            if offer.has_resources and holding.holds(each.server, resource_name(each.server.name, kind.name))
        ]
        if connections:
            yield resource_tool(kind, connections)
    for connection, offer in offers.items():
        server = connection.server
        for tool in offer.tools:
            if holding.holds(server, tool.full_name, f"{PREFIX}{server.name}__{tool.name}"):
                yield server_tool(connection, tool)
