"""`web_search`: asking the user's search engine."""

from blitz.text import count, one_line
from blitzd.core.effects import Effect, SearchWeb
from blitzd.core.errors import ToolError
from blitzd.core.interfaces import Preview
from blitzd.tools.base import Result, Tool, ToolConfig, ToolContext
from blitzd.web.engines import Engine
from blitzd.web.framing import framed

_MAX_QUERY_CHARS = 400


class WebSearch(Tool):
    """Search the web. Gives titles, URLs and excerpts; fetch a page before you rely on it."""

    name = "web_search"
    read_only = True

    query: str

    @classmethod
    def lacks(cls, config: ToolConfig) -> str | None:
        try:
            Engine.chosen(config.settings.web, config.catalogue.caller.env)
        except ValueError as error:
            return str(error)
        return None

    def summary(self) -> str:
        return self.query

    def effects(self, context: ToolContext) -> list[Effect]:
        if not 0 < len(self.query.strip()) <= _MAX_QUERY_CHARS:
            raise ToolError(f"A query takes 1 to {_MAX_QUERY_CHARS} characters.")
        return [SearchWeb(_engine(context).site)]

    async def preview(self, context: ToolContext) -> Preview:
        return Preview(f"Search {_engine(context).site} for: {self.query}", "command")

    async def run(self, context: ToolContext) -> Result:
        config, engine = context.services.config, _engine(context)
        hits = await engine.search(
            self.query.strip(), config.catalogue.caller.env, config.settings.web.timeout
        )
        if not hits:
            return Result(
                f"Nothing was found for {one_line(self.query, 100)}. Try other words.", "no results"
            )
        listed = (f"{n}. {hit.title}\n{hit.url}\n{hit.excerpt}".strip() for n, hit in enumerate(hits, 1))
        return Result(framed(f"a search with {engine.name}", "\n\n".join(listed)), count(len(hits), "result"))


def _engine(context: ToolContext) -> Engine:
    config = context.services.config
    try:
        return Engine.chosen(config.settings.web, config.catalogue.caller.env)
    except ValueError as error:
        raise ToolError(f"The web can't be searched: {error}.") from None
