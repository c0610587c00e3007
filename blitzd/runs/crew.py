"""Delegation as one run sees it."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, replace

from blitz.errors import BlitzError
from blitz.text import one_line
from blitz.v1.events_pb2 import MessageQueued, MessagesWithdrawn, RunEnded
from blitz.v1.run_service_pb2 import NewWorktree
from blitz.v1.types_pb2 import Run
from blitz.words import ENDED, Reason, Sender, State
from blitzd.core.errors import ToolError
from blitzd.core.events import Body
from blitzd.library.agents import Agent
from blitzd.library.catalogue import Library
from blitzd.runs.activity import Activity
from blitzd.runs.letters import without_address
from blitzd.runs.mandates import attempt_order, task_order
from blitzd.runs.orders import MAX_DEPTH, Order
from blitzd.runs.posts import Post
from blitzd.runs.setup import Setup
from blitzd.store.log import Store
from blitzd.store.watching import watch_runs

Spawn = Callable[[Post, Order, MessageQueued, str], Awaitable[str]]
"""Starts a task under a run, given its origin, and returns its id."""

SUMMONS = "summons"

_MAX_TASKS_IN_TREE = 100


@dataclass(frozen=True)
class Crew:
    post: Post
    setup: Setup
    activity: Activity
    store: Store
    library: Library
    spawn: Spawn
    interrupt: Callable[[str, RunEnded], Awaitable[None]]

    def agents(self) -> Sequence[tuple[str, str]]:
        return [(agent.name, agent.description) for agent in self.setup.catalogue.agents.values()]

    async def start(
        self, agent: str, prompt: str, *, origin: str, background: bool | None, isolated: bool | None = None
    ) -> Run:
        if earlier := await self.started_by(origin):
            return earlier
        is_top = not self.setup.order.mandate.depth and not self.post.run.worker
        if background and not is_top:
            who = "A worker's run can't" if self.post.run.worker else "Only the top-level agent can"
            raise ToolError(f"{who} start background tasks. Leave out `background`.")
        found = await self._find(agent)
        isolated = found.isolation if isolated is None else isolated
        background = is_top and (found.background or isolated) if background is None else background
        if isolated and not background:
            raise ToolError(f"{found.name} would work in a worktree, which only a background task can.")
        order = task_order(self.post, self.setup, found, background=background, by_person=False)
        order = replace(order, worktree=NewWorktree() if isolated else None)
        return await self._spawn(order, MessageQueued(sender=Sender.USER, text=prompt), origin)

    async def attempt(self, message: MessageQueued, number: int, model: str | None) -> Run:
        origin, order = f"attempt-{number}", attempt_order(self.post, self.setup, number, model)
        return await self.started_by(origin) or await self._spawn(order, message, origin)

    async def started_by(self, origin: str) -> Run | None:
        task = self.post.session.memory.started_by.get(origin)
        return await self._get(task) if task else None

    async def summon(self, message: MessageQueued) -> Run:
        passed = MessageQueued(
            sender=Sender.USER, text=without_address(message.text), attachments=message.attachments
        )
        agent = await self._find(message.agent)
        order = task_order(self.post, self.setup, agent, background=False, by_person=True)
        order.limits.max_turns = min(order.limits.max_turns, self.post.run.limits.max_turns)
        return await self._spawn(
            replace(order, worktree=NewWorktree() if agent.isolation else None), passed, SUMMONS
        )

    async def tasks(self) -> Sequence[Run]:
        return [found for task in self._own_tasks() if (found := await self.store.queries.find_run(task))]

    async def wait(self, task: str, seconds: float | None) -> Run:
        found = await self._get(task)
        if found.state not in ENDED and seconds != 0:
            await self.activity.wait(Reason.TASKS, self._until_ended(task, seconds))
            found = await self._get(task)
        return found

    async def collect(self, task: str) -> Run:
        """Wait for a task whose end the model is not to be told of by a report."""
        ended = await self.wait(task, None)
        self.post.note(*self.take_report(task))
        return ended

    async def stop(self, task: str) -> Run:
        await self._get(task)
        await self.interrupt(task, RunEnded(state=State.STOPPED, reason=Reason.PARENT))
        return await self._get(task)

    def take_report(self, task: str) -> Sequence[Body]:
        reports = [
            seq for seq, message in self.post.session.transcript.undelivered.items() if message.task == task
        ]
        return [MessagesWithdrawn(messages=reports)] if reports else []

    async def _find(self, name: str) -> Agent:
        try:
            # Read afresh, since this run may itself have written the agent.
            return (await asyncio.to_thread(self.library.read, self.setup.order.shell)).require(name)
        except BlitzError as error:
            raise ToolError(str(error)) from error

    async def _spawn(self, order: Order, message: MessageQueued, origin: str) -> Run:
        if order.mandate.depth > MAX_DEPTH:
            raise ToolError(f"Tasks nest at most {MAX_DEPTH} deep. Do this work yourself.")
        if len(self.post.root.run.tasks) >= _MAX_TASKS_IN_TREE:
            raise ToolError(f"{self.post.root.id} has started its limit of {_MAX_TASKS_IN_TREE} tasks.")
        try:
            return await self.store.queries.run(await self.spawn(self.post, order, message, origin))
        except BlitzError as error:
            raise ToolError(str(error)) from error

    def _own_tasks(self) -> list[str]:
        return [task for run in self.post.session.journal.records.runs.values() for task in run.tasks]

    async def _get(self, task: str) -> Run:
        found = await self.store.queries.find_run(task) if task in self._own_tasks() else None
        if found is None:
            raise ToolError(f"This session has no task {one_line(task, 40)}. See list_tasks.")
        return found

    async def _until_ended(self, task: str, seconds: float | None) -> None:
        with suppress(TimeoutError):
            async with (
                asyncio.timeout(seconds),
                aclosing(watch_runs(self.store.queries, self.store.feed, [task])) as runs,
            ):
                async for _ in runs:
                    pass
