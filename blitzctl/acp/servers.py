"""The MCP servers that an editor passes for a session."""

import json
from collections.abc import Sequence
from typing import Any

from blitz.words import MCP_SERVERS_VARIABLE


def server_variables(servers: Sequence[Any]) -> dict[str, str]:
    """The servers as a variable of the caller's environment, whose secrets the daemon does not store."""
    entries = {server.name: _entry(server) for server in servers}
    return {MCP_SERVERS_VARIABLE: json.dumps({"mcpServers": entries})} if entries else {}


def _entry(server: Any) -> dict[str, object]:
    if hasattr(server, "command"):
        return {"command": server.command, "args": server.args, "env": {e.name: e.value for e in server.env}}
    headers = {each.name: each.value for each in getattr(server, "headers", ())}
    return {"type": server.type, "url": getattr(server, "url", ""), "headers": headers}
