"""Glob patterns: `*`, `?`, `[abc]`, `{a,b}` and `**`."""

import re
from fnmatch import fnmatchcase, translate
from functools import cached_property

from blitzd.core.errors import ToolError

_BRACES = re.compile(r"\{([^{}]*,[^{}]*)\}")
_MAX_ALTERNATIVES = 256


class GlobPattern:
    """A pattern with no slash matches a name at any depth. A leading `!` negates it."""

    def __init__(self, pattern: str) -> None:
        self._negated = pattern.startswith("!")
        self._alternatives = [split_pattern(each) for each in _expand(pattern.removeprefix("!"))]

    def matches(self, path: str) -> bool:
        names = path.split("/")
        return self._negated != any(path_matches(segments, names) for segments in self._alternatives)

    @cached_property
    def last_names(self) -> re.Pattern[str]:
        """A quick prefilter: it matches the last name of every path that the whole pattern matches."""
        ends = ["*"] if self._negated else [segments[-1] for segments in self._alternatives]
        return re.compile("|".join(f"{translate(end)}|{re.escape(end)}" for end in ends))

    def may_match_under(self, folder: str) -> bool:
        names = folder.rstrip("/").split("/")
        return self._negated or any(
            each[0] == "**" or _reached(each, names) - {len(each)} for each in self._alternatives
        )


def _expand(pattern: str) -> list[str]:
    patterns = [pattern]
    done: list[str] = []
    while patterns:
        if len(patterns) + len(done) > _MAX_ALTERNATIVES:
            raise ToolError("The glob has too many {…} alternatives. Use a simpler one.")
        each = patterns.pop()
        if braces := _BRACES.search(each):
            patterns += [
                each[: braces.start()] + choice + each[braces.end() :] for choice in braces[1].split(",")
            ]
        else:
            done.append(each)
    return done


def split_pattern(pattern: str) -> list[str]:
    segments = [segment for segment in pattern.split("/") if segment not in ("", ".")]
    if "/" not in pattern:
        segments.insert(0, "**")
    if not segments or pattern.endswith("/"):
        segments.append("**")
    return [*segments, "*"] if segments[-1] == "**" else segments


def path_matches(segments: list[str], names: list[str]) -> bool:
    """Unlike a regular expression for the whole path, this can't be made to backtrack for ever."""
    if not _fits(names[-1], segments[-1]):
        return False
    return segments[:-1] == ["**"] or len(segments) in _reached(segments, names)


def _reached(segments: list[str], names: list[str]) -> set[int]:
    """Each count of `segments` that can have been consumed by matching all of `names`."""
    states = _skip_stars(segments, {0})
    for name in names:
        live = [n for n in states if n < len(segments) and _fits(name, segments[n])]
        states = _skip_stars(segments, {n if segments[n] == "**" else n + 1 for n in live})
    return states


def _skip_stars(segments: list[str], states: set[int]) -> set[int]:
    for n, segment in enumerate(segments):
        if segment == "**" and n in states:
            states.add(n + 1)
    return states


def _fits(name: str, segment: str) -> bool:
    # Web frameworks have folders with names like `[id]`.
    return name == segment or fnmatchcase(name, segment)
