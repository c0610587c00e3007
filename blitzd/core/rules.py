"""Permission rules as people write them: `kind(pattern)`, or a kind or a tool's name alone."""

import re
import shlex
from dataclasses import dataclass
from typing import Self

from blitz.words import Verdict

KINDS = ("shell", "read", "write", "web", "mcp", "agent")

_SYNONYMS = {"bash": "shell", "run_shell_command": "shell", "edit": "write"}
_FORM = re.compile(r"([A-Za-z_][\w.-]*)\s*(?:\((.*)\))?", re.DOTALL)
_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\"""")


@dataclass(frozen=True)
class Rule:
    verdict: Verdict
    name: str
    """One of KINDS, or a tool."""
    pattern: str | None
    source: str

    @classmethod
    def parse(cls, text: str, verdict: Verdict, source: str) -> Self:
        """Raises ValueError."""
        if not (form := _FORM.fullmatch(text.strip())):
            raise ValueError("write a rule like shell(pytest *), write(src/**), or a tool's name")
        name = _SYNONYMS.get(form[1].lower(), form[1].lower())
        return cls(verdict, name, None if form[2] is None else _pattern(name, form[2].strip()), source)

    def __str__(self) -> str:
        return self.name if self.pattern is None else f"{self.name}({self.pattern})"


def check_rule(text: str) -> str:
    """The rule in its usual spelling. Raises ValueError."""
    return str(Rule.parse(text, Verdict.ALLOW, ""))


def _pattern(kind: str, pattern: str) -> str:
    if kind not in KINDS:
        raise ValueError(f"only these take a pattern: {', '.join(KINDS)}")
    if not pattern:
        raise ValueError(f"its pattern is empty; for everything, write {kind} alone")
    if kind in ("read", "write") and (pattern.startswith("!") or pattern.count("{") > 4):
        raise ValueError("a path pattern can't start with ! or hold more than four {…}; write more rules")
    if kind != "shell":
        return pattern
    # Other agents write `npm test:*` for "with any arguments".
    pattern = re.sub(r":\*$", " *", pattern)
    shlex.split(pattern)
    if re.search("[|;&]", _QUOTED.sub("", pattern)):
        raise ValueError("a rule covers one command; write one for each part of the line")
    return pattern
