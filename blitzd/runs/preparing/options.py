"""What a caller asks of a run, apart from its prompt."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from blitz.errors import UsageError
from blitz.v1.events_pb2 import Mandate
from blitz.v1.run_service_pb2 import NewWorktree
from blitz.v1.types_pb2 import Check, Checkout, Choices, Limits
from blitz.words import Mode
from blitzd.library.agents.agent import Agent
from blitzd.system.workspace import Shell

MAX_DEPTH = 3
"""How deep tasks may nest."""

SMALL_WINDOW = 16_384
"""A model with no more tokens than this gets only the core tools."""

_MOST_ATTEMPTS = 10


@dataclass(frozen=True)
class Recovered:
    """What a run keeps across a restart, whatever has been edited or pinned since."""

    agent: Agent
    model: str


@dataclass(frozen=True)
class RunOptions:
    shell: Shell
    choices: Choices = field(default_factory=Choices)
    limits: Limits = field(default_factory=Limits)
    background: bool = False
    no_input: bool = False
    interactive: bool = False
    after: str | None = None
    """The run that must be done first."""
    default_mode: Mode = Mode.DEFAULT
    """The mode if none is set anywhere."""
    default_model: str | None = None
    mandate: Mandate = field(default_factory=Mandate)
    """In a task's session, what its parent handed it. Elsewhere its depth is 0."""
    capped: bool = False
    """A run above it has a cost cap."""
    worktree: NewWorktree | None = None
    checkout: Checkout | None = None
    """The worktree that its session or its parent already has."""
    check: Check | None = None
    takes_default_check: bool = False
    """With no `check`, it gets the one in settings."""
    best_of: int = 0
    models: Sequence[str] = ()
    """What the attempts of a best-of run take in turn."""
    compact: bool = False
    worker: str | None = None
    """The worker that a new run belongs to."""
    recovered: Recovered | None = None

    def __post_init__(self) -> None:
        if self.check and not self.check.command.strip():
            raise UsageError("the check is empty. Give a command, such as --check 'pytest -q'.")
        if self.best_of and not max(2, len(self.models)) <= self.best_of <= _MOST_ATTEMPTS:
            raise UsageError(
                f"--best-of must be from 2 to {_MOST_ATTEMPTS}, and no fewer than the models given."
            )


def merged(earlier: Choices, now: Choices) -> Choices:
    chosen = Choices()
    chosen.MergeFrom(earlier)
    if now.HasField("model"):
        chosen.ClearField("model_for_all")
    chosen.MergeFrom(now)
    for rules in (chosen.allow, chosen.ask, chosen.deny):
        rules[:] = list(dict.fromkeys(rules))
    return chosen
