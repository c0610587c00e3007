"""What was found in someone's files and is not used, so that nothing is dropped silently."""

from dataclasses import dataclass
from typing import Literal

from blitz.text import sendable

Kind = Literal[
    "instructions", "command", "skill", "agent", "hook", "permission", "server", "setting", "plugin"
]


@dataclass(frozen=True)
class Unused:
    kind: Kind
    name: str
    source: str
    reason: str
    """A clause with no full stop, such as "Blitz has no such event"."""
    warns: bool = False
    """Each run warns of it. `blitz context` lists it in any case."""

    @property
    def warning(self) -> str:
        return sendable(f"{self.source}: skipped {self.name}: {self.reason.rstrip('.')}.")
