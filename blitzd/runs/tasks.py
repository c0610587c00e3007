"""Starting tasks and waiting for them. A task never gets more rights than its parent hands it."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from blitz.errors import BlitzError
from blitz.text import one_line
from blitz.v1.events_pb2 import AllowedCommands, Mandate, MessageQueued, MessagesWithdrawn, RunEnded
from blitz.v1.run_spec_pb2 import RunSpec
from blitz.v1.types_pb2 import Choices, Limits, Run
from blitz.words import ENDED, Mode, Reason, Sender, State, Verdict
from blitzd.core.errors import ToolError
from blitzd.core.events import Body
from blitzd.library.agents.agent import Agent
from blitzd.mcp.access import patterns_in
from blitzd.mcp.names import EVERY_TOOL, common, is_mcp
from blitzd.runs.admission import Admission, Submission
from blitzd.runs.config import RunConfig
from blitzd.runs.lifecycle import LiveRun
from blitzd.runs.messages import PreparedMessage
from blitzd.runs.spec import MAX_DEPTH, Inherited
from blitzd.runs.tree import is_capped
from blitzd.tools.mcp import delegable_resource_names
from blitzd.tools.registry import TOOLS, delegable_tools
from blitzd.tools.shell import RunShellCommand

_MAX_TASKS_IN_TREE = 100


@dataclass(frozen=True)
class TaskPlan:
    """A task that is yet to be started."""

    spec: RunSpec
    inherited: Inherited


def plan_task(
    parent: LiveRun, config: RunConfig, agent: Agent, *, background: bool, by_person: bool
) -> TaskPlan:
    chosen, remembered = parent.session.config.chosen, parent.session.approvals.remembered
    choices = Choices(
        agent=agent.name,
        agency=agent.agency or config.agency,
        effort=chosen.effort or None,
        fallback_models=chosen.fallback_models,
        permission_mode=_mode(Mode(parent.record.permission_mode), agent),
        allow=[*chosen.allow, *(str(rule) for rule in remembered if rule.verdict is Verdict.ALLOW)],
        ask=chosen.ask,
        deny=[
            *chosen.deny,
            *config.agent.denied,
            *(str(rule) for rule in remembered if rule.verdict is Verdict.DENY),
        ],
        add_dirs=chosen.add_dirs,
    )
    if chosen.model_for_all:
        choices.model, choices.model_for_all = chosen.model, True
    if chosen.HasField("sandbox"):
        choices.sandbox = chosen.sandbox
    spec = RunSpec(
        choices=choices,
        limits=_limits(config, agent, background),
        background=background,
        awaited=not background,
        no_input=parent.spec.no_input,
    )
    inherited = Inherited(
        mandate=_mandate(config, by_person),
        checkout=parent.session.config.checkout,
        model=parent.record.model,
        capped=is_capped(parent.node),
    )
    return TaskPlan(spec, inherited)


def _mode(parents: Mode, agent: Agent) -> Mode:
    own = agent.permission_mode or parents
    is_looser = own.is_looser_than(parents)
    return parents if is_looser and (parents is Mode.PLAN or not agent.may_loosen) else own


def _limits(config: RunConfig, agent: Agent, background: bool) -> Limits:
    tools = config.settings.tools
    turns = agent.max_turns or tools.background_agent_max_turns
    limits = Limits(max_turns=turns if agent.may_loosen else min(turns, tools.background_agent_max_turns))
    if background:
        cost = tools.background_agent_max_cost_usd
        limits.MergeFrom(Limits(timeout_seconds=tools.background_agent_timeout, max_cost_usd=cost))
    return limits


def _mandate(config: RunConfig, by_person: bool) -> Mandate:
    """The rights to hand to a task. If a person named its agent, the parent's own tools are no limit."""
    own = config.mandate
    extra = [tool.name for tool in (TOOLS if by_person else delegable_tools(config.agent))]
    held = [tool.name for tool in config.tools if tool.is_delegable]
    mandate = Mandate(
        depth=own.depth + 1,
        inherited=held,
        tools=[
            name
            for name in dict.fromkeys([*held, *extra])
            if not own.depth or name in own.tools or (name in held and is_mcp(name))
        ],
        commands=own.commands,
        model=config.session_model,
    )
    resources = delegable_resource_names(config.tools)
    patterns = [EVERY_TOOL] if by_person else patterns_in(config.agent.delegate_tools)
    mandate.inherited.extend(resources)
    mandate.tools.extend([*resources, *(common(patterns, own.tools) if own.depth else patterns)])
    if config.agent.commands is not None and RunShellCommand.name not in extra:
        mandate.commands.append(AllowedCommands(patterns=config.agent.commands))
    return mandate


@dataclass(frozen=True)
class RunTasks:
    """The `TaskManager` of one run. An `origin` is as in TaskStarted, and starts at most one task."""

    run: LiveRun
    config: RunConfig
    """The run's, with the tools that its MCP servers have added."""
    admission: Admission

    def agents(self) -> Sequence[tuple[str, str]]:
        return [(agent.name, agent.description) for agent in self.config.catalogue.agents.values()]

    async def start(
        self, agent: str, prompt: str, *, origin: str, background: bool | None, isolated: bool | None = None
    ) -> Run:
        if earlier := await self.started_by(origin):
            return earlier
        is_top = not self.config.mandate.depth and not self.run.spec.worker
        if background and not is_top:
            who = "A worker's run can't" if self.run.spec.worker else "Only the top-level agent can"
            raise ToolError(f"{who} start background tasks. Leave out `background`.")
        found = await self.find_agent(agent)
        isolated = found.isolation if isolated is None else isolated
        background = is_top and (found.background or isolated) if background is None else background
        if isolated and not background:
            raise ToolError(f"{found.name} would work in a worktree, which only a background task can.")
        plan = plan_task(self.run, self.config, found, background=background, by_person=False)
        if isolated:
            plan.spec.worktree.SetInParent()
        return await self._spawn(plan, MessageQueued(sender=Sender.USER, text=prompt), origin)

    async def start_or_resume(self, plan: TaskPlan, message: MessageQueued, origin: str) -> Run:
        """For a run that passes its prompt on. When that run is resumed, so is its task."""
        if found := await self.started_by(origin):
            return found
        earlier = await self.before_resume(origin)
        return await (self._resume(earlier, plan, origin) if earlier else self._spawn(plan, message, origin))

    async def started_by(self, origin: str) -> Run | None:
        task = self.run.session.tasks.started_by.get(origin)
        return await self._get(task) if task else None

    async def before_resume(self, origin: str) -> Run | None:
        task = self.run.session.tasks.ever_started_by.get((self.run.id, origin))
        return await self._get(task) if task else None

    async def tasks(self) -> Sequence[Run]:
        return [
            found
            for task in self._own_tasks()
            if (found := await self.admission.store.queries.find_run(task))
        ]

    async def wait(self, task: str, seconds: float | None) -> Run:
        found = await self._get(task)
        if found.state not in ENDED and seconds != 0:
            await self.run.activity.wait(Reason.TASKS, self._until_ended(task, seconds))
            found = await self._get(task)
        return found

    async def collect(self, task: str) -> Run:
        """Wait for a task whose end the model is not to be told of by a report."""
        ended = await self.wait(task, None)
        self.run.node.note(*self.take_report(task))
        return ended

    async def stop(self, task: str) -> Run:
        await self._get(task)
        await self.admission.scheduler.stop_task(task, RunEnded(state=State.STOPPED, reason=Reason.PARENT))
        return await self._get(task)

    def take_report(self, task: str) -> Sequence[Body]:
        reports = [
            seq for seq, message in self.run.session.transcript.undelivered.items() if message.task == task
        ]
        return [MessagesWithdrawn(messages=reports)] if reports else []

    async def find_agent(self, name: str) -> Agent:
        with _as_tool_error():
            # Read afresh, since this run may itself have written the agent.
            return (await asyncio.to_thread(self.admission.preparer.library.read, self.run.caller)).require(
                name
            )

    async def _resume(self, task: Run, fresh: TaskPlan, origin: str) -> Run:
        """`fresh` is what a new task would get."""
        if task.state == State.DONE or task.state not in ENDED:
            return task
        new = fresh.spec
        asked = RunSpec(
            choices=new.choices, background=new.background, awaited=new.awaited, no_input=new.no_input
        )
        if self.run.spec.choices.model:
            # The run calls no model itself, so one that is named for its resume is meant for the task.
            asked.choices.model = self.config.configured.chosen.model
        if new.limits.max_turns > task.limits.max_turns:
            asked.limits.max_turns = new.limits.max_turns
        with _as_tool_error():
            await self.admission.resume_task(
                self.run.node, origin, Submission(asked, self.run.caller), task.id
            )
        return await self._get(task.id)

    async def _spawn(self, plan: TaskPlan, message: MessageQueued, origin: str) -> Run:
        root = self.run.node.root
        if plan.inherited.mandate.depth > MAX_DEPTH:
            raise ToolError(f"Tasks nest at most {MAX_DEPTH} deep. Do this work yourself.")
        if len(root.run.tasks) >= _MAX_TASKS_IN_TREE:
            raise ToolError(f"{root.id} has started its limit of {_MAX_TASKS_IN_TREE} tasks.")
        asked = Submission(plan.spec, self.run.caller, PreparedMessage(message))
        with _as_tool_error():
            return await self._get(
                await self.admission.start_task(self.run.node, origin, asked, plan.inherited)
            )

    def _own_tasks(self) -> list[str]:
        return [task for run in self.run.session.journal.records.runs.values() for task in run.tasks]

    async def _get(self, task: str) -> Run:
        found = await self.admission.store.queries.find_run(task) if task in self._own_tasks() else None
        if found is None:
            raise ToolError(f"This session has no task {one_line(task, 40)}. See list_tasks.")
        return found

    async def _until_ended(self, task: str, seconds: float | None) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self.run.until_ended(task)


@contextmanager
def _as_tool_error() -> Iterator[None]:
    try:
        yield
    except BlitzError as error:
        raise ToolError(str(error)) from error
