"""Finding the text that a model quoted, and replacing it and no byte more."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate, islice

from blitz.text import sendable
from blitzd.core.errors import ToolError
from blitzd.tools.base import clip, line_numbers, numbered
from blitzd.tools.editing.diffs import gaps
from blitzd.tools.editing.draft import BOM, Document, end_of, restore_bytes, split_lines, storable

_COMPARED_CHARACTERS = 2000
_PROBES_PER_KIND = 5
_HITS_PER_PROBE = 20
_MARGIN = 200
_LINES_SHOWN = 30
_MIN_SIMILARITY = 0.25

_TAB_WIDTHS = (4, 2, 8, 3)
_SCALES = (1, 2, 0.5)

_LOOK_ALIKES = str.maketrans(
    "\u2018\u2019\u201a\u201b\u201c\u201d\u201e\u201f\u00a0\u2007\u202f", "''''" + '""""' + "   "
)
_WORD = re.compile(r"\w+|\W")

_COUNTED_MATCHES = 100
_MAX_REPLACEMENTS = 100_000


def show_nearest(document: Document, quoted: str) -> str:
    """The numbered lines most like `quoted`, after a miss. Costs a few plain searches in any size of file."""
    quoted, view = quoted[:_COMPARED_CHARACTERS], document.view
    starts = {
        max(0, at - quoted.index(probe))
        for probe in _probes(quoted)
        for at in islice(occurrences(view, probe), _HITS_PER_PROBE)
    }
    wanted = _trigrams(quoted)
    shared = {start: len(wanted & _trigrams(view[start : start + len(quoted)])) for start in sorted(starts)}
    best = max(shared, key=shared.__getitem__, default=None)
    if best is None or shared[best] < len(wanted) * _MIN_SIMILARITY:
        return "Nothing in the file is like it; read the file again."
    earliest, end = max(0, best - _MARGIN), best + len(quoted)
    start = view.rfind("\n", earliest, best) + 1 or earliest
    stop = view.find("\n", end, end + _MARGIN)
    lines = view[start : stop if stop >= 0 else end + _MARGIN].removesuffix("\n").split("\n")[:_LINES_SHOWN]
    shown = (numbered(n, clip(line, 1000)) for n, line in enumerate(lines, view.count("\n", 0, start) + 1))
    return "The nearest text is:\n" + "\n".join(shown)


def _probes(quoted: str) -> list[str]:
    """Substrings that the model may have got right: long lines, long words, and halves of those words."""
    lines = _longest([line.strip() for line in quoted.split("\n")])
    words = _longest(re.findall(r"\w+", quoted))
    halves = _longest([half for word in words for half in (word[: len(word) // 2], word[len(word) // 2 :])])
    return list(dict.fromkeys(lines + words + halves))


def _longest(parts: list[str]) -> list[str]:
    distinct = dict.fromkeys(part for part in parts if len(part) > 1)
    return sorted(distinct, key=len, reverse=True)[:_PROBES_PER_KIND]


def _trigrams(text: str) -> set[str]:
    bare = "".join(text.split())
    return {bare[i : i + 3] for i in range(max(1, len(bare) - 2))}


def indent_of(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]


@dataclass(frozen=True)
class Reindent:
    """The file's indentation is `scale` times the model's, plus `shift` columns."""

    known: Mapping[str, str]
    tab_width: int
    scale: float
    shift: float
    tabs: bool

    def __call__(self, line: str) -> str:
        if not line.strip("\r\n"):
            return line
        indent = indent_of(line)
        return self.known.get(indent, self._convert(indent)) + line[len(indent) :]

    def _convert(self, indent: str) -> str:
        width = max(0, int(len(indent.expandtabs(self.tab_width)) * self.scale + self.shift))
        tabs, spaces = divmod(width, self.tab_width) if self.tabs else (0, width)
        return "\t" * tabs + " " * spaces


def learn_indentation(pairs: Iterable[tuple[str, str]], file_uses_tabs: bool) -> Reindent | None:
    """Infer a Reindent from (model's line, file's line) pairs. None if the two nest differently."""
    indents = sorted({(indent_of(quote), indent_of(real)) for quote, real in pairs if real.strip()})
    sample = "".join(real for _, real in indents)
    tabs = "\t" in sample if sample else file_uses_tabs
    fits = []
    for scale in _SCALES:
        for width in _TAB_WIDTHS:
            shifts = {
                len(real.expandtabs(width)) - scale * len(quote.expandtabs(width)) for quote, real in indents
            }
            if len(shifts) <= 1:
                fits.append(Reindent(dict(indents), width, scale, min(shifts, default=0), tabs))
    return min(fits, key=lambda fit: (fit.scale != 1, fit.shift != 0), default=None)


@dataclass(frozen=True)
class Match:
    """A span of a document's view, with as many line ends in it as the quoted text."""

    start: int
    end: int
    reindent: Reindent | None = None
    starts_line: bool = False
    """The span holds the indentation of its first line."""


def occurrences(text: str, needle: str) -> Iterator[int]:
    """Each offset of `needle`, including overlaps, since those make a match ambiguous."""
    at = text.find(needle)
    while at >= 0:
        yield at
        at = text.find(needle, at + 1)


def find_matches(document: Document, quoted: str) -> Iterator[Match]:
    """Exact matches; or if there are none, matches that differ only in the whitespace around lines."""
    if quoted in document.view:
        return (Match(at, at + len(quoted)) for at in occurrences(document.view, quoted))
    return _loose_matches(document, quoted.split("\n"))


def _loose_matches(document: Document, quoted: list[str]) -> Iterator[Match]:
    longest = max((line.strip(" \t") for line in quoted), key=len)
    if not longest or longest not in document.view:
        return
    bare = "\n".join(line.strip(" \t") for line in document.lines)
    starts = [0, *accumulate(len(line) + 1 for line in document.lines)]
    row = last = row_start = 0
    for at in occurrences(bare, "\n".join(line.strip(" \t") for line in quoted)):
        row += bare.count("\n", last, at)
        row_start, last = bare.rfind("\n", last, at) + 1 or row_start, at
        if match := _loose_match(document, quoted, starts, row, at - row_start):
            yield match


def _loose_match(
    document: Document, quoted: list[str], starts: list[int], row: int, column: int
) -> Match | None:
    """`column` counts from the end of the line's indentation."""
    real = document.lines[row : row + len(quoted)]
    first, last = quoted[0], quoted[-1]
    indented = bool(first.strip() and indent_of(first))
    end = _end_column(last, real[-1], column if len(quoted) == 1 else 0)
    if end is None or (indented and column):
        return None
    pairs = [(quote, line) for quote, line in zip(quoted[1:], real[1:], strict=True) if quote]
    starts_line = bool(first.strip()) and not column
    reindent = learn_indentation([(first, real[0]), *pairs], document.uses_tabs) if starts_line else None
    if not reindent and not indented:
        # Models often start to quote after the first line's indentation.
        starts_line, reindent = False, learn_indentation(pairs, document.uses_tabs)
    if not reindent:
        return None
    start = 0 if starts_line else min(len(indent_of(real[0])) + column, len(real[0]))
    return Match(starts[row] + start, starts[row + len(quoted) - 1] + end, reindent, starts_line)


def _end_column(quoted: str, real: str, column: int) -> int | None:
    words = quoted.strip(" \t")
    if not words:
        return len(indent_of(real)) if quoted else 0
    end = len(indent_of(real)) + column + len(words)
    if quoted.endswith((" ", "\t")):
        return None if real[end:].strip() else len(real)
    return end


@dataclass(frozen=True)
class Replaced:
    content: bytes
    count: int
    first_line: int
    loosely: bool


def replace(content: bytes, old: str, new: str, *, everywhere: bool = False) -> Replaced:
    document = Document(content)
    old = sendable(old.removeprefix(BOM) if document.bom else old).replace("\r\n", "\n")
    new = storable(new).replace("\r\n", "\n")
    if old not in document.view and (retyped := _as_in_file(document, old, new)):
        old, new = retyped
    matches = _choose(document, old, everywhere)
    offsets = document.text_offsets(offset for match in matches for offset in (match.start, match.end))
    rewrite = _Rewrite(old, new)
    pieces, done = [], 0
    for match, start, end in zip(matches, offsets, offsets, strict=True):
        pieces += [
            document.text[done:start],
            rewrite(match, document.text[start:end], document.end_near(end)),
        ]
        done = end
    first_line = next(document.line_numbers([matches[0].start]))
    edited = document.encode("".join([*pieces, document.text[done:]]))
    return Replaced(edited, len(matches), first_line, loosely=matches[0].reindent is not None)


def _as_in_file(document: Document, old: str, new: str) -> tuple[str, str] | None:
    """Both texts with the file's own quotes and spaces, if those alone keep `old` from its one place."""
    view, plain = document.view.translate(_LOOK_ALIKES), old.translate(_LOOK_ALIKES)
    places = list(islice(occurrences(view, plain), _COUNTED_MATCHES))
    if len(places) != 1:
        if places and not any(find_matches(document, old)):
            where = line_numbers(list(document.line_numbers(places)))
            raise ToolError(
                f"But for its quotes or spaces, the text is at {where}. Copy the one you mean exactly."
            )
        return None
    real = document.view[places[0] : places[0] + len(old)]
    # Curly quotes where the file has straight ones would break code in the new text too.
    straightened = {
        ord(wrong): right
        for wrong, right in zip(old, real, strict=True)
        if right.isascii() and wrong != right
    }
    old_words, new_words, real_words = (_WORD.findall(text) for text in (old, new, real))
    words, done = [], 0
    for removed, added in gaps(old_words, new_words):
        words += real_words[done : removed.start]
        words += [word.translate(straightened) for word in new_words[added.start : added.stop]]
        done = removed.stop
    return real, "".join(words + real_words[done:])


def _choose(document: Document, old: str, everywhere: bool) -> list[Match]:
    if not old:
        raise ToolError("The text to find is empty. To insert, quote a line next to the spot and repeat it.")
    found = find_matches(document, old)
    matches = list(
        islice(_without_overlaps(found), _MAX_REPLACEMENTS + 1)
        if everywhere
        else islice(found, _COUNTED_MATCHES)
    )
    if not matches:
        raise ToolError(f"The text is not in the file. {show_nearest(document, old)}")
    if len(matches) > _MAX_REPLACEMENTS:
        raise ToolError(f"The text matches more than {_MAX_REPLACEMENTS:,} times. Use a command such as sed.")
    if len(matches) > 1 and not everywhere:
        times = f"{len(matches)} or more" if len(matches) == _COUNTED_MATCHES else len(matches)
        where = line_numbers(list(document.line_numbers(match.start for match in matches)))
        raise ToolError(
            f"The text matches {times} times, at {where}. Quote more of what surrounds the one you mean; "
            "to change them all, use replace_in_file with replace_all."
        )
    return matches


def _without_overlaps(matches: Iterable[Match]) -> Iterator[Match]:
    end = 0
    for match in matches:
        if match.start >= end:
            yield match
            end = match.end


class _Rewrite:
    """Writes new text with the file's indentation and line endings. Lines only repeated keep their bytes."""

    def __init__(self, old: str, new: str) -> None:
        self._new = split_lines(new)
        self._gaps = gaps(split_lines(old), self._new)

    def __call__(self, match: Match, original: str, last_end: str) -> str:
        lines = split_lines(original)
        pieces, done = [], 0
        for old, new in self._gaps:
            replaced = lines[old.start : old.stop]
            templates = replaced or lines[max(0, old.start - 1) : max(1, old.start)] or [""]
            ends = [end_of(line) or last_end for line in templates]
            written = (
                self._line(match, j).replace("\n", ends[min(n, len(ends) - 1)]) for n, j in enumerate(new)
            )
            pieces += [*lines[done : old.start], restore_bytes("".join(written), "".join(replaced))]
            done = old.stop
        return "".join(pieces + lines[done:])

    def _line(self, match: Match, index: int) -> str:
        line = self._new[index]
        return match.reindent(line) if match.reindent and (index or match.starts_line) else line
