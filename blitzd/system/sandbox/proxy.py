"""An HTTP proxy: the one way out of a session's offline network, to the listed hosts only."""

import asyncio
import contextlib
import socket
from asyncio import StreamReader, StreamWriter
from collections.abc import Sequence
from urllib.parse import urlsplit

from blitzd.system.sandbox.hosts import listed, may_lead_to

_OPENING_SECONDS = 30
_MOST_CONNECTIONS = 256
_CHUNK_BYTES = 64 * 1024
_NOT_FORWARDED = ("host:", "connection:", "keep-alive:", "proxy-")


class _RefusedError(Exception):
    def __init__(self, status: int, reason: str) -> None:
        self.response = (
            f"HTTP/1.1 {status} {reason}\r\nContent-Type: text/plain\r\nContent-Length: {len(reason) + 1}\r\n"
            f"Connection: close\r\n\r\n{reason}\n"
        ).encode("ascii", "replace")


class Proxy:
    def __init__(self) -> None:
        self.hosts: Sequence[str] = ()
        self.refusals = 0
        self.last_refused = ""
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
        if len(self._connections) >= _MOST_CONNECTIONS:
            writer.close()
            return
        connection = asyncio.create_task(self._handle(reader, writer))
        self._connections.add(connection)
        connection.add_done_callback(self._connections.discard)
        connection.add_done_callback(lambda _: writer.close())

    async def _handle(self, reader: StreamReader, writer: StreamWriter) -> None:
        try:
            host, port, head = await _request(reader)
            far_reader, far_writer = await self._connect(host, port)
        except _RefusedError as refusal:
            writer.write(refusal.response)
            return
        with contextlib.closing(far_writer):
            if head:
                far_writer.write(head)
            else:
                writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
            sending = asyncio.create_task(_copy(reader, far_writer))
            try:
                await _copy(far_reader, writer)
            finally:
                sending.cancel()

    async def _connect(self, host: str, port: int) -> tuple[StreamReader, StreamWriter]:
        # Before the look-up, which would itself carry the name out.
        if not listed(self.hosts, host, port):
            self.refusals += 1
            self.last_refused = f"{host}:{port}"
            raise _RefusedError(
                403, f"{host}:{port} is not among the hosts of Blitz's [sandbox] network setting"
            )
        with contextlib.suppress(OSError, UnicodeError):
            async with asyncio.timeout(_OPENING_SECONDS):
                found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
            addresses = [str(each[4][0]) for each in found if may_lead_to(host, str(each[4][0]))]
            if not addresses:
                raise _RefusedError(
                    403, f"{host} leads to a local address, which [sandbox] network must name"
                )
            for address in addresses:
                with contextlib.suppress(OSError):
                    async with asyncio.timeout(_OPENING_SECONDS / len(addresses) + 2):
                        return await asyncio.open_connection(address, port)
        raise _RefusedError(502, f"Blitz's proxy could not reach {host}:{port}")


async def _request(reader: StreamReader) -> tuple[str, int, bytes]:
    """The host and port, and the head to send there, which for a tunnel is empty."""
    try:
        async with asyncio.timeout(_OPENING_SECONDS):
            first, *headers = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").split("\r\n")[:-2]
        method, target, version = first.split(" ")
        url = urlsplit(f"//{target}" if method == "CONNECT" else target)
        if url.hostname and url.hostname.isprintable() and method == "CONNECT":
            return url.hostname, url.port or 443, b""
        if url.hostname and url.hostname.isprintable() and url.scheme == "http":
            lines = [
                f"{method} {url.path or '/'}{'?' * bool(url.query)}{url.query} {version}",
                f"Host: {url.netloc.rpartition('@')[2]}",
                # The client's next request may be for another host.
                "Connection: close",
                *(header for header in headers if not header.lower().startswith(_NOT_FORWARDED)),
            ]
            return url.hostname, url.port or 80, "\r\n".join([*lines, "", ""]).encode("latin-1")
    except (OSError, EOFError, ValueError, asyncio.LimitOverrunError):
        pass
    raise _RefusedError(400, "Blitz's proxy takes CONNECT and http:// requests")


async def _copy(reader: StreamReader, writer: StreamWriter) -> None:
    try:
        while data := await reader.read(_CHUNK_BYTES):
            writer.write(data)
            await writer.drain()
        writer.write_eof()
    except OSError:
        writer.close()
