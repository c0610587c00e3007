"""Fetching a URL, with each redirect checked by the guard."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from importlib import import_module
from urllib.parse import urldefrag, urljoin, urlsplit

from blitz.text import format_duration, one_line
from blitzd.core.errors import ToolError
from blitzd.core.sites import Site
from blitzd.models.direct_route.network import tls_context, tls_files_of
from blitzd.models.route import RouteError
from blitzd.sandbox.proxy import Route
from blitzd.web.guard import Guard, SiteBlockedError
from blitzd.web.messages import Reply, Request

_MAX_REDIRECTS = 10
_REDIRECTS = (301, 302, 303, 307, 308)
_ACCEPT = {"Accept": "text/markdown, text/html;q=0.9, */*;q=0.8"}


async def fetch(url: str, guard: Guard, seconds: float) -> tuple[str, Reply]:
    """The final URL after redirects, and its reply. Raises ToolError."""
    async with within(seconds):
        for hop in range(_MAX_REDIRECTS + 1):
            site, route = await _checked_route(url, guard, is_redirect=hop > 0)
            reply = await send(Request(site, url, _ACCEPT), route, guard.environment)
            if 200 <= reply.status < 300:
                return url, reply
            if reply.status not in _REDIRECTS or not reply.location:
                raise ToolError(f"{one_line(url, 500)} answered HTTP {reply.status}. Try another source.")
            try:
                url = urldefrag(urljoin(url, reply.location)).url
            except ValueError:
                raise ToolError("It redirects to what is no address. Try another source.") from None
    raise ToolError(f"It redirects more than {_MAX_REDIRECTS} times. Try another source.")


async def _checked_route(url: str, guard: Guard, *, is_redirect: bool) -> tuple[Site, Route]:
    lead = f"It redirects to {one_line(url, 2000)} , which was" if is_redirect else "It was"
    try:
        site = Site.of(url)
        return site, await guard.route(site, urlsplit(url).scheme)
    except (ValueError, SiteBlockedError) as error:
        if isinstance(error, SiteBlockedError) and error.could_ask:
            raise ToolError(f"{lead} not fetched, since that takes approval. To ask, fetch it.") from None
        raise ToolError(f"{lead} not fetched: {error}.") from None


@asynccontextmanager
async def within(seconds: float) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(seconds):
            yield
    except TimeoutError:
        raise ToolError(
            f"There was no whole answer within {format_duration(seconds)} (web.timeout). Try again later."
        ) from None


async def send(request: Request, route: Route, environment: Mapping[str, str]) -> Reply:
    def prepare() -> ssl.SSLContext | None:
        import_module("blitzd.web.client")
        if not any(url.lower().startswith("https:") for url in (request.url, route.proxy or "")):
            return None
        # SSL_VERIFY=false and a client certificate are for the user's model server, not for other sites.
        bundle = tls_files_of(environment)[0] or tls_files_of({**environment, "SSL_VERIFY": ""})[0]
        return tls_context((bundle, ""))

    try:
        tls = await asyncio.to_thread(prepare)
    except RouteError as error:
        raise ToolError(f"It can't be sent: {error.detail}.") from None
    from blitzd.web.client import exchange

    return await exchange(request, route, tls)
