"""The protocols by which the loop and the tools reach the scheduler, the budget, a person and tasks."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Literal, Protocol

from blitz.v1.types_pb2 import Decision, Run
from blitzd.core.events import Body
from blitzd.core.model import ModelInfo

PreviewFormat = Literal["command", "diff", "markdown"]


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

    async def back_off(self, seconds: float, *, counts: bool) -> None:
        """Wait after a failed call, with no slot held. `counts`: whether the wait counts as working time."""
        ...

    def cool_down(self, model: ModelInfo, seconds: float) -> None:
        """Hold back every run on the model's account."""
        ...

    def cooldown(self, model: ModelInfo) -> float:
        """The seconds for which the model's account is still held back."""
        ...


class UnpricedError(Exception):
    """A cost cap applies, and the call's price is unknown."""


class ToolBudget(ABC):
    """For a tool whose call to a model has a price that is known beforehand."""

    @abstractmethod
    def pay(self, model: str, purpose: str, usd: float | None) -> AbstractAsyncContextManager[None]:
        """Make the call inside the block. Raises UnpricedError, or ToolError if a cap has no room."""


class StepControl(Protocol):
    @property
    def parking(self) -> bool:
        """The daemon is exiting. What is cancelled now has not ended, and is left for the next daemon."""
        ...

    def step(self) -> AbstractAsyncContextManager[None]:
        """Wait until the run may work. A daemon that is exiting gives the block time to finish."""
        ...


@dataclass(frozen=True)
class Preview:
    """What a person is shown before approving a call."""

    text: str
    format: PreviewFormat


class Person(Protocol):
    """The person behind one tool call. Asking raises RefusedError if nobody is there."""

    def earlier(self) -> tuple[Preview, Decision] | None:
        """What the person was shown and decided, if they answered before a restart."""
        ...

    async def approve(self, preview: Preview, reason: str, rules: Sequence[str]) -> Decision:
        """Ask the person to allow or deny. `rules` are the rules that they can choose to remember."""
        ...

    async def answer(self, question: str, options: Sequence[str]) -> str:
        """Raises RefusedError if the person declines to answer."""
        ...


class TaskManager(Protocol):
    """The agents that a run can delegate to, and its session's tasks. Methods raise ToolError."""

    def agents(self) -> Sequence[tuple[str, str]]:
        """Each agent's name and description."""
        ...

    async def start(
        self, agent: str, prompt: str, *, origin: str, background: bool | None, isolated: bool | None = None
    ) -> Run:
        """Options that are None come from the agent's file. Repeats with one `origin` start one task."""
        ...

    async def tasks(self) -> Sequence[Run]: ...

    async def wait(self, task: str, seconds: float | None) -> Run:
        """The task once it has ended, or as it is after `seconds`."""
        ...

    async def stop(self, task: str) -> Run: ...

    def take_report(self, task: str) -> Sequence[Body]:
        """The events to log with a result that reports a task's end, so that it isn't reported twice."""
        ...


class Preparation(Protocol):
    """Something that must be done before the model's next turn."""

    @property
    def is_due(self) -> bool: ...

    async def prepare(self) -> None: ...
