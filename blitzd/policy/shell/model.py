"""A command line as the gate sees it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

_MAX_DEPTH = 24
_MAX_STEPS = 20_000
_CHARACTERS_PER_STEP = 32


@dataclass(frozen=True)
class Word:
    text: str
    """The value after quote removal if literal, else the source text."""
    literal: bool
    """False if it depends on an expansion, or on what xargs or find supplies."""
    start: str = field(default="", compare=False)
    """The known prefix of every word that a non-literal word may expand to."""
    single: bool = field(default=False, compare=False)
    """A non-literal word may become any number of words, unless this is set."""

    @property
    def may_split(self) -> bool:
        return not (self.literal or self.single)

    @property
    def may_hide_option(self) -> bool:
        return not self.literal and self.may_start_with("-")

    def may_start_with(self, prefix: str) -> bool:
        if self.literal:
            return self.text.startswith(prefix)
        return self.start.startswith(prefix) or prefix.startswith(self.start)


@dataclass(frozen=True)
class Part:
    """One simple command that the line may run."""

    words: tuple[Word, ...]
    """Never empty. The first is the program, and is literal."""
    assignments: tuple[str, ...] = ()
    """Each NAME=value that applies to the command, except the plainly harmless ones."""
    passive: bool = False
    """The command only wraps another part that is also listed, as `timeout 5 X` does."""

    @property
    def program(self) -> str:
        return self.words[0].text

    @property
    def name(self) -> str:
        """The program without its folder, in lower case because macOS finds it in any."""
        return self.program.rpartition("/")[2].lower()

    @property
    def arguments(self) -> tuple[Word, ...]:
        return self.words[1:]


@dataclass(frozen=True)
class Redirect:
    target: Word
    writes: bool


@dataclass(frozen=True)
class Line:
    parts: tuple[Part, ...]
    redirects: tuple[Redirect, ...]
    """Only redirects to or from files: no duplications, here-documents or /dev/null."""
    folders: tuple[Word, ...]
    """Each folder that the line may change to, in order."""
    unclear: str | None
    """Why the line may do more than the other fields say. `parts` still lists all that could be found."""
    hides_commands: bool = False
    """The line's text may run a command that is not in `parts`. What a script file runs does not count."""


@dataclass
class Findings:
    """A `Line` under construction, with the limits on the parser's work."""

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
        """Count `steps` of work. False once the limit is passed."""
        self._steps += steps
        if self._steps > _MAX_STEPS:
            self.doubt("it is too long to follow")
        return self._steps <= _MAX_STEPS

    def afford_reading(self, text: str) -> bool:
        return self.afford(len(text) // _CHARACTERS_PER_STEP)

    @contextmanager
    def deeper(self) -> Iterator[bool]:
        """Count a level of nesting. Yields False if it is too deep to enter."""
        self._depth += 1
        if self._depth > _MAX_DEPTH:
            self.doubt("it is nested too deeply to follow")
        yield self._depth <= _MAX_DEPTH
        self._depth -= 1

    def line(self) -> Line:
        return Line(
            tuple(self.parts), tuple(self.redirects), tuple(self.folders), self.unclear, self.hides_commands
        )


UNKNOWN_FOLDER = Word("(another folder)", False)
