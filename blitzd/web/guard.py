"""Where a running tool call may connect, by the gate's verdict and by the addresses that a host has."""

import asyncio
import socket
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass

from blitz.words import Verdict
from blitzd.core.effects import SiteVerdict, Visit
from blitzd.core.errors import ToolError
from blitzd.core.sites import Site, is_public
from blitzd.models.direct_route.network import proxy_for
from blitzd.models.route import RouteError
from blitzd.sandbox.proxy import Route

Resolver = Callable[[str], Awaitable[Sequence[str]]]


class SiteBlockedError(ToolError):
    """A site that the call may not go to. The message is a clause that says why."""

    def __init__(self, why: str, *, could_ask: bool = False) -> None:
        super().__init__(why)
        self.could_ask = could_ask


async def look_up(host: str) -> Sequence[str]:
    found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(each[4][0]) for each in found))


@dataclass(frozen=True)
class Guard:
    passage: Callable[[Visit], SiteVerdict]
    environment: Mapping[str, str]
    """The caller's environment, for its proxy variables."""
    resolver: Resolver = look_up

    async def route(self, site: Site, scheme: str = "https") -> Route:
        """The checked addresses and proxy for a site. Raises BarredError, or ToolError if unreachable."""
        passage = self.passage(Visit(site))
        # Checked before the DNS look-up, which could itself leak data in the name.
        if passage.verdict is not Verdict.ALLOW:
            raise SiteBlockedError(passage.reason, could_ask=passage.verdict is Verdict.ASK)
        proxy = None if site.is_plainly_local else caller_proxy(site, scheme, self.environment)
        try:
            addresses = await self.resolver(site.host)
        except (OSError, UnicodeError):
            # Behind some proxies, only the proxy can look up outside names.
            if not proxy:
                raise ToolError(f"{site.host} could not be looked up. Check its spelling.") from None
            addresses = []
        if not passage.is_named and not all(map(is_public, addresses)):
            raise SiteBlockedError(
                f"{site.host} leads to a local or private address, which takes the allow rule web({site})"
            )
        return Route(addresses, proxy)


def caller_proxy(site: Site, scheme: str, environment: Mapping[str, str]) -> str | None:
    try:
        return proxy_for(f"{scheme}://{site}", environment)
    except RouteError as error:
        raise ToolError(f"It can't be sent: {error.detail}.") from None
