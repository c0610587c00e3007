"""Delegation as one run sees it."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass

from blitz.errors import BlitzError
from blitz.text import one_line
from blitz.v1.events_pb2 import MessageQueued, MessagesWithdrawn, RunEnded
from blitz.v1.types_pb2 import Run
from blitz.words import ENDED, Reason, Sender, State
from blitzd.core.errors import ToolError
from blitzd.core.events import Body
from blitzd.library.catalogue import Library
from blitzd.runs.activity import Activity
from blitzd.runs.letters import without_address
from blitzd.runs.mandates import task_order
from blitzd.runs.orders import MAX_DEPTH, Order
from blitzd.runs.posts import Post
from blitzd.runs.setup import Setup
from blitzd.store.log import Store
from blitzd.store.watching import watch_runs

Spawn = Callable[[Post, Order, MessageQueued], Awaitable[str]]
"""Starts a task under a run, and returns its id."""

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

    async def start(self, agent: str, prompt: str, *, background: bool | None) -> Run:
        if background and self.setup.order.mandate.depth:
            raise ToolError("Only the top-level agent can start background tasks. Leave out `background`.")
        return await self._start(
            agent, MessageQueued(sender=Sender.USER, text=prompt), background, by_person=False
        )

    async def summon(self, message: MessageQueued) -> Run:
        passed = MessageQueued(
            sender=Sender.USER, text=without_address(message.text), attachments=message.attachments
        )
        return await self._start(message.agent, passed, background=False, by_person=True)

    async def tasks(self) -> Sequence[Run]:
        return [await self.store.queries.run(task) for task in self._own_tasks()]

    async def wait(self, task: str, seconds: float | None) -> Run:
        found = await self._get(task)
        if found.state not in ENDED and seconds != 0:
            await self.activity.wait(Reason.TASKS, self._until_ended(task, seconds))
            found = await self._get(task)
        return found

    async def stop(self, task: str) -> Run:
        await self._get(task)
        await self.interrupt(task, RunEnded(state=State.STOPPED, reason=Reason.PARENT))
        return await self._get(task)

    def take_report(self, task: str) -> Sequence[Body]:
        reports = [
            seq for seq, message in self.post.session.transcript.undelivered.items() if message.task == task
        ]
        return [MessagesWithdrawn(messages=reports)] if reports else []

    async def _start(
        self, name: str, message: MessageQueued, background: bool | None, *, by_person: bool
    ) -> Run:
        depth = self.setup.order.mandate.depth
        if depth >= MAX_DEPTH:
            raise ToolError(f"Tasks nest at most {MAX_DEPTH} deep. Do this work yourself.")
        try:
            # Read afresh, since this run may itself have written the agent.
            agent = (await asyncio.to_thread(self.library.read, self.setup.order.shell)).require(name)
            if agent.isolation:
                raise ToolError(f"{agent.name} asks for a worktree of its own, which Blitz can't give it.")
            if len(self.post.root.run.tasks) >= _MAX_TASKS_IN_TREE:
                raise ToolError(f"{self.post.root.id} has started its limit of {_MAX_TASKS_IN_TREE} tasks.")
            background = agent.background and not depth if background is None else background
            order = task_order(self.post, self.setup, agent, background=background, by_person=by_person)
            return await self.store.queries.run(await self.spawn(self.post, order, message))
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
