"""`web_fetch` and `web_search`."""

import asyncio
from pathlib import Path
from urllib.parse import urlsplit

from pydantic import Field

from blitz.errors import UsageError
from blitz.text import count, one_line
from blitzd.core.effects import Effect, SearchWeb, Visit
from blitzd.core.errors import ToolError
from blitzd.core.interfaces import Preview
from blitzd.core.sites import Site
from blitzd.sandbox.workdir import Workdir
from blitzd.settings.keys import KeyStore
from blitzd.tools.base import Result, Tool, ToolConfig, ToolContext
from blitzd.web.content import readable
from blitzd.web.engines import KEY_VARIABLES, Engine, key_endpoint
from blitzd.web.fetching import fetch
from blitzd.web.framing import framed
from blitzd.web.guard import Guard
from blitzd.web.paging import FetchedText, cache_path

_MAX_URL_CHARS = 4000

_MAX_QUERY_CHARS = 400


def site_of(url: str) -> Site:
    """The URL's site. Raises ToolError for a URL that can't be used."""
    try:
        if len(url) > _MAX_URL_CHARS or not url.isprintable():
            raise ValueError(f"it must be one line of at most {_MAX_URL_CHARS} characters")
        return Site.of(url)
    except ValueError as error:
        raise ToolError(f"That address can't be used: {error}.") from None


class WebFetch(Tool):
    """Read a URL: a page's main content as Markdown, text, JSON, a PDF or an image. Runs no scripts."""

    name = "web_fetch"
    extra = "web"
    read_only = True

    url: str
    page: int = Field(1, description="Of a long result, from 1")

    def summary(self) -> str:
        return self.url if self.page == 1 else f"{self.url} (page {self.page})"

    def effects(self, context: ToolContext) -> list[Effect]:
        if self.page < 1:
            raise ToolError("Pages are counted from 1.")
        return [] if self._is_kept(context.workdir) else [Visit(site_of(self._address))]

    async def preview(self, context: ToolContext) -> Preview:
        # A host beyond ASCII can look like another.
        host = site_of(self._address).host
        is_plain = urlsplit(self._address).hostname == host
        return Preview(self._address if is_plain else f"{self._address} (the host is {host})", "command")

    async def run(self, context: ToolContext) -> Result:
        workdir, config = context.workdir, context.services.config
        if self._is_kept(workdir):
            fetched = await asyncio.to_thread(FetchedText.load, self._file(workdir))
            return await self._page(fetched, workdir, is_new=False)
        guard = Guard(context.passage, config.catalogue.caller.env)
        url, reply = await fetch(self._address, guard, config.settings.web.timeout)
        content = await readable(url, reply)
        if isinstance(content, str):
            return await self._page(FetchedText(url, content), workdir, is_new=True)
        return Result(framed(url, "(A picture.)"), "picture", media=[content])

    @property
    def _address(self) -> str:
        return self.url.strip().partition("#")[0]

    def _file(self, workdir: Workdir) -> Path:
        return cache_path(workdir.outputs.folder, self._address)

    def _is_kept(self, workdir: Workdir) -> bool:
        return self.page > 1 and self._file(workdir).exists()

    async def _page(self, fetched: FetchedText, workdir: Workdir, *, is_new: bool) -> Result:
        pages, file = await asyncio.to_thread(fetched.pages), self._file(workdir)
        if is_new and (len(pages) > 1 or file.exists()):
            await asyncio.to_thread(fetched.save, file)
        if self.page > len(pages):
            raise ToolError(f"There is no page {self.page}: the last is {len(pages)}.")
        text = framed(fetched.url, pages[self.page - 1])
        if len(pages) == 1:
            return Result(text, f"{len(fetched.text):,} characters")
        where = f"page {self.page} of {len(pages)}"
        onward = f" Call again with page={self.page + 1}, or grep {file}." if self.page < len(pages) else ""
        return Result(f"{text}\n[This is {where}.{onward}]", where)


class WebSearch(Tool):
    """Search the web. Gives titles, URLs and excerpts; fetch a page before you rely on it."""

    name = "web_search"
    read_only = True

    query: str

    @classmethod
    def lacks(cls, config: ToolConfig) -> str | None:
        try:
            _chosen_engine(config)
        except (ValueError, UsageError) as error:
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
        web, env = config.settings.web, config.catalogue.caller.env
        key = env.get(engine.key_variable, "").strip()
        if not key and engine.name in KEY_VARIABLES:
            try:
                key = (
                    await KeyStore(config.catalogue.home).secret(engine.name, key_endpoint(engine.name, web))
                    or ""
                )
            except UsageError as error:
                raise ToolError(str(error)) from None
        hits = await engine.search(self.query.strip(), key, env, web.timeout)
        if not hits:
            return Result(
                f"Nothing was found for {one_line(self.query, 100)}. Try other words.", "no results"
            )
        listed = (f"{n}. {hit.title}\n{hit.url}\n{hit.excerpt}".strip() for n, hit in enumerate(hits, 1))
        return Result(framed(f"a search with {engine.name}", "\n\n".join(listed)), count(len(hits), "result"))


def _chosen_engine(config: ToolConfig) -> Engine:
    return Engine.chosen(
        config.settings.web, config.catalogue.caller.env, KeyStore(config.catalogue.home).read()
    )


def _engine(context: ToolContext) -> Engine:
    try:
        return _chosen_engine(context.services.config)
    except (ValueError, UsageError) as error:
        raise ToolError(f"The web can't be searched: {error}.") from None
