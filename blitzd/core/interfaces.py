"""The protocols by which the loop and the tools reach the scheduler, the budget, a person and tasks."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Literal, Protocol

from blitz.v1.types_pb2 import Decision, Run
from blitzd.core.events import Body
from blitzd.core.model import ModelError, ModelInfo

PreviewFormat = Literal["command", "diff", "markdown"]


# JOINED: The budget and the providers' patience, for the parts that sit below the scheduler.


@dataclass(frozen=True)
class Allowance:
    max_tokens: int
    worst_usd: float
    """The most that the call can cost."""


class Meter(Protocol):
    def reserve(
        self, model: ModelInfo, most_input_tokens: int, most_audio_tokens: int
    ) -> AbstractAsyncContextManager[Allowance]:
        """Wait until a call may be made. Log its usage inside the block. Raises RunEndError at a cost cap."""
        ...

    async def back_off(self, model: ModelInfo, error: ModelError, seconds: float, *, counts: bool) -> None:
        """`counts`: as working time."""
        ...


class UnpricedError(Exception):
    """A cost cap applies, and the call's price is unknown."""


class ToolBudget(ABC):
    """For a tool whose call to a model has a price that is known beforehand."""

    @abstractmethod
    def pay(self, model: str, purpose: str, usd: float | None) -> AbstractAsyncContextManager[None]:
        """Make the call inside the block. Raises UnpricedError, or ToolError if a cap has no room."""


# JOINED: When a run may work, for the parts that sit below the scheduler.


class StepControl(Protocol):
    @property
    def parking(self) -> bool:
        """The daemon is leaving. What is cancelled now is left for the next one, and has not ended."""
        ...

    def step(self) -> AbstractAsyncContextManager[None]:
        """Wait until the run may work. A daemon that is leaving gives the block time to finish."""
        ...


# JOINED: Asking a person, for the parts that sit below the inbox.


@dataclass(frozen=True)
class Preview:
    """What a person is shown before approving a call."""

    text: str
    format: PreviewFormat


class Person(Protocol):
    """The person behind one tool call. Asking raises RefusedError if nobody is there."""

    def earlier(self) -> tuple[Preview, Decision] | None:
        """What they were shown and what they decided, if that was before a restart."""
        ...

    async def approve(self, preview: Preview, reason: str, rules: Sequence[str]) -> Decision:
        """Allow or deny. `rules` are what they may have remembered."""
        ...

    async def answer(self, question: str, options: Sequence[str]) -> str:
        """Raises RefusedError if they decline to."""
        ...


# JOINED: Delegation, for the parts that sit below the scheduler.


class TaskManager(Protocol):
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
