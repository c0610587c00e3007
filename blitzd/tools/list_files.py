"""`list_files`: a folder, as deep as fits."""

import asyncio
from itertools import islice
from pathlib import Path

from pydantic import Field

from blitz.text import count
from blitzd.core.effects import Effect, Read
from blitzd.core.errors import ToolError
from blitzd.fs.walking import Entry, walk
from blitzd.sandbox.workdir import Workdir
from blitzd.tools.base import Result, Tool, ToolContext, missing, page

_MAX_ENTRIES = 500
_TREE_ENTRIES = 200
_TREE_DEPTH = 4


class ListFiles(Tool):
    """List a folder, with as many levels below it as fit. Skips what git ignores."""

    name = "list_files"
    read_only = True
    core = True

    path: str | None = Field(default=None, description="Default: the workspace")

    def summary(self) -> str:
        return self.path or "."

    def effects(self, context: ToolContext) -> list[Effect]:
        return [Read(context.workdir.resolve(self.path or "."))]

    async def run(self, context: ToolContext) -> Result:
        return await asyncio.to_thread(self._list, context.workdir)

    def _list(self, workdir: Workdir) -> Result:
        folder = workdir.resolve(self.path or ".")
        if not folder.exists():
            raise missing(workdir, folder)
        if not folder.is_dir():
            raise ToolError(f"{self.path} is a file. Use read_file.")
        top = workdir.top(folder)
        entries = _levels(top, folder, 1, _MAX_ENTRIES)
        for depth in range(2, _TREE_DEPTH + 1):
            deeper = _levels(top, folder, depth, _TREE_ENTRIES)
            if len(deeper) > _TREE_ENTRIES:
                break
            entries = deeper
        if not entries:
            return Result("The folder is empty, or holds only files that git ignores.", "empty")
        shown = page(
            workdir.relative(top / entry.path) + ("/" if entry.is_folder else "")
            for entry in entries[:_MAX_ENTRIES]
        )
        brief = count(len(shown), "entry", "entries")
        if len(shown) < len(entries):
            shown.append(f"[These are the first {len(shown)}. Use glob for the rest.]")
        return Result("\n".join(shown), brief)


def _levels(top: Path, folder: Path, depth: int, limit: int) -> list[Entry]:
    """The entries down to `depth`: at most `limit` + 1, so that the caller can tell an overflow."""
    deepest = len(folder.relative_to(top).parts) + depth
    return list(islice(walk(top, folder, lambda path: path.count("/") < deepest), limit + 1))
