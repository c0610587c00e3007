"""Permission rules as people write them: `kind(pattern)`, or a kind or a tool's name alone."""

import re
import shlex
from dataclasses import dataclass
from typing import Self

from blitz.words import Verdict
from blitzd.core.sites import SitePattern

KINDS = ("shell", "read", "write", "web", "mcp", "agent", "skill")

ALL_EDITS = "write"
"""The rule that allows every edit of the workspace. In a session, it holds for its tasks too."""

_SYNONYMS = {
    "bash": "shell",
    "run_shell_command": "shell",
    "edit": "write",
    "webfetch": "web",
    "websearch": "web_search",
    "task": "agent",
}
LIMITS = {"offline": "shell", "public": "web"}
"""The words that may follow an allow rule to narrow it, each with the kind of rule that takes it."""
_FORM = re.compile(r"([A-Za-z_][\w.-]*)\s*(?:\((.*)\)(?:\s+(offline|public))?)?", re.DOTALL)
# As in an agent's tools: mcp__SERVER, or a full name with a * in it.
_WHOLE_SERVER = re.compile(r"mcp__((?:(?!__)[\w*-])+)(?:__([\w*-]*\*[\w*-]*))?")
_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\"""")


@dataclass(frozen=True)
class Rule:
    verdict: Verdict
    name: str
    """One of KINDS, or a tool."""
    pattern: str | None
    source: str
    offline: bool = False
    """The rule allows a command only in the sandbox, and without the network."""
    public: bool = False
    """The rule allows a host only while it resolves to public addresses."""

    @classmethod
    def parse(cls, text: str, verdict: Verdict, source: str) -> Self:
        """Raises ValueError."""
        if whole := _WHOLE_SERVER.fullmatch(text.strip()):
            text = f"mcp({whole[1]}/{whole[2] or '*'})"
        if not (form := _FORM.fullmatch(text.strip())):
            raise ValueError("write a rule like shell(pytest *), write(src/**), or a tool's name")
        name = _SYNONYMS.get(form[1].lower(), form[1].lower())
        if form[3] and (name != LIMITS[form[3]] or verdict is not Verdict.ALLOW):
            raise ValueError(f"only a {LIMITS[form[3]]} rule that allows can be {form[3]}")
        pattern = None if form[2] is None else _pattern(name, form[2].strip())
        return cls(verdict, name, pattern, source, offline=form[3] == "offline", public=form[3] == "public")

    def __str__(self) -> str:
        limit = "".join(f" {word}" for word in LIMITS if getattr(self, word))
        return self.name if self.pattern is None else f"{self.name}({self.pattern}){limit}"


def check_rule(text: str, verdict: Verdict = Verdict.ALLOW) -> str:
    """The rule in its usual spelling. Raises ValueError."""
    return str(Rule.parse(text, verdict, ""))


def _pattern(kind: str, pattern: str) -> str:
    if kind not in KINDS:
        raise ValueError(f"only these take a pattern: {', '.join(KINDS)}")
    if not pattern:
        raise ValueError(f"its pattern is empty; for everything, write {kind} alone")
    if kind in ("read", "write") and (pattern.startswith("!") or pattern.count("{") > 4):
        raise ValueError("a path pattern can't start with ! or hold more than four {…}; write more rules")
    if "\0" in pattern:
        raise ValueError("it holds a NUL character")
    if kind == "web":
        pattern = pattern.removeprefix("domain:").strip()
        SitePattern.parse(pattern)
    if kind != "shell":
        return pattern
    # Other agents write `npm test:*` for "with any arguments".
    pattern = re.sub(r":\*$", " *", pattern)
    if all(re.match(r"\w+=", word) for word in shlex.split(pattern)):
        raise ValueError("it names no program")
    if re.search("[|;&]", _QUOTED.sub("", pattern)):
        raise ValueError("a rule covers one command; write one for each part of the line")
    return pattern
