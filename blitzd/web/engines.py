"""The search engines: which one the user chose, how it is asked, and how it answers."""

import html
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import urlencode, urlsplit

from blitz.text import one_line, sendable
from blitzd.core.errors import ToolError
from blitzd.core.sites import Site
from blitzd.sandbox.proxy import Route
from blitzd.settings.keys import StoredKey
from blitzd.settings.schema import Web
from blitzd.web.fetching import send, within
from blitzd.web.guard import caller_proxy
from blitzd.web.messages import Reply, Request

_MAX_HITS = 10
_MAX_BRAVE_WORDS = 50
_VARIABLES = {"searxng": "SEARXNG_URL", "brave": "BRAVE_API_KEY", "tavily": "TAVILY_API_KEY"}
KEY_VARIABLES = {name: variable for name, variable in _VARIABLES.items() if name != "searxng"}
_URLS = {"brave": "https://api.search.brave.com", "tavily": "https://api.tavily.com"}
_EMPHASIS = re.compile(r"</?strong>")


def key_endpoint(name: str, web: Web) -> str | None:
    """Where the engine's key would be sent, as in StoredKey."""
    return web.search_url or None if web.search == name else None


@dataclass(frozen=True)
class Hit:
    title: str
    url: str
    excerpt: str


@dataclass(frozen=True)
class Engine:
    name: str
    site: Site
    url: str = field(repr=False)
    key_variable: str = ""
    """Empty if it takes no key, or the stored one."""

    @classmethod
    def chosen(cls, web: Web, env: Mapping[str, str], keys: Mapping[str, StoredKey]) -> Self:
        """By the settings, the environment or a stored key. Raises ValueError, with the remedy."""
        candidates = [name for name, variable in _VARIABLES.items() if env.get(variable, "").strip()]
        stored = [
            name for name in KEY_VARIABLES if name in keys and keys[name].base_url == key_endpoint(name, web)
        ]
        candidates += stored
        # A URL with no engine named is taken for SearXNG, so that no key is sent there by accident.
        if web.search_url:
            candidates.insert(0, "searxng")
        if not (web.search or candidates):
            raise ValueError(
                f"no search engine is set. Set one of {', '.join(_VARIABLES.values())}, "
                "or run `blitz auth set brave`"
            )
        name = web.search or candidates[0]
        url = web.search_url or _URLS.get(name) or env.get(_VARIABLES[name], "").strip().rstrip("/")
        chosen_variable = web.search_key_env if web.search else None
        variable = "" if name == "searxng" else chosen_variable or _VARIABLES[name]
        if name in stored and not env.get(variable, "").strip():
            variable = ""
        if variable and not re.fullmatch(r"[!-~]+", env.get(variable, "").strip()):
            raise ValueError(f"{name} needs a key. Set {variable} to it, or run `blitz auth set {name}`")
        try:
            parts = urlsplit(url)
            site = Site.of(f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}")
        except ValueError:
            raise ValueError(
                f"{name} has no valid address. Set web.search_url or SEARXNG_URL, like http://localhost:8888"
            ) from None
        return cls(name, site, url.removesuffix("/search"), variable)

    async def search(self, query: str, key: str, env: Mapping[str, str], seconds: float) -> list[Hit]:
        """Raises ToolError."""
        if self.name == "brave" and len(query.split()) > _MAX_BRAVE_WORDS:
            # Brave would answer 422, as it does for a bad key.
            raise ToolError(f"brave takes at most {_MAX_BRAVE_WORDS} words. Use fewer.")
        request = self._request(sendable(query), key)
        scheme = urlsplit(self.url).scheme
        proxy = None if self.site.is_plainly_local else caller_proxy(self.site, scheme, env)
        async with within(seconds):
            reply = await send(request, Route((), proxy), env)
        if reply.status != 200:
            # The engine's own message is left out, since it may repeat the key.
            raise ToolError(f"{self.name} answered HTTP {reply.status}. {self._remedy(reply.status)}")
        try:
            return self._hits(reply)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise ToolError(f"{self.site} did not answer as {self.name} does. Tell the user.") from None

    def _request(self, query: str, key: str) -> Request:
        headers = {"Accept": "application/json"}
        if self.name == "tavily":
            body = {"query": query, "max_results": _MAX_HITS}
            return Request(
                self.site, f"{self.url}/search", {**headers, "Authorization": f"Bearer {key}"}, body
            )
        if self.name == "brave":
            url = f"{self.url}/res/v1/web/search?{urlencode({'q': query, 'count': _MAX_HITS})}"
            return Request(self.site, url, {**headers, "X-Subscription-Token": key})
        return Request(self.site, f"{self.url}/search?{urlencode({'q': query, 'format': 'json'})}", headers)

    def _hits(self, reply: Reply) -> list[Hit]:
        answer = json.loads(reply.body)
        is_brave = self.name == "brave"
        # Brave leaves out a section that has no results.
        results = (answer.get("web") or {}).get("results", []) if is_brave else answer["results"]
        if not results and answer.get("unresponsive_engines"):
            raise ToolError("searxng found nothing, and some of its engines did not answer. Try again later.")

        def text(value: str | None, max_chars: int) -> str:
            if is_brave and value:
                value = html.unescape(_EMPHASIS.sub("", value))
            return one_line(value or "", max_chars)

        excerpt = "description" if is_brave else "content"
        linked = [each for each in results if each.get("url")]
        return [
            Hit(text(each.get("title"), 200), one_line(each["url"], 2000), text(each.get(excerpt), 500))
            for each in linked[:_MAX_HITS]
        ]

    def _remedy(self, status: int) -> str:
        if 300 <= status < 400:
            return "A search follows no redirect: the user must set the engine's final address."
        if status == 429 and self.name == "searxng":
            return "Its limiter refuses programs: the user must turn it off, or add this machine to pass_ip."
        if status in (402, 429, 432, 433):
            return "Its rate limit or quota is used up: search later, or fetch addresses that you know."
        if status == 403 and self.name == "searxng":
            return "The user must add json to search.formats in its settings.yml."
        if status in (401, 403, 422) and self.name in KEY_VARIABLES:
            return f"The user should check the key in {self.key_variable or '`blitz auth list`'}."
        if status == 400:
            return "Try other words, or tell the user."
        return "Try again later, or tell the user."
