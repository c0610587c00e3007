"""All that a run does around its loop: what it waits for first, and what keeps it from ending."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from blitz.errors import BlitzError, NotFoundError
from blitz.text import one_line
from blitz.v1.events_pb2 import CommandFinished, MessagesDelivered, Notice, RunEnded, ToolStarted
from blitz.words import Access, Agency, Level, Mode, Reason, Sender, State
from blitzd.agent.call_snapshots import CallSnapshot
from blitzd.agent.guards import asks_something
from blitzd.agent.loop import Loop
from blitzd.core.effects import Execute
from blitzd.core.errors import RefusedError, RunEndError, ToolError
from blitzd.core.model import ModelError
from blitzd.mcp.pool import McpPool
from blitzd.runs.checks import answer_to_failure, run_command, run_logged
from blitzd.runs.commit_hooks import HookRunner, hooks_of
from blitzd.runs.inbox import InboxPerson
from blitzd.runs.mcp_tools import mcp_tools
from blitzd.runs.preflight import missing_program
from blitzd.runs.preparing.first_events import notices
from blitzd.runs.preparing.messages import COMPACT
from blitzd.runs.preparing.setup import Setup
from blitzd.runs.runner import Runner
from blitzd.runs.tasks.best_of import BestOf
from blitzd.runs.tasks.mentions import answer_mention
from blitzd.runs.tasks.team import RunTeam
from blitzd.runs.verifying import Verifier
from blitzd.runs.workplace import Workplace, Workplaces
from blitzd.store.store import Store
from blitzd.store.watching import watch_runs
from blitzd.system.place import Place, require_root
from blitzd.tools.base import Tool
from blitzd.tools.mcp import without_servers

_INSTALL = ToolStarted(call="install", tool="install", summary="the project's packages")
"""What the question about the network is asked as. No call of the model's is behind it."""


@dataclass
class Workflow:
    runner: Runner
    setup: Setup
    team: RunTeam
    person: InboxPerson
    workplaces: Workplaces
    mcp: McpPool
    store: Store
    make_loop: Callable[[RunTeam, Workplace], Loop]
    _workplace: Workplace | None = None

    def __post_init__(self) -> None:
        self.node, self.log, self.activity = self.runner.node, self.runner.log, self.runner.activity

    def begin(self) -> None:
        """Logs the run's first state."""
        if self.setup.options.after:
            self.activity.queue()
        else:
            self.activity.proceed()

    async def work(self) -> RunEnded:
        if self.setup.options.after and self.node.run.state == State.QUEUED:
            await self._await_dependency(self.setup.options.after)
            self.activity.proceed()
        await self.activity.running()
        if self.setup.options.best_of:
            return await BestOf(
                self.log, self.team, self.workplaces.worktrees, self.workplaces.sessions
            ).run()
        self._workplace = self._workplace or await self.workplaces.open(
            self.node, self.setup, replace(self.person, call=_INSTALL)
        )
        if await self._only_compacts(self._workplace):
            return RunEnded(state=State.DONE)
        await self._require_check(self._workplace.place)
        try:
            async with mcp_tools(self.mcp, self.setup, self._workplace.place) as (tools, warnings):
                self._add_mcp_tools(tools, warnings)
                await answer_mention(self.log, self.team)
                return await self._converse(self._workplace)
        except (RunEndError, ModelError) as error:
            is_capped = isinstance(error, RunEndError) and error.reason is Reason.MAX_COST
            if self._has_live_tasks and not is_capped:
                text = f"{error} The run can't go on. Its tasks' results will be there for a resume."
                self.log.append(Notice(level=Level.WARNING, text=text))
                await self._await_tasks(or_message=False)
            raise

    def _add_mcp_tools(self, tools: Sequence[type[Tool]], warnings: Sequence[str]) -> None:
        """Add the tools of its MCP servers to its own, in the place of any that an earlier run had."""
        self.team = replace(self.team, setup=replace(self.setup, tools=[*self.setup.tools, *tools]))
        logged = self.node.session.transcript.system
        system = without_servers(logged)
        system.tools.extend(tool.spec() for tool in tools)
        if events := [*([system] if system != logged else []), *notices(warnings)]:
            self.log.append(*events)

    async def _converse(self, workplace: Workplace) -> RunEnded:
        """Each step may leave the model something to read, and then the loop goes on."""
        loop, transcript = self.make_loop(self.team, workplace), self.node.session.transcript
        ending = RunEnded(state=State.DONE)
        while True:
            await loop.work()
            require_root(workplace.place.root)
            await self._await_tasks(or_message=True)
            if not transcript.undelivered and self._is_check_in(transcript.said):
                try:
                    await self.person.answer(transcript.said.strip(), [])
                except RefusedError as refusal:
                    ending.needs_person = refusal.needs_person
            if not transcript.undelivered:
                await self._check(workplace)
            if not transcript.undelivered:
                return ending

    async def _only_compacts(self, workplace: Workplace) -> bool:
        """A message that came in meanwhile makes it a run like any other."""
        facts, transcript = self.node.session.facts, self.node.session.transcript
        if facts.compaction is None:
            return False
        if not facts.has_compacted:
            keep = facts.compaction.prompt.removeprefix(COMPACT).strip()
            await self.make_loop(self.team, workplace).compactor.summarize_all(keep)
        waiting = transcript.undelivered
        if any(message.sender == Sender.USER for message in waiting.values()):
            return False
        if waiting:
            # The model reads them with the next prompt.
            self.log.append(MessagesDelivered(messages=waiting))
        return not any(entry.task_of == self.log.id for entry in transcript.context.entries)

    async def _require_check(self, place: Place) -> None:
        """Once a check has run, it is for the agent to mend what keeps it from starting."""
        check, session = self.setup.options.check, self.node.session
        if not check or self.node.run.turns or check.command in session.facts.started_checks:
            return
        prompt = " ".join(
            message.text
            for message in session.transcript.undelivered.values()
            if message.sender == Sender.USER
        )
        async with self.activity.step():
            missing = await missing_program(place, check.command, prompt)
        if missing:
            error = f"the check `{one_line(check.command, 80)}` can't start: {missing[:80]} is not found."
            raise RunEndError(
                State.FAILED, Reason.SETUP, f"{error} Install it and resume, or give another check."
            )

    async def _check(self, workplace: Workplace) -> None:
        """The hooks come first, so that the check sees what they rewrite."""
        transcript, check = self.node.session.transcript, self.setup.options.check
        place, seconds = workplace.place, self.setup.settings.tools.check_timeout
        if check or workplace.own_worktree:
            await self._cover_for_undo(place)
        ran = transcript.hooks or await self._run_hooks(workplace)
        if check and (ran is None or ran.passed):
            work = partial(run_command, place, "check", check.command, seconds, Access.SANDBOX)
            if worktree := workplace.own_worktree:
                verifier = Verifier(self.workplaces.worktrees, self.workplaces.committer.workbenches)
                work = partial(verifier.check_run, worktree, self.setup, self.log, work)
            ran = transcript.check or await run_logged(self.log, self.activity, "check", check.command, work)
        if ran and not ran.passed:
            self.log.append(answer_to_failure(check, ran, transcript.failed_checks))

    async def _cover_for_undo(self, place: Place) -> None:
        try:
            await CallSnapshot(self.node.session.recorder, place).cover([Execute("")])
        except ToolError as error:
            raise RunEndError(State.FAILED, Reason.SETUP, str(error)) from None

    async def _run_hooks(self, workplace: Workplace) -> CommandFinished | None:
        worktree = workplace.own_worktree
        if not worktree or self.setup.confinement.trouble or self.node.run.permission_mode == Mode.PLAN:
            return None
        try:
            if not (hooks := await hooks_of(worktree)):
                return None
            runner = HookRunner(worktree, hooks, workplace.place, self.setup.settings.tools.check_timeout)
            return await run_logged(self.log, self.activity, "hook", "pre-commit", runner.judge_work)
        except BlitzError as error:
            raise RunEndError(State.FAILED, Reason.SETUP, str(error)) from error

    def _is_check_in(self, said: str) -> bool:
        """A model that was told to check in may do it in plain words. With nobody reading, that is no end."""
        told_to = self.setup.agency in (Agency.LOW, Agency.MEDIUM) and not self.setup.options.interactive
        return told_to and asks_something(said)

    async def _await_dependency(self, run_id: str) -> None:
        fate = "has been deleted"
        with suppress(NotFoundError):
            async for run in watch_runs(self.store.queries, self.store.feed, [run_id]):
                fate = run.state
        if fate != State.DONE:
            raise RunEndError(
                State.FAILED, Reason.DEPENDENCY, f"{run_id}, which it was to follow, is not done: {fate}."
            )

    @property
    def _has_live_tasks(self) -> bool:
        return self.node.id in self.node.session.facts.live_tasks.values()

    async def _await_tasks(self, *, or_message: bool) -> None:
        session = self.node.session

        def must_wait() -> bool:
            return self._has_live_tasks and not (or_message and session.transcript.undelivered)

        async def sleep() -> None:
            while must_wait():
                await session.facts.news()

        if must_wait() and not self.setup.options.interactive:
            await self.activity.wait(Reason.TASKS, sleep())
