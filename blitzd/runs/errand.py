"""All that a run does around its loop: what it waits for first, and what keeps it from ending."""

from dataclasses import dataclass

from blitz.v1.events_pb2 import MessageQueued, MessagesDelivered, ModelReplied, RunEnded
from blitz.words import ENDED, Agency, Reason, Sender, State
from blitzd.agent.loop import Loop
from blitzd.core.errors import RefusedError, RunEndError, ToolError
from blitzd.core.model import Finish, ModelError
from blitzd.core.person import Person
from blitzd.runs.activity import Activity
from blitzd.runs.crew import Crew
from blitzd.runs.posts import Post
from blitzd.runs.setup import Setup
from blitzd.store.log import Store
from blitzd.store.watching import watch_runs


@dataclass(frozen=True)
class Errand:
    post: Post
    setup: Setup
    activity: Activity
    loop: Loop
    crew: Crew
    person: Person
    store: Store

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
        try:
            await self._summon()
            return await self._converse()
        except (RunEndError, ModelError) as error:
            if not (isinstance(error, RunEndError) and error.reason is Reason.MAX_COST):
                # Its tasks' results will be there for a resume.
                await self._await_tasks(or_message=False)
            raise

    async def _converse(self) -> RunEnded:
        transcript = self.post.session.transcript
        while True:
            await self.loop.work()
            await self._await_tasks(or_message=True)
            if not transcript.undelivered and self._is_check_in(transcript.said):
                try:
                    answer = await self.person.answer(transcript.said.strip(), [])
                except RefusedError as refusal:
                    return RunEnded(state=State.DONE, needs_person=refusal.needs_person)
                self.loop.log.append(MessageQueued(sender=Sender.USER, text=answer))
            if not transcript.undelivered:
                return RunEnded(state=State.DONE)

    def _is_check_in(self, said: str) -> bool:
        """A model that was told to check in may do it in plain words. With nobody reading, that is no end."""
        told_to = self.setup.agency in (Agency.LOW, Agency.MEDIUM) and not self.setup.order.interactive
        return told_to and "?" in said.strip().rpartition("\n\n")[2]

    async def _await_dependency(self, run_id: str) -> None:
        async for run in watch_runs(self.store.queries, self.store.feed, [run_id]):
            if run.state in ENDED and run.state != State.DONE:
                raise RunEndError(
                    State.FAILED, Reason.DEPENDENCY, f"{run_id}, which it was to follow, {run.state}."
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
        log, waiting = self.loop.log, self.post.session.transcript.undelivered
        seq, message = next(((seq, each) for seq, each in waiting.items() if each.agent), (0, None))
        if message is None:
            return
        await log.append(MessagesDelivered(messages=[earlier for earlier in waiting if earlier <= seq]))
        try:
            task = await self.crew.wait((await self.crew.summon(message)).id, None)
        except ToolError as error:
            raise RunEndError(State.FAILED, Reason.SETUP, str(error)) from error
        log.append(ModelReplied(model=task.model, text=task.result, finish=Finish.RELAYED))
        if task.state != State.DONE:
            raise RunEndError(
                State(task.state), Reason(task.reason), f"{task.id} {task.state}. {task.error}".strip()
            )
