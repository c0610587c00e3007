"""All that a run does around its loop: what it waits for first, and what keeps it from ending."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from blitz.errors import NotFoundError
from blitz.v1.events_pb2 import MessagesDelivered, ModelReplied, Notice, RunEnded
from blitz.words import Agency, Level, Reason, Sender, State
from blitzd.agent.guards import asks_something
from blitzd.agent.loop import Loop
from blitzd.core.errors import RefusedError, RunEndError, ToolError
from blitzd.core.model import Finish, ModelError
from blitzd.core.person import Person
from blitzd.runs.activity import Activity
from blitzd.runs.assembly import Services, assemble_loop
from blitzd.runs.checks import answer_to_failure, run_logged
from blitzd.runs.contest import Contest
from blitzd.runs.crew import SUMMONS, Crew
from blitzd.runs.ground import Ground, Groundwork
from blitzd.runs.letters import COMPACT
from blitzd.runs.opening import notices
from blitzd.runs.outfitting import outfit
from blitzd.runs.posts import Post
from blitzd.runs.setup import Setup
from blitzd.store.journal import RunLog
from blitzd.store.log import Store
from blitzd.store.watching import watch_runs
from blitzd.system.place import Place, require_root
from blitzd.tools.base import Tool
from blitzd.tools.mcp import without_servers


@dataclass
class Errand:
    post: Post
    setup: Setup
    activity: Activity
    log: RunLog
    groundwork: Groundwork
    services: Services
    crew: Crew
    person: Person
    store: Store
    _ground: Ground | None = None

    def begin(self) -> None:
        """Logs the run's first state."""
        if self.setup.order.after:
            self.activity.queue()
        else:
            self.activity.proceed()

    async def work(self) -> RunEnded:
        if self.setup.order.after and self.post.run.state == State.QUEUED:
            await self._await_dependency(self.setup.order.after)
            self.activity.proceed()
        await self.activity.running()
        if self.setup.order.best_of:
            return await Contest(self.log, self.crew, self.groundwork).hold()
        self._ground = self._ground or await self.groundwork.lay(
            self.post, self.log, self.activity, self.setup
        )
        if await self._only_compacts(self._ground):
            return RunEnded(state=State.DONE)
        try:
            async with outfit(self.groundwork.mcp, self.setup, self._ground.place) as (tools, warnings):
                self._take_up(tools, warnings)
                await self._summon()
                return await self._converse(self._ground)
        except (RunEndError, ModelError) as error:
            if not (isinstance(error, RunEndError) and error.reason is Reason.MAX_COST):
                if self.post.id in self.post.session.memory.live_tasks.values():
                    text = f"{error} The run can't go on. Its tasks' results will be there for a resume."
                    self.log.append(Notice(level=Level.WARNING, text=text))
                await self._await_tasks(or_message=False)
            raise

    def _take_up(self, tools: Sequence[type[Tool]], warnings: Sequence[str]) -> None:
        """Add the tools of its MCP servers to its own, in the place of any that an earlier run had."""
        self.crew = replace(self.crew, setup=replace(self.setup, tools=[*self.setup.tools, *tools]))
        logged = self.post.session.transcript.system
        system = without_servers(logged)
        system.tools.extend(tool.spec() for tool in tools)
        if events := [*([system] if system != logged else []), *notices(warnings)]:
            self.log.append(*events)

    def assemble(self, ground: Ground) -> Loop:
        services = replace(self.services, team=self.crew)
        return assemble_loop(self.post, self.log, self.crew.setup, services, ground)

    async def _converse(self, ground: Ground) -> RunEnded:
        """Each step may leave the model something to read, and then the loop goes on."""
        loop, transcript, ending = (
            self.assemble(ground),
            self.post.session.transcript,
            RunEnded(state=State.DONE),
        )
        while True:
            await loop.work()
            require_root(ground.place.root)
            await self._await_tasks(or_message=True)
            if not transcript.undelivered and self._is_check_in(transcript.said):
                try:
                    await self.person.answer(transcript.said.strip(), [])
                except RefusedError as refusal:
                    ending.needs_person = refusal.needs_person
            if not transcript.undelivered:
                await self._check(ground.place)
            if not transcript.undelivered:
                return ending

    async def _only_compacts(self, ground: Ground) -> bool:
        """A message that came in meanwhile makes it a run like any other."""
        memory, transcript = self.post.session.memory, self.post.session.transcript
        if memory.compaction is None:
            return False
        if not memory.has_compacted:
            keep = memory.compaction.prompt.removeprefix(COMPACT).strip()
            await self.assemble(ground).compactor.summarize_all(keep)
        waiting = transcript.undelivered
        if any(message.sender == Sender.USER for message in waiting.values()):
            return False
        if waiting:
            # The model reads them with the next prompt.
            self.log.append(MessagesDelivered(messages=waiting))
        return not any(entry.task_of == self.log.id for entry in transcript.context.entries)

    async def _check(self, place: Place) -> None:
        if check := self.setup.order.check:
            transcript, seconds = self.post.session.transcript, self.setup.settings.tools.check_timeout
            ran = transcript.check or await run_logged(
                self.log, self.activity, place, "check", check.command, seconds
            )
            if not ran.passed:
                self.log.append(answer_to_failure(check, ran, transcript.failed_checks))

    def _is_check_in(self, said: str) -> bool:
        """A model that was told to check in may do it in plain words. With nobody reading, that is no end."""
        told_to = self.setup.agency in (Agency.LOW, Agency.MEDIUM) and not self.setup.order.interactive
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

    async def _await_tasks(self, *, or_message: bool) -> None:
        session = self.post.session

        def must_wait() -> bool:
            has_tasks = self.post.id in session.memory.live_tasks.values()
            return has_tasks and not (or_message and session.transcript.undelivered)

        async def sleep() -> None:
            while must_wait():
                await session.memory.news()

        if must_wait() and not self.setup.order.interactive:
            await self.activity.wait(Reason.TASKS, sleep())

    async def _summon(self) -> None:
        """Hand a message that starts with @name to that agent, with no call to the session's model."""
        log, transcript = self.log, self.post.session.transcript
        waiting = transcript.undelivered
        seq, message = next(((seq, each) for seq, each in waiting.items() if each.agent), (0, None))
        try:
            started = await self.crew.started_by(SUMMONS) or (message and await self.crew.summon(message))
        except ToolError as error:
            raise RunEndError(State.FAILED, Reason.SETUP, str(error)) from error
        if not started or log.run.turns:
            return
        if message:
            # Blitz's own reminders go in too, or they would wake the model.
            covered = [n for n, each in waiting.items() if n <= seq or each.sender == Sender.BLITZ]
            log.append(MessagesDelivered(messages=covered))
        task = await self.crew.collect(started.id)
        if not transcript.relayed:
            log.append(ModelReplied(model=task.model, text=task.result, finish=Finish.RELAYED))
        if task.state != State.DONE:
            raise RunEndError(
                State(task.state), Reason(task.reason), f"{task.id} {task.state}. {task.error}".strip()
            )
