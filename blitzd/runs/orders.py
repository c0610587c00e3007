"""What a caller asks of a run, apart from its prompt."""

from dataclasses import dataclass, field

from blitz.v1.events_pb2 import Mandate
from blitz.v1.types_pb2 import Choices, Limits
from blitz.words import Mode
from blitzd.system.workspace import Shell

MAX_DEPTH = 3
"""How deep tasks may nest."""


@dataclass(frozen=True)
class Order:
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
