"""`grep`: finding lines by a regular expression."""

import asyncio
import io
import math
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import groupby, islice
from operator import itemgetter
from pathlib import Path

import regex
from pydantic import Field, NonNegativeInt
from pydantic.json_schema import SkipJsonSchema

from blitz.text import count, sendable
from blitzd.core.effects import Effect, Read
from blitzd.core.errors import ToolError
from blitzd.fs.files import holds_text, is_binary, open_regular
from blitzd.fs.globs import GlobPattern
from blitzd.sandbox.workdir import Workdir
from blitzd.tools.base import Result, Tool, ToolContext, clip, missing, page
from blitzd.tools.glob import IGNORED_NOTE, matching_files

_LINE_WIDTH = 300
_PATTERN_CHARACTERS = 10_000
_SECONDS = 30
_MAX_HITS = 200
_MAX_CONTEXT = 100
# The engine unrolls counted repeats as it compiles, which nothing can interrupt.
_MAX_REPEATS = 100_000
_TOKEN = regex.compile(r"\\[pPxN]\{[^}]*\}|\\.|\{(?:(\d+),?\d*|,\d+)\}|[(){]", regex.DOTALL)
_BLOCK_CHARACTERS = 64 * 1024
_MAX_LINE_CHARACTERS = 16 * 2**20
_BLOCK_SECONDS = 0.02
# With these, a pattern can match a line and yet not a block that holds the line.
_NEEDS_SINGLE_LINES = regex.compile(r"\(\?(?!i\)|i?:|P?<\w)|\\[AZz]|[*+?}]\+")


class Grep(Tool):
    """Search the lines of files with a regular expression. Returns `path:line:text`. Skips binary files and
    what git ignores."""

    name = "grep"
    read_only = True
    core = True

    pattern: str
    path: str | None = Field(default=None, description="A file or folder. Default: the workspace")
    glob: str | None = Field(default=None, description="Only files that match, like `*.py`")
    ignore_case: bool = False
    context: int = Field(default=0, ge=0, description="Lines around each match")
    files_only: bool = False
    # Taken from a model that knows them from elsewhere, but not worth describing to every model.
    before: SkipJsonSchema[NonNegativeInt | None] = None
    after: SkipJsonSchema[NonNegativeInt | None] = None
    limit: SkipJsonSchema[NonNegativeInt] = 0
    literal: SkipJsonSchema[bool] = False

    def summary(self) -> str:
        where = " ".join(filter(None, [self.path, self.glob]))
        return f"{self.pattern} in {where}" if where else self.pattern

    def effects(self, context: ToolContext) -> list[Effect]:
        return [Read(context.workdir.resolve(self.path or "."))]

    async def run(self, context: ToolContext) -> Result:
        workdir = context.workdir
        if "\n" in self.pattern or len(self.pattern) > _PATTERN_CHARACTERS:
            raise ToolError("grep matches one line at a time. Give it a short pattern with no line break.")
        top, files = await asyncio.to_thread(self._choose_files, context)
        pattern = regex.escape(self.pattern) if self.literal else self.pattern
        limit = min(self.limit or _MAX_HITS, _MAX_HITS)
        search = _Search(sendable(f"(?i){pattern}" if self.ignore_case else pattern), limit, self.files_only)
        note = ""
        try:
            await asyncio.to_thread(search.run, top, files)
        except TimeoutError:
            note = f"[Stopped after {_SECONDS}s. Simplify the pattern, or narrow path or glob.]"
            if not search.hits:
                return Result(note, "timed out", failed=True)
        finally:
            search.deadline = 0
        if not search.hits:
            return Result(f"No matches. {IGNORED_NOTE}", "no matches")
        lines = await asyncio.to_thread(lambda: page(self._lines(workdir, top, search.hits[:limit])))
        shown = min(sum(isinstance(line, _Hit) for line in lines), limit)
        noun, nouns = ("file", "files") if self.files_only else ("match", "matches")
        if shown < len(search.hits):
            note = f"[These are the first {shown} {nouns}. Narrow the pattern, path or glob for the rest.]"
        if note:
            return Result("\n".join([*lines, note]), f"{shown}+ {nouns}")
        return Result("\n".join(lines), count(shown, noun, nouns))

    def _lines(self, workdir: Workdir, top: Path, hits: list[tuple[str, int, str]]) -> Iterator[str]:
        """As grep prints them: a match's fields are parted by colons, and those of its context by dashes."""
        before, after = (
            min(self.context if n is None else n, _MAX_CONTEXT) for n in (self.before, self.after)
        )
        for index, (file, group) in enumerate(groupby(hits, key=itemgetter(0))):
            name, matched = workdir.relative(top / file), {number: line for _, number, line in group}
            if self.files_only:
                yield _Hit(name)
                continue
            lines = _around(top / file, matched, before, after) if before or after else matched.items()
            last = -1 if index else None
            for number, line in lines:
                if (before or after) and last not in (None, number - 1):
                    yield "--"
                text, last = sendable(clip(line, _LINE_WIDTH)), number
                yield _Hit(f"{name}:{number}:{text}") if number in matched else f"{name}-{number}-{text}"

    def _choose_files(self, context: ToolContext) -> tuple[Path, Iterator[str]]:
        workdir = context.workdir
        target = workdir.resolve(self.path or ".")
        if target.is_dir():
            top = workdir.top(target)
            files = matching_files(top, target, self._filter(workdir, target), links=False)
            return top, (file for file in files if not context.is_private(top / file))
        if not target.exists():
            raise missing(workdir, target)
        if not holds_text(target):
            raise ToolError(f"{self.path} is a binary file. Search it with a command.")
        return target.parent, iter([target.name])

    def _filter(self, workdir: Workdir, folder: Path) -> GlobPattern:
        """Models write the glob from the workspace as often as from `path`."""
        glob, prefix = self.glob or "*", f"{workdir.relative(folder)}/"
        return GlobPattern("./" + glob.removeprefix(prefix) if glob.startswith(prefix) else glob)


class _Hit(str):
    """A line of the result that is a match, and not context."""

    __slots__ = ()


def _around(path: Path, matched: Iterable[int], before: int, after: int) -> Iterable[tuple[int, str]]:
    wanted = {number for hit in matched for number in range(hit - before, hit + after + 1)}
    lines = (line for block in _blocks(path) for line in block.removesuffix("\n").split("\n"))
    return ((number, line) for number, line in enumerate(islice(lines, max(wanted)), 1) if number in wanted)


class _Search:
    """One search. `run` blocks, and fills `hits` up to one more than is shown. The hits survive a timeout."""

    def __init__(self, pattern: str, limit: int, first_of_each: bool) -> None:
        self._limit = limit
        self._per_file = 1 if first_of_each else None
        self.hits: list[tuple[str, int, str]] = []
        """(file, line number, line)"""
        self.deadline = time.monotonic() + _SECONDS
        self._pattern = pattern
        self._skips_blocks = not _NEEDS_SINGLE_LINES.search(pattern)

    def run(self, top: Path, files: Iterator[str]) -> None:
        self._compiled = _compile(self._pattern)
        for file in files:
            for number, line in islice(self._matches(top / file), self._per_file):
                self.hits.append((file, number, line[: 2 * _LINE_WIDTH]))
                if len(self.hits) > self._limit:
                    return

    def _matches(self, path: Path) -> Iterator[tuple[int, str]]:
        first = 1
        for block in _blocks(path):
            if self._may_match(block):
                lines = enumerate(block.removesuffix("\n").split("\n"), first)
                yield from ((number, line) for number, line in lines if self._search(line))
            first += block.count("\n")

    def _may_match(self, block: str) -> bool:
        """One search of a block is far quicker than one for each line, unless the pattern spans lines."""
        try:
            return not self._skips_blocks or self._search(block, _BLOCK_SECONDS)
        except TimeoutError:
            self._skips_blocks = False
            return True

    def _search(self, text: str, seconds: float = math.inf) -> bool:
        if (left := self.deadline - time.monotonic()) <= 0:
            raise TimeoutError
        return self._compiled.search(text, timeout=min(left, seconds), concurrent=True) is not None


def _compile(pattern: str) -> "regex.Pattern[str]":
    try:
        if _unrolled_size(pattern) > _MAX_REPEATS:
            raise regex.error("it repeats too often")
        # The engine would take `{id}` or `{e}` for a limit of fuzzy matching.
        plain = _TOKEN.sub(lambda token: r"\{" if token[0] == "{" else token[0], pattern)
        return regex.compile(plain, regex.MULTILINE, cache_pattern=False)
    except (regex.error, ValueError, OverflowError, RecursionError) as error:
        raise ToolError(
            f"The pattern is not a valid regular expression: {error}. "
            r"To match one of ( ) [ ] { } . * + ? | ^ $ itself, put \ before it."
        ) from None


def _unrolled_size(pattern: str) -> int:
    """About how many copies the pattern's counted repeats come to."""
    sizes, last, end = [1], 1, 0
    for token in _TOKEN.finditer(pattern):
        repeated, last, end = last if token.start() == end else 1, 1, token.end()
        if token[0] == "(":
            sizes.append(1)
        elif token[0] == ")" and len(sizes) > 1:
            last = sizes.pop()
            sizes[-1] += last
        elif token[1]:
            sizes[-1] += repeated * int(token[1])
    return sum(sizes)


def _blocks(path: Path) -> Iterator[str]:
    """A text file as blocks of whole lines. Yields nothing for a binary or unreadable file."""
    with suppress(OSError), open_regular(path) as raw:
        if is_binary(raw.read(8192)):
            return
        raw.seek(0)
        with io.TextIOWrapper(raw, "utf-8-sig", "surrogateescape", newline="\n") as file:
            while block := file.read(_BLOCK_CHARACTERS):
                yield (block + file.readline(_MAX_LINE_CHARACTERS)).replace("\r\n", "\n")
