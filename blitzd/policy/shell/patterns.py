"""Matching commands against a rule's `shell(...)`: exactly for allow rules, generously for the others."""

import posixpath
import re
import shlex
from dataclasses import dataclass, field
from enum import IntEnum

from blitzd.policy.shell import git
from blitzd.policy.shell.model import Part, Word
from blitzd.policy.shell.options import Words

# These programs' long options begin with one dash.
_UNCLUSTERED = {"find", "go", "java", "gcc", "clang", "terraform", "openssl", "xcodebuild"}
_FORCE = {"-f", "--force"}
_SYNONYMS = {
    "rm": [_FORCE, {"-r", "-R", "--recursive"}],
    "chmod": [{"-R", "--recursive"}],
    "chown": [{"-R", "--recursive"}],
    "curl": [{"-X", "--request"}, {"-d", "--data"}],
    "git push": [_FORCE, {"-d", "--delete"}],
    "git clean": [_FORCE],
    "git checkout": [_FORCE],
    "git commit": [{"-n", "--no-verify"}],
}

ANY = "*"
# Stands for an escaped star, since no argument can hold it.
_STAR = "\0"

# A person who approves one of these commands once is unlikely to mind it with other arguments.
_ROUTINE = re.compile(
    r"((uv|poetry) run )?(python3? -m )?(pytest|unittest|mypy|pyright|ruff (check|format)|black|flake8)"
    r"|(npx )?(jest|vitest|tsc|eslint|prettier)"
    r"|(npm|pnpm|yarn|bun) (test|run \w[\w:.-]*)"
    r"|cargo (build|check|test|clippy|fmt)"
    r"|go (build|test|vet|fmt)"
    r"|dotnet (build|test)|swift (build|test)|(bundle exec )?(rspec|rubocop)|ctest"
    r"|git (add|commit|mv|switch|merge|cherry-pick|revert)"
)
_MAX_ROUTINE = 6


class Match(IntEnum):
    NO = 0
    MAYBE = 1
    YES = 2

    @classmethod
    def of(cls, is_match: bool) -> "Match":
        return cls.YES if is_match else cls.NO


@dataclass
class _Arguments:
    flags: list[str] = field(default_factory=list)
    operands: list[str] = field(default_factory=list)
    """Includes the values of options."""


def catches(pattern: str, part: Part) -> Match:
    """Generous matching, for deny and ask rules: a command is caught however it is spelled."""
    program, *wanted = without_assignments(split(pattern)) or [ANY]
    name = program.rpartition("/")[2].lower()
    # The base name of `scripts/*` would be every program.
    if not (_same(program.lower(), part.program.lower()) if name == ANY else fits(name, part.name)):
        return Match.NO
    if part.name == "git":
        return _git(wanted, part.arguments)
    return _arguments(part.name, wanted, part.arguments)


def _git(wanted: list[str], words: Words) -> Match:
    asked, given = git.GLOBALS.parse([Word(text, True) for text in wanted]), git.GLOBALS.parse(words)
    if asked is None or not asked.operands or asked.operands[0].text == ANY:
        return _arguments("git", wanted, words)
    if given is None:
        return Match.MAYBE
    if not given.operands:
        return Match.NO
    subcommand = given.operands[0]
    if subcommand.literal and fits(asked.operands[0].text, subcommand.text):
        return _arguments(f"git {subcommand.text}", wanted, words)
    # Anything else may be an alias.
    return Match.NO if subcommand.text in git.SUBCOMMANDS else Match.MAYBE


def _arguments(command: str, wanted: list[str], words: Words) -> Match:
    asked = _classify(command, [text for text in wanted if text != ANY])
    given = _classify(command, [word.text for word in words])
    result = Match.YES
    if not all(_has_flag(command, flag, given.flags) for flag in asked.flags):
        result = Match.MAYBE if any(word.may_hide_option for word in words) else Match.NO
    remaining = iter(given.operands)
    if all(any(_same(operand, text) for text in remaining) for operand in asked.operands):
        return result
    # The order may or may not matter, and a value may be glued to its option, as in `-XPOST`.
    present = all(any(_may_hold(word, operand) for word in words) for operand in asked.operands)
    return min(result, Match.MAYBE if present else Match.NO)


def _classify(command: str, texts: list[str]) -> _Arguments:
    found = _Arguments()
    for text in texts:
        if text in ("-", "--") or not text.startswith("-"):
            found.operands.append(text)
        elif text.startswith("--") or command in _UNCLUSTERED:
            flag, equals, value = text.partition("=")
            found.flags.append(flag)
            found.operands += [value] if equals else []
        else:
            found.flags += ["-" + letter for letter in text[1:]]
    return found


def _has_flag(command: str, wanted: str, flags: list[str]) -> bool:
    spellings = next((group for group in _SYNONYMS.get(command, []) if wanted in group), {wanted})
    return any(
        fits(spelling, flag) or (flag.startswith("--") and spelling.startswith(flag))
        for spelling in spellings
        for flag in flags
    )


def _same(wanted: str, text: str) -> bool:
    return fits(wanted, text) or fits(_normal(wanted), _normal(text))


def _normal(path: str) -> str:
    return posixpath.normpath(path).replace("//", "/")


def _may_hold(word: Word, wanted: str) -> bool:
    if not word.literal:
        return True
    values = (word.text[2:], word.text.partition("=")[2]) if word.text.startswith("-") else (word.text,)
    return any(_same(wanted, value) for value in values if value)


def split(pattern: str) -> list[str]:
    return shlex.split(re.sub(r"\\.", lambda m: _STAR if m[0] == r"\*" else m[0], pattern, flags=re.DOTALL))


def quote(text: str) -> str:
    """The word of a pattern that matches exactly this text."""
    return r"\*".join(shlex.quote(piece) if piece else "" for piece in text.split("*")) or "''"


def fits(wanted: str, text: str) -> bool:
    first, *rest = (piece.replace(_STAR, "*") for piece in wanted.split("*"))
    if not rest:
        return text == first
    at = len(first)
    for piece in rest[:-1]:
        at = text.find(piece, at)
        if at < 0:
            return False
        at += len(piece)
    return text.startswith(first) and text[at:].endswith(rest[-1])


def without_assignments(words: list[str]) -> list[str]:
    count = next((at for at, word in enumerate(words) if not re.match(r"\w+\+?=", word)), len(words))
    return words[count:]


def allows(pattern: str, part: Part) -> bool:
    """Strict matching, for allow rules: word for word."""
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
    count = _routine_length([part.name, *texts[1:_MAX_ROUTINE]])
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
