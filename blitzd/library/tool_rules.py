"""The rules that `allowed-tools` and `disallowed-tools` stand for, in a command or a skill."""

import re
from collections.abc import Iterator

from blitz.text import one_line
from blitz.words import Verdict
from blitzd.core.rules import KINDS
from blitzd.core.unused import Unused
from blitzd.library.agents.tool_lists import split_list
from blitzd.library.front_matter import Entry, UnreadableError
from blitzd.settings.claude_code import translate_rule

_PATTERNS = re.compile(r"(Bash)\((.*)\)", re.DOTALL | re.IGNORECASE)
_NEXT_PATTERN = re.compile(r"(?<=\*),\s*")


def _entries(entry: Entry | None) -> Iterator[str]:
    """`Bash(a:*, b:*)` is two rules. Raises ValueError."""
    for written in split_list(entry.value if entry else None):
        form = _PATTERNS.fullmatch(written)
        yield from (f"Bash({each})" for each in _NEXT_PATTERN.split(form[2])) if form else [written]


def allow_rules(entry: Entry | None, source: str) -> tuple[list[str], list[Unused]]:
    """Only the rules that can spare a question. Reading and delegating never ask."""
    rules, unused = [], []
    try:
        for written in _entries(entry):
            try:
                rule = translate_rule(written, Verdict.ALLOW, source)
            except ValueError as error:
                unused.append(
                    Unused("permission", f"the allow rule {one_line(written, 80)}", source, str(error))
                )
                continue
            if rule.name in {*KINDS, "web_search", "notebook_edit"} - {
                "read",
                "agent",
                "skill",
            } or rule.name.startswith("mcp__"):
                rules.append(str(rule))
    except ValueError as error:
        unused.append(Unused("permission", "allowed-tools", source, str(error)))
    return list(dict.fromkeys(rules)), unused


def deny_rules(entry: Entry | None, source: str) -> list[str]:
    """A denial that can't be read stops the command, so that it never runs without one."""
    try:
        return [str(translate_rule(written, Verdict.DENY, source)) for written in _entries(entry)]
    except ValueError as error:
        raise UnreadableError(
            source, entry.line if entry else None, f"bad disallowed-tools: {error}"
        ) from None
