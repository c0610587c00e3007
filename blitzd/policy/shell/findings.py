"""What has been learnt of a line so far."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from blitzd.policy.shell.model import Line, Part, Redirect, Word

_MAX_DEPTH = 24
_MAX_STEPS = 20_000
_CHARACTERS_A_STEP = 32


@dataclass
class Findings:
    parts: list[Part] = field(default_factory=list)
    redirects: list[Redirect] = field(default_factory=list)
    folders: list[Word] = field(default_factory=list)
    unclear: str | None = None
    hides_commands: bool = False
    _depth: int = 0
    _steps: int = 0

    def doubt(self, reason: str, *, hides_commands: bool = True) -> None:
        self.unclear = self.unclear or reason
        self.hides_commands |= hides_commands

    def afford(self, steps: int = 1) -> bool:
        """Counts work, and says whether to go on with it."""
        self._steps += steps
        if self._steps > _MAX_STEPS:
            self.doubt("it is too long to follow")
        return self._steps <= _MAX_STEPS

    def afford_reading(self, text: str) -> bool:
        return self.afford(len(text) // _CHARACTERS_A_STEP)

    @contextmanager
    def deeper(self) -> Iterator[bool]:
        """Counts a level of nesting, and says whether to enter it."""
        self._depth += 1
        if self._depth > _MAX_DEPTH:
            self.doubt("it is nested too deeply to follow")
        yield self._depth <= _MAX_DEPTH
        self._depth -= 1

    def line(self) -> Line:
        return Line(
            tuple(self.parts), tuple(self.redirects), tuple(self.folders), self.unclear, self.hides_commands
        )
