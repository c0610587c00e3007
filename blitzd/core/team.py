"""Delegation, for the parts that sit below the scheduler."""

from collections.abc import Sequence
from typing import Protocol

from blitz.v1.types_pb2 import Run
from blitzd.core.events import Body


class Team(Protocol):
    """The agents that a run can delegate to, and its session's tasks. Methods raise ToolError."""

    def agents(self) -> Sequence[tuple[str, str]]:
        """Each one's name and description."""
        ...

    async def start(
        self, agent: str, prompt: str, *, origin: str, background: bool | None, isolated: bool | None = None
    ) -> Run:
        """What is None is as the agent's file says. One `origin` starts one task, however often it asks."""
        ...

    async def tasks(self) -> Sequence[Run]: ...

    async def wait(self, task: str, seconds: float | None) -> Run:
        """The task once it has ended, or as it is after so long."""
        ...

    async def stop(self, task: str) -> Run: ...

    def take_report(self, task: str) -> Sequence[Body]:
        """What to log with a result that tells of a task's end, so that the end is not told twice."""
        ...
