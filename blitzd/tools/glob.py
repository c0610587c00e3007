"""`glob`: finding files by name."""

import asyncio
from collections.abc import Iterator
from itertools import islice, takewhile
from pathlib import Path

from pydantic import Field

from blitz.text import count
from blitzd.core.effects import Effect, Read
from blitzd.fs.globs import GlobPattern
from blitzd.fs.walking import walk
from blitzd.sandbox.workdir import Workdir
from blitzd.tools.base import Result, Tool, ToolContext, page

IGNORED_NOTE = "Files that git ignores are skipped, unless you name their folder."

_MAX_FILES = 500


class Glob(Tool):
    """Find files by name. Skips what git ignores."""

    name = "glob"
    read_only = True

    pattern: str = Field(description="Like `src/**/*.{ts,tsx}`. With no slash, matches names at any depth")

    def summary(self) -> str:
        return self.pattern

    def effects(self, context: ToolContext) -> list[Effect]:
        return [Read(self._split(context.workdir)[0])]

    async def run(self, context: ToolContext) -> Result:
        found = await asyncio.to_thread(self._find, context.workdir)
        if not found:
            return Result(f"No files match. {IGNORED_NOTE}", "no files")
        shown = page(found[:_MAX_FILES])
        if len(shown) == len(found):
            return Result("\n".join(shown), count(len(shown), "file"))
        note = f"[These are the first {len(shown)}. Narrow the pattern for the rest.]"
        return Result("\n".join([*shown, note]), f"{len(shown)}+ files")

    def _split(self, workdir: Workdir) -> tuple[Path, str]:
        """Split the pattern into its leading folder with no wildcards, and the rest."""
        if "/" not in self.pattern:
            return workdir.root, self.pattern
        segments = self.pattern.removeprefix(f"{workdir.root}/").split("/")
        fixed = list(takewhile(lambda segment: not set(segment) & set("*?[{"), segments[:-1]))
        folder = workdir.resolve("".join(f"{segment}/" for segment in fixed))
        return folder, "/".join([".", *segments[len(fixed) :]])

    def _find(self, workdir: Workdir) -> list[str]:
        folder, pattern = self._split(workdir)
        if not folder.is_dir():
            return []
        top = workdir.top(folder)
        files = matching_files(top, folder, GlobPattern(pattern), links=True)
        return [workdir.relative(top / file) for file in islice(files, _MAX_FILES + 1)]


def matching_files(top: Path, folder: Path, pattern: GlobPattern, *, links: bool) -> Iterator[str]:
    """Paths from `top` of the files that match `pattern` from `folder`."""
    skip = 0 if folder == top else len(str(folder.relative_to(top))) + 1
    for entry in walk(top, folder, lambda path: pattern.may_match_under(path[skip:])):
        if not entry.is_folder and (links or not entry.is_link) and pattern.matches(entry.path[skip:]):
            yield entry.path
