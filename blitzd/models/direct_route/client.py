"""HTTP for all direct calls. This is the only module that loads aiohttp."""

import asyncio
import io
import json
import os
import ssl
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from http import HTTPStatus
from types import SimpleNamespace

import aiohttp
from yarl import URL

from blitz import __version__
from blitzd.models.direct_route.network import TlsFiles, probing_socket, proxy_for, tls_context, tls_files_of
from blitzd.models.direct_route.wire import Wire
from blitzd.models.provider_errors import http_error
from blitzd.models.route import ErrorKind, RouteError

_KEEPALIVE_SECONDS = 30
_CONNECT_SECONDS = 30
_STALE_SECONDS = 1
_LAST_BYTES_SECONDS = 0.25
_QUICK_SECONDS = 0.003
_QUICK_READS = 16
_GATHER_SECONDS = 0.01
_MAX_ERROR_BYTES = 2**16
_MAX_LOOK_UP_BYTES = 2**20
_HEADERS = {"Content-Type": "application/json", "User-Agent": f"blitz/{__version__}"}
_NOT_CONNECTED = (aiohttp.ClientConnectorError, aiohttp.ClientHttpProxyError, aiohttp.ConnectionTimeoutError)


class Client:
    def __init__(self) -> None:
        self._pooled = _session(
            aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEPALIVE_SECONDS, socket_factory=probing_socket)
        )
        self._unpooled = _session(
            aiohttp.TCPConnector(limit=0, force_close=True, socket_factory=probing_socket)
        )
        self._contexts: dict[TlsFiles, ssl.SSLContext] = {}
        self._loading = asyncio.Lock()

    async def close(self) -> None:
        await self._pooled.close()
        await self._unpooled.close()

    @asynccontextmanager
    async def post(
        self, wire: Wire, body: bytes, environment: Mapping[str, str]
    ) -> AsyncIterator[Callable[[], Awaitable[bytes]]]:
        """Yields a function that reads the next bytes of the body, or b"" at its end. Raises RouteError."""
        try:
            async with await self._send(wire, body, environment) as response:
                if response.status >= 300:
                    raise await _status_error(response)
                yield _BatchingReader(response).next
                await _drain(response)
        except aiohttp.ClientConnectorCertificateError as error:
            # Drop the cached context, so that a CA bundle that the user fixes is read again.
            self._contexts.pop(tls_files_of(environment), None)
            detail = f"{_describe(error.certificate_error)}. To trust its CA, name a bundle in SSL_CERT_FILE"
            raise RouteError(ErrorKind.UNSENDABLE, detail) from None
        except _NOT_CONNECTED as error:
            raise RouteError(ErrorKind.UNREACHABLE, _describe(error)) from None
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
            raise RouteError(ErrorKind.BROKEN, _describe(error)) from None

    async def look_up(
        self, url: str, headers: Mapping[str, str], environment: Mapping[str, str], body: object = None
    ) -> object:
        """The JSON that a GET gives, or a POST of `body`. None for any other answer.

        Raises RouteError if the server can't be reached, or says that it is not ready.
        """
        proxy, context = await self._way_to(url, environment)
        try:
            async with self._unpooled.request(
                "GET" if body is None else "POST",
                url,
                json=body,
                headers=headers,
                proxy=proxy,
                ssl=context,
                allow_redirects=False,
            ) as response:
                if response.status == HTTPStatus.SERVICE_UNAVAILABLE:
                    raise await _status_error(response)
                return json.loads(await _start_of(response, _MAX_LOOK_UP_BYTES)) if response.ok else None
        except (ValueError, RecursionError):
            return None
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
            raise RouteError(ErrorKind.UNREACHABLE, _describe(error)) from None

    async def _way_to(
        self, url: str, environment: Mapping[str, str]
    ) -> tuple[str | None, ssl.SSLContext | bool]:
        """The proxy and the TLS context."""
        proxy = proxy_for(url, environment)
        secure = any(each.lower().startswith("https:") for each in (url, proxy or ""))
        return proxy, await self._context(tls_files_of(environment)) if secure else True

    async def _send(self, wire: Wire, body: bytes, environment: Mapping[str, str]) -> aiohttp.ClientResponse:
        proxy, context = await self._way_to(wire.url, environment)
        attempt = SimpleNamespace(reused=False)

        async def send(session: aiohttp.ClientSession) -> aiohttp.ClientResponse:
            url = URL(wire.url)
            return await session.post(
                url,
                # aiohttp sends a BytesIO in chunks, so a large body doesn't block the event loop.
                data=io.BytesIO(body),
                # aiohttp refuses this header beside a password in the URL.
                headers={n: v for n, v in wire.headers.items() if not (url.user and n == "Authorization")},
                proxy=proxy,
                ssl=context,
                allow_redirects=False,
                trace_request_ctx=attempt,
            )

        began = time.monotonic()
        try:
            return await send(self._pooled)
        except aiohttp.ClientConnectionError:
            # A server may close an idle connection just as it is reused, so retry once outside the pool.
            # That failure is immediate. After a later one the call may have been billed, so it is raised.
            if not attempt.reused or time.monotonic() - began >= _STALE_SECONDS:
                raise
            return await send(self._unpooled)
        except ValueError as error:
            detail = "its URL, its proxy's URL or a variable that becomes a header is malformed"
            raise RouteError(ErrorKind.UNSENDABLE, detail) from error

    async def _context(self, trust: TlsFiles) -> ssl.SSLContext:
        async with self._loading:
            if trust not in self._contexts:
                self._contexts[trust] = await asyncio.to_thread(tls_context, trust)
            return self._contexts[trust]


class _BatchingReader:
    """Reads a fast stream in batches, since waking for a chunk costs twenty times what reading it does."""

    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response
        self._quick = 0

    async def next(self) -> bytes:
        content = self._response.content
        if self._quick >= _QUICK_READS:
            if data := content.read_nowait():
                return data
            await self._gather()
        began = time.monotonic()
        data = await content.readany()
        self._quick = self._quick + 1 if time.monotonic() - began < _QUICK_SECONDS else 0
        return data

    async def _gather(self) -> None:
        connection = self._response.connection
        if connection and (transport := connection.transport) and transport.is_reading():
            transport.pause_reading()
            try:
                await asyncio.sleep(_GATHER_SECONDS)
            finally:
                if not transport.is_closing():
                    transport.resume_reading()


def _session(connector: aiohttp.TCPConnector) -> aiohttp.ClientSession:
    async def note_reuse(_: object, context: SimpleNamespace, __: object) -> None:
        context.trace_request_ctx.reused = True

    trace = aiohttp.TraceConfig()
    trace.on_connection_reuseconn.append(note_reuse)
    return aiohttp.ClientSession(
        connector=connector,
        headers=_HEADERS,
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS),
        trace_configs=[trace],
        # Gateways send long cookies and policies.
        max_field_size=2**16,
    )


async def _drain(response: aiohttp.ClientResponse) -> None:
    """Wait briefly for the end of the body. Until then the connection can't be reused."""
    if not response.content.is_eof():
        with suppress(aiohttp.ClientError, OSError):
            async with asyncio.timeout(_LAST_BYTES_SECONDS):
                await response.content.wait_eof()


async def _status_error(response: aiohttp.ClientResponse) -> RouteError:
    status, headers = response.status, response.headers
    if status < 400:
        location = headers.get("Location", "").partition("?")[0]
        return RouteError(
            ErrorKind.STATUS, f"it redirects to {location}. If you trust that, set base_url", status
        )
    return http_error(status, (await _start_of(response, _MAX_ERROR_BYTES)).decode(errors="replace"), headers)


async def _start_of(response: aiohttp.ClientResponse, size: int) -> bytes:
    data = b""
    with suppress(aiohttp.ClientError, OSError):
        while len(data) < size and (more := await response.content.read(size)):
            data += more
    return data


def _describe(error: BaseException) -> str:
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the proxy answered HTTP {error.status}"
    if isinstance(error, aiohttp.ClientPayloadError | aiohttp.ServerDisconnectedError):
        return "the connection was closed"
    if isinstance(error, aiohttp.ClientResponseError):
        return "the answer is not valid HTTP"
    if isinstance(error, aiohttp.ClientConnectorError):
        error = error.os_error
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted: {error.verify_message.rstrip('.')}"
    if isinstance(error, ConnectionError) and error.errno:
        return os.strerror(error.errno)
    return getattr(error, "strerror", None) or str(error)
