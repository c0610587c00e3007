"""The line of a passage that best shows why it was found."""

import re
from collections import Counter

from blitzd.store.code_terms import DEFINITION, Query
from blitzd.store.terms import MIN_PREFIX, folded

_WIDTH = 200
_CHARS_BEFORE = 60
_MAX_SUFFIX = 3
_MAX_CANDIDATES = 200


def best_line(text: str, query: Query) -> tuple[int, str]:
    """The line's number and its text around the match. If only the path matched, the first non-blank line."""
    parts = list(dict.fromkeys(part for parts in query.keywords for part in parts))
    stems = [part[: max(MIN_PREFIX, len(part) - _MAX_SUFFIX)] for part in parts]
    phrase = re.compile(r"[\W_]{0,3}".join(re.escape(part) for parts in query.words for part in parts))
    lines, plain = text.split("\n"), (text.lower() if text.isascii() else folded(text)).split("\n")
    counts = Counter(index for stem in stems for index, line in enumerate(plain) if stem in line)
    if not counts:
        index = next((index for index, line in enumerate(lines) if line.strip()), 0)
        return index + 1, _around(lines[index], 0)

    def score(index: int) -> tuple[int, ...]:
        line = plain[index]
        whole = sum(part in line for part in parts)
        return bool(phrase.search(line)), counts[index], whole, bool(DEFINITION.search(line)), -index

    index = max((index for index, _ in counts.most_common(_MAX_CANDIDATES)), key=score)
    line = plain[index]
    exact = phrase.search(line)
    start = exact.start() if exact else min(line.find(stem) for stem in stems if stem in line)
    return index + 1, _around(lines[index], start)


def _around(line: str, position: int) -> str:
    start = max(0, min(position - _CHARS_BEFORE, len(line) - _WIDTH))
    shown = " ".join(line[start : start + _WIDTH].split())
    before = "…" if line[:start].strip() else ""
    after = "…" if line[start + _WIDTH :].strip() else ""
    return before + shown + after
