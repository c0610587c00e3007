"""Unified diffs in colour."""

from blitzctl.render.text import Style, paint

_STYLES: dict[str, Style] = {"@": "cyan", "+": "green", "-": "red", " ": "plain", "\\": "dim"}


def painted_diff(text: str) -> str:
    """The diff in colour, line for line, with no final newline."""
    lines = text.rstrip("\n").split("\n")
    return "\n".join(
        paint(line, "bold" if _is_heading(lines, at) else _STYLES.get(line[:1], "dim"))
        for at, line in enumerate(lines)
    )


def _is_heading(lines: list[str], at: int) -> bool:
    """A removed line may begin with two dashes too, so a file's name is known by what follows it."""
    starts = [line[:4] for line in lines[at : at + 3]]
    names_a_file = starts == ["--- ", "+++ ", "@@ -"] or starts[:2] == ["+++ ", "@@ -"]
    return names_a_file or lines[at].startswith("diff ")
