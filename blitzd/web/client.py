"""One HTTP request, which follows no redirect and carries no cookie. Slow to import."""

import socket
import ssl
from collections.abc import Sequence
from urllib.parse import quote, urlsplit

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult
from yarl import URL

from blitz.text import one_line
from blitzd.core.errors import ToolError
from blitzd.sandbox.proxy import Route
from blitzd.web.messages import MAX_BYTES, Reply, Request

_HEADERS = {"User-Agent": "Mozilla/5.0 (compatible; Blitz)", "Accept-Encoding": "gzip, deflate"}


class _Pinned(AbstractResolver):
    """Resolves to the addresses that were checked, since a second look-up could give others."""

    def __init__(self, addresses: Sequence[str]) -> None:
        self._addresses = addresses

    async def resolve(self, host: str, port: int = 0, family: int = 0) -> list[ResolveResult]:
        return [
            ResolveResult(
                hostname=host,
                host=address,
                port=port,
                family=socket.AF_INET6 if ":" in address else socket.AF_INET,
                proto=0,
                flags=socket.AI_NUMERICHOST,
            )
            for address in self._addresses
        ]

    async def close(self) -> None:
        pass


async def exchange(request: Request, route: Route, tls: ssl.SSLContext | None) -> Reply:
    """Send the request. Errors name only the site, since the URL or the proxy's may hold a password."""
    site = request.site
    resolver = _Pinned(route.addresses) if route.addresses and not route.proxy else aiohttp.ThreadedResolver()
    through = " through the proxy" if route.proxy else ""
    try:
        async with (
            aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(resolver=resolver, ssl=tls or True),
                cookie_jar=aiohttp.DummyCookieJar(),
                timeout=aiohttp.ClientTimeout(),
                # Large sites send security policies beyond the default.
                max_field_size=2**16,
            ) as session,
            session.request(
                "GET" if request.json is None else "POST",
                _address(request),
                headers={**_HEADERS, **request.headers},
                json=request.json,
                proxy=route.proxy,
                allow_redirects=False,
            ) as response,
        ):
            kind = response.content_type if "Content-Type" in response.headers else ""
            body = await _body(response) if 200 <= response.status < 300 else b""
            return Reply(response.status, kind, response.charset, body, response.headers.get("Location", ""))
    except aiohttp.ClientConnectorCertificateError as error:
        why = getattr(error.certificate_error, "verify_message", "it is not valid").rstrip(".")
        raise ToolError(
            f"The certificate of {site} is not trusted: {why}. The user can name a CA in SSL_CERT_FILE."
        ) from None
    except aiohttp.ClientHttpProxyError as error:
        raise ToolError(f"The proxy answered HTTP {error.status} for {site}. Tell the user.") from None
    except aiohttp.ClientConnectorError as error:
        raise ToolError(
            f"{site} could not be reached{through}: {one_line(str(error.strerror), 200)}."
        ) from None
    except (aiohttp.ClientError, ValueError) as error:
        raise ToolError(f"The exchange with {site}{through} broke off ({type(error).__name__}).") from None


def _address(request: Request) -> URL:
    """The URL with its escapes as given. yarl would undo some, which breaks a signed URL."""
    parts = urlsplit(request.url)
    root = URL(request.url).with_host(request.site.host).with_path("")
    target = quote(f"{parts.path}?{parts.query}", safe="%!$&'()*+,/:;=?@[]", errors="surrogateescape")
    return URL(f"{root}{target}", encoded=True)


async def _body(response: aiohttp.ClientResponse) -> bytes:
    too_large = ToolError(f"It is larger than {MAX_BYTES >> 20} MiB. Look for a smaller source.")
    if (response.content_length or 0) > MAX_BYTES:
        raise too_large
    body = bytearray()
    async for chunk in response.content.iter_chunked(2**16):
        body += chunk
        if len(body) > MAX_BYTES:
            raise too_large
    return bytes(body)
