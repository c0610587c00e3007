"""The ways out of an offline network or a browser: an HTTP proxy that checks hosts, and forwarded ports."""

import asyncio
import contextlib
import ipaddress
import socket
from abc import ABC, abstractmethod
from asyncio import StreamReader, StreamWriter
from base64 import b64encode
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from hmac import compare_digest
from urllib.parse import SplitResult, unquote_to_bytes, urlsplit

from blitzd.core.errors import ToolError

_OPENING_SECONDS = 30
_MAX_CONNECTIONS = 256
_CHUNK_BYTES = 64 * 1024
_NOT_FORWARDED = ("host:", "connection:", "keep-alive:", "proxy-")

_LOOPBACK = ("localhost", "127.0.0.1", "::1", "0.0.0.0")


@dataclass(frozen=True)
class Route:
    addresses: Sequence[str]
    """The addresses that passed the check. The host name is not looked up again."""
    proxy: str | None = None
    """The URL of the user's own proxy, to go through instead."""


Check = Callable[[str, int, str], Awaitable[Route]]
"""(host, port, scheme) -> route. It refuses by raising ToolError."""


class RefusalError(Exception):
    def __init__(self, status: int, reason: str, headers: str = "") -> None:
        self.response = (
            f"HTTP/1.1 {status} {reason}\r\nContent-Type: text/plain\r\nContent-Length: {len(reason) + 1}\r\n"
            f"{headers}Connection: close\r\n\r\n{reason}\n"
        ).encode("ascii", "replace")


class _Server(ABC):
    def __init__(self) -> None:
        self._server: asyncio.Server | None = None
        self._connections: set[asyncio.Task[None]] = set()

    async def serve(self, listener: socket.socket) -> None:
        self._server = await asyncio.start_server(self._accept, sock=listener)

    async def close(self) -> None:
        if self._server:
            self._server.close()
        for connection in self._connections:
            connection.cancel()
        await asyncio.gather(*self._connections, return_exceptions=True)

    def _accept(self, reader: StreamReader, writer: StreamWriter) -> None:
        # The descriptors are the daemon's, so a command must not be able to use them up.
        if len(self._connections) >= _MAX_CONNECTIONS:
            writer.close()
            return
        connection = asyncio.create_task(self._handle(reader, writer))
        self._connections.add(connection)
        connection.add_done_callback(self._connections.discard)
        connection.add_done_callback(lambda _: writer.close())

    @abstractmethod
    async def _handle(self, reader: StreamReader, writer: StreamWriter) -> None: ...


class PortForwarder(_Server):
    """Forwards each connection to one port on a loopback: by default, the machine's."""

    def __init__(
        self, port: int, new_socket: Callable[[int], Awaitable[socket.socket]] | None = None
    ) -> None:
        """`new_socket` makes a socket of the given family in another network. It raises OSError."""
        super().__init__()
        self._port = port
        self._new_socket = new_socket

    async def connect(self) -> tuple[StreamReader, StreamWriter] | None:
        """None if nothing listens there."""
        for family, address in ((socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")):
            with contextlib.suppress(OSError), contextlib.ExitStack() as unless_connected:
                made = await self._new_socket(family) if self._new_socket else socket.socket(family)
                unless_connected.enter_context(made).setblocking(False)
                await asyncio.get_running_loop().sock_connect(made, (address, self._port))
                unless_connected.pop_all()
                return await asyncio.open_connection(sock=made)
        return None

    async def _handle(self, reader: StreamReader, writer: StreamWriter) -> None:
        if upstream := await self.connect():
            with contextlib.closing(upstream[1]):
                await asyncio.gather(_copy(reader, upstream[1]), _copy(upstream[0], writer))


class Proxy(_Server):
    def __init__(self, check: Check, login: str = "") -> None:
        """`login`, as `USER:PASSWORD`, protects a listener that other users of the machine can reach."""
        super().__init__()
        self._login = login
        self._check = check

    async def _handle(self, reader: StreamReader, writer: StreamWriter) -> None:
        try:
            request = await _request(reader)
            if self._login and not request.has_login(self._login):
                raise RefusalError(
                    407, "Proxy Authentication Required", 'Proxy-Authenticate: Basic realm="Blitz"\r\n'
                )
            route, upstream_reader, upstream_writer = await self._connect(request)
        except RefusalError as refusal:
            writer.write(refusal.response)
            return
        with contextlib.closing(upstream_writer):
            if route.proxy or request.method != "CONNECT":
                upstream_writer.write(request.head(route.proxy))
            else:
                writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
            sending = asyncio.create_task(_copy(reader, upstream_writer))
            try:
                await _copy(upstream_reader, writer)
            finally:
                sending.cancel()

    async def _connect(self, request: "Request") -> tuple[Route, StreamReader, StreamWriter]:
        with contextlib.suppress(OSError, ValueError):
            try:
                async with asyncio.timeout(_OPENING_SECONDS):
                    route = await self._check(request.host, request.port, request.url.scheme or "https")
            except ToolError as error:
                raise RefusalError(403, str(error)) from None
            addresses, port, secure = route.addresses, request.port, False
            if route.proxy:
                proxy = urlsplit(route.proxy)
                secure = proxy.scheme == "https"
                addresses, port = [proxy.hostname or ""], proxy.port or (443 if secure else 80)
            for address in addresses:
                with contextlib.suppress(OSError):
                    async with asyncio.timeout(_OPENING_SECONDS / len(addresses) + 2):
                        return route, *await asyncio.open_connection(address, port, ssl=secure or None)
        raise RefusalError(502, f"Blitz's proxy could not reach {request.host}:{request.port}")


@dataclass(frozen=True)
class Request:
    method: str
    url: SplitResult
    version: str
    headers: Sequence[str]
    host: str
    port: int

    def has_login(self, login: str) -> bool:
        wanted = b"Basic " + b64encode(login.encode())
        given = (header.partition(":") for header in self.headers)
        return any(
            name.lower() == "proxy-authorization" and compare_digest(value.strip().encode(), wanted)
            for name, _, value in given
        )

    def head(self, proxy: str | None) -> bytes:
        """The request line and headers to forward, to the host or to an upstream proxy."""
        url, authority = self.url, self.url.netloc.rpartition("@")[2]
        target = (url.path or "/") + (f"?{url.query}" if url.query else "")
        lines = [f"Host: {authority}"]
        if self.method == "CONNECT":
            target = authority
        else:
            target = f"http://{authority}{target}" if proxy else target
            # The client's next request may be for another host.
            lines.append("Connection: close")
            lines += [header for header in self.headers if not header.lower().startswith(_NOT_FORWARDED)]
        if proxy and (login := urlsplit(proxy).netloc.rpartition("@")[0]):
            lines.append(f"Proxy-Authorization: Basic {b64encode(unquote_to_bytes(login)).decode()}")
        return "\r\n".join([f"{self.method} {target} {self.version}", *lines, "", ""]).encode("latin-1")


async def _request(reader: StreamReader) -> Request:
    try:
        async with asyncio.timeout(_OPENING_SECONDS):
            first, *headers = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").split("\r\n")[:-2]
        method, target, version = first.split(" ")
        is_tunnel = method == "CONNECT"
        url = urlsplit(f"//{target}" if is_tunnel else target)
        if url.hostname and url.hostname.isprintable() and (is_tunnel or url.scheme == "http"):
            port = url.port or (443 if is_tunnel else 80)
            return Request(method, url, version, headers, url.hostname, port)
    except (OSError, EOFError, ValueError, asyncio.LimitOverrunError):
        pass
    raise RefusalError(400, "Blitz's proxy takes CONNECT and http:// requests")


async def _copy(reader: StreamReader, writer: StreamWriter) -> None:
    try:
        while data := await reader.read(_CHUNK_BYTES):
            writer.write(data)
            await writer.drain()
        writer.write_eof()
    except OSError:
        writer.close()


class HostListProxy(Proxy):
    """The proxy of a session's commands. It lets through only the hosts on the user's list."""

    def __init__(self) -> None:
        super().__init__(self._route)
        self.hosts: Sequence[str] = ()
        self.refusals = 0
        self.last_refused = ""

    async def _route(self, host: str, port: int, _scheme: str) -> Route:
        # Checked before the DNS look-up, which could itself leak data in the name.
        if not listed(self.hosts, host, port):
            self.refusals += 1
            self.last_refused = f"{host}:{port}"
            raise ToolError(f"{host}:{port} is not among the hosts of Blitz's [sandbox] network setting")
        found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
        addresses = [str(each[4][0]) for each in found if may_lead_to(host, str(each[4][0]))]
        if not addresses:
            raise ToolError(f"{host} leads to a local address, which [sandbox] network must name")
        return Route(addresses)


def listed(hosts: Sequence[str], host: str, port: int) -> bool:
    """An entry is a name, `*.` and a name, or an address; with no `:port` it stands for every port."""
    host = host.lower().removesuffix(".")
    return any(
        only in (None, port) and (host.endswith(name[1:]) if name.startswith("*.") else host == name)
        for name, only in map(_parse, hosts)
    )


def may_lead_to(host: str, address: str) -> bool:
    """A listed name's DNS must not point it at this machine, or at a cloud's metadata service."""
    parsed = ipaddress.ip_address(address)
    parsed = getattr(parsed, "ipv4_mapped", None) or parsed
    return host in (address, "localhost") or not (
        parsed.is_loopback or parsed.is_link_local or parsed.is_unspecified
    )


def no_proxy_names(hosts: Sequence[str]) -> list[str]:
    """The loopback names that bypass the proxy. A name in `hosts` means the machine's loopback instead."""
    taken = {name for name, _ in map(_parse, hosts)}
    return [name for name in _LOOPBACK if name not in taken]


def _parse(entry: str) -> tuple[str, int | None]:
    try:
        parts = urlsplit(f"//{entry}")
        return (parts.hostname or entry).removesuffix("."), parts.port
    except ValueError:
        return entry, None
