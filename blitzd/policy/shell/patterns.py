"""Matches a command against what is inside a rule's `shell(...)`."""

import re

from blitzd.policy.shell.catching import Match, catches
from blitzd.policy.shell.model import Part, Word
from blitzd.policy.shell.wildcards import ANY, fits, quote, split, without_assignments

__all__ = ["Match", "allows", "catches", "narrow_pattern"]

# Whoever approves one of these once is unlikely to mind its other arguments.
_ROUTINE = re.compile(
    r"((uv|poetry) run )?(python3? -m )?(pytest|unittest|mypy|pyright|ruff (check|format)|black|flake8)"
    r"|(npx )?(jest|vitest|tsc|eslint|prettier)"
    r"|(npm|pnpm|yarn|bun) (test|run \w[\w:.-]*)"
    r"|cargo (build|check|test|clippy|fmt)"
    r"|go (build|test|vet|fmt)"
    r"|dotnet (build|test)|swift (build|test)|(bundle exec )?(rspec|rubocop)|ctest"
    r"|git (add|commit|mv|switch|merge|cherry-pick|revert)"
)
_LONGEST_ROUTINE = 6


def allows(pattern: str, part: Part) -> bool:
    """Strict, for allow rules: word for word."""
    words = split(pattern)
    command = without_assignments(words)
    assignments = words[: len(words) - len(command)]
    if len(assignments) != len(part.assignments) or not all(map(_assigns, assignments, part.assignments)):
        return False
    end = len(part.words)
    reached = {0}
    for wanted in command:
        if wanted == ANY:
            reached = set(range(min(reached, default=end + 1), end + 1))
        else:
            reached = {at + 1 for at in reached if at < end and _is(wanted, part.words[at])}
    return end in reached


def narrow_pattern(part: Part) -> str | None:
    """The rule to offer when a person approves this part for the session."""
    texts = [word.text for word in part.words]
    count = _routine_length([part.name, *texts[1:_LONGEST_ROUTINE]])
    words = [*map(quote, texts[:count]), ANY] if count else map(quote, texts)
    assignments = (assignment.partition("=") for assignment in part.assignments)
    pattern = " ".join([*(f"{quote(name)}={quote(value)}" for name, _, value in assignments), *words])
    return pattern if allows(pattern, part) else None


def _routine_length(texts: list[str]) -> int | None:
    for count, text in enumerate(texts, 1):
        if " " in text:
            break
        if _ROUTINE.fullmatch(" ".join(texts[:count])):
            return count
    return None


def _is(wanted: str, word: Word) -> bool:
    # Else `scripts/*` would stand for any file at all.
    climbs = word.text.split("/").count("..") > wanted.split("/").count("..")
    return word.literal and not climbs and fits(wanted, word.text)


def _assigns(wanted: str, assignment: str) -> bool:
    name, _, value = assignment.partition("=")
    expands = re.search(r"[$`]|[<>]\(", value)
    return wanted == f"{name}={ANY}" or _is(wanted, Word(assignment, literal=not expands))
