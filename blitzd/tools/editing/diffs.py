"""Line diffs, and their unified form. This is patience diff: `difflib` takes quadratic time or worse."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from blitz.text import sendable
from blitzd.fs.files import is_binary
from blitzd.tools.base import clip
from blitzd.tools.editing.draft import split_lines

_MAX_DEPTH = 4
_CONTEXT = 3
_LINE_WIDTH = 10_000

Gap = tuple[range, range]
"""Lines of the old text, and the lines of the new that take their place. Either may be empty."""


def gaps(old: Sequence[str], new: Sequence[str]) -> list[Gap]:
    """The ranges of lines that differ, in order. Every other line is the same in both texts."""
    joined: list[Gap] = []
    for a, b in _gaps(old, new, range(len(old)), range(len(new)), _MAX_DEPTH):
        if joined and joined[-1][0].stop == a.start:
            joined[-1] = range(joined[-1][0].start, a.stop), range(joined[-1][1].start, b.stop)
        else:
            joined.append((a, b))
    return joined


def _gaps(old: Sequence[str], new: Sequence[str], a: range, b: range, depth: int) -> Iterator[Gap]:
    start = _common_prefix_length(old, new, a, b)
    a, b = a[start:], b[start:]
    end = _common_prefix_length(old, new, a[::-1], b[::-1])
    a, b = range(a.start, a.stop - end), range(b.start, b.stop - end)
    anchors = _anchors(old, new, a, b) if depth and a and b else []
    if anchors:
        from_i, from_j = a.start, b.start
        for i, j in [*anchors, (a.stop, b.stop)]:
            if i > from_i or j > from_j:
                yield from _gaps(old, new, range(from_i, i), range(from_j, j), depth - 1)
            from_i, from_j = i + 1, j + 1
    elif len(a) == len(b):
        yield from ((range(i, i + 1), range(j, j + 1)) for i, j in zip(a, b, strict=True) if old[i] != new[j])
    else:
        yield a, b


def _common_prefix_length(old: Sequence[str], new: Sequence[str], a: range, b: range) -> int:
    differing = (n for n, (i, j) in enumerate(zip(a, b, strict=False)) if old[i] != new[j])
    return next(differing, min(len(a), len(b)))


def _anchors(old: Sequence[str], new: Sequence[str], a: range, b: range) -> list[tuple[int, int]]:
    """The longest series of lines that occur once on each side, in the same order."""
    in_old, in_new = Counter(old[i] for i in a), Counter(new[j] for j in b)
    where = {new[j]: j for j in b if in_new[new[j]] == 1 and in_old[new[j]] == 1}
    pairs = [(i, where[old[i]]) for i in a if old[i] in where]
    tops: list[int] = []
    piles = []
    for _, j in pairs:
        pile = bisect_left(tops, j)
        tops[pile : pile + 1] = [j]
        piles.append(pile)
    series: list[tuple[int, int]] = []
    for pair, pile in zip(reversed(pairs), reversed(piles), strict=True):
        if pile == len(tops) - len(series) - 1:
            series.append(pair)
    return series[::-1]


@dataclass(frozen=True)
class Diff:
    text: str
    added: int = 0
    removed: int = 0


def unified(name: str, before: bytes | None, after: bytes | None, limit: int) -> Diff:
    """None stands for no file. The text stops near `limit` characters; the counts cover the whole diff."""
    old_name = "/dev/null" if before is None else f"a/{name}"
    new_name = "/dev/null" if after is None else f"b/{name}"
    header = f"--- {old_name}\n+++ {new_name}\n"
    if after is None and is_binary(before or b""):
        return Diff(f"{header}Binary file deleted.\n")
    old, new = (split_lines((content or b"").decode(errors="surrogateescape")) for content in (before, after))
    changes = gaps(old, new)
    text = [header]
    for line in (line for group in _groups(changes) for line in _hunk(old, new, group)):
        limit -= len(line)
        if limit < 0:
            text.append("[The rest of this file's diff is too long to show.]\n")
            break
        text.append(line)
    return Diff(sendable("".join(text)), sum(len(b) for _, b in changes), sum(len(a) for a, _ in changes))


def _groups(changes: Sequence[Gap]) -> Iterator[Sequence[Gap]]:
    start = 0
    for index in range(1, len(changes) + 1):
        if index == len(changes) or changes[index][0].start - changes[index - 1][0].stop > 2 * _CONTEXT:
            yield changes[start:index]
            start = index


def _hunk(old: Sequence[str], new: Sequence[str], group: Sequence[Gap]) -> Iterator[str]:
    (first_a, first_b), (last_a, last_b) = group[0], group[-1]
    lead, trail = min(_CONTEXT, first_a.start), min(_CONTEXT, len(old) - last_a.stop)
    old_span = _span(first_a.start - lead, last_a.stop + trail)
    yield f"@@ -{old_span} +{_span(first_b.start - lead, last_b.stop + trail)} @@\n"
    at = first_a.start - lead
    for a, b in group:
        yield from (_line(" ", old[i]) for i in range(at, a.start))
        yield from (_line("-", old[i]) for i in a)
        yield from (_line("+", new[j]) for j in b)
        at = a.stop
    yield from (_line(" ", line) for line in old[at : at + trail])


def _span(start: int, stop: int) -> str:
    # An empty span is named by the line before it.
    return f"{start + 1 if stop > start else start},{stop - start}"


def _line(sign: str, line: str) -> str:
    shown = sign + clip(line.removesuffix("\n"), _LINE_WIDTH) + "\n"
    return shown if line.endswith("\n") else shown + "\\ No newline at end of file\n"
