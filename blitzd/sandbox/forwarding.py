"""Letting programs on the machine, such as the user's browser, reach a port in a session's own network."""

import os
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from blitz.errors import ConflictError, UsageError
from blitzd.sandbox.proxy import PortForwarder
from blitzd.sandbox.sandbox import SandboxSession

_PORTS = range(2**16)


@asynccontextmanager
async def forwarding(
    sandbox: SandboxSession, run: str, port: int, local_port: int | None
) -> AsyncIterator[tuple[int, list[str]]]:
    """The port on the machine's loopback, and any warnings."""
    if not port or port not in _PORTS or (local_port or 0) not in _PORTS:
        raise UsageError("a port is a number from 1 to 65535.")
    if not sandbox.has_own_network:
        raise ConflictError(
            f"{run} has no sandboxed network of its own now. A server that it started with the network, or "
            f"without the sandbox, is at http://127.0.0.1:{port}/ already. Any other has ended with its run."
        )
    forwarder, warnings = PortForwarder(port, sandbox.new_socket), []
    if trial := await forwarder.connect():
        trial[1].close()
    else:
        warnings.append(f"Nothing listens on port {port} in the sandbox of {run} yet.")
    listener = _listener([port, 0] if local_port is None else [local_port])
    await forwarder.serve(listener)
    try:
        yield listener.getsockname()[1], warnings
    finally:
        await forwarder.close()


def _listener(ports: list[int]) -> socket.socket:
    """On the first of the ports that is free."""
    try:
        return socket.create_server(("127.0.0.1", ports[0]))
    except OSError as error:
        if ports[1:]:
            return _listener(ports[1:])
        cause = os.strerror(error.errno or 0)
        raise ConflictError(f"can't listen on port {ports[0]}: {cause}. Choose another.") from None
