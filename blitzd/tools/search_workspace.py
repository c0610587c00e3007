"""`search_workspace`: ranked search, by way of `blitzd.search`."""

from typing import Literal

from pydantic import Field

from blitz.errors import BlitzError
from blitz.text import count
from blitzd.core.effects import Effect, Read
from blitzd.core.errors import ToolError
from blitzd.core.search import SearchKind
from blitzd.search.searcher import DEFAULT_HITS, MAX_HITS
from blitzd.tools.base import Result, Tool, ToolContext, page


class SearchWorkspace(Tool):
    """Ranked search of files, PDFs, notebooks, past sessions and notes, by words or identifiers in any
    case style. For every match of a pattern, use grep."""

    name = "search_workspace"
    read_only = True

    query: str
    kind: Literal["file", "pdf", "notebook", "session", "note"] | None = None
    limit: int = Field(DEFAULT_HITS, ge=1, le=MAX_HITS)

    def summary(self) -> str:
        return self.query

    def effects(self, context: ToolContext) -> list[Effect]:
        return [Read(context.workdir.root)]

    async def run(self, context: ToolContext) -> Result:
        workdir, kinds = context.workdir, [SearchKind(self.kind)] if self.kind else []
        try:
            found = await context.services.searcher.search(
                workdir.root, self.query, context.is_private, kinds, self.limit
            )
        except BlitzError as error:
            raise ToolError(str(error)) from error
        hits = [f"{hit.location}: {hit.snippet}" if hit.snippet else hit.location for hit in found.hits]
        notes = [f"[{warning}]" for warning in found.warnings]
        shown = page([*notes, *(hits or ["No matches. Files that git ignores are skipped."])])
        return Result("\n".join(shown), count(len(shown) - len(notes), "result") if hits else "no matches")
