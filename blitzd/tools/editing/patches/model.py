"""A patch, whichever format it came in."""

from dataclasses import dataclass, field


@dataclass
class Hunk:
    lines: list[str] = field(default_factory=list)
    """Each starts with ` `, `-` or `+`. A final CR stands for CRLF."""
    stated_row: int | None = None
    """The row, from 0, where the patch says that the hunk starts. Models often get this wrong."""
    anchors: list[str] = field(default_factory=list)
    """The text of its `@@` lines, which must occur in the file before the hunk, in this order."""
    at_end: bool = False
    final_newline: bool | None = None
    """Whether the file is to end with a line end, if the hunk says."""
    loose_blanks: int = 0
    """How many trailing lines had no prefix, and so may be mere spacing in the patch."""

    def add(self, line: str) -> None:
        """Models and editors drop the space that marks an empty line as context."""
        blank = line in ("", "\r")
        self.lines.append(" " + line if blank else line)
        self.loose_blanks = self.loose_blanks + 1 if blank else 0

    def drop_spacing(self) -> None:
        del self.lines[len(self.lines) - self.loose_blanks :]
        self.loose_blanks = 0

    @property
    def old(self) -> list[str]:
        return [line[1:].removesuffix("\r") for line in self.lines if line[0] != "+"]


@dataclass
class FilePatch:
    source: str | None
    """None for a new file."""
    target: str | None
    """None for a deleted file."""
    hunks: list[Hunk] = field(default_factory=list)
    executable: bool | None = None
