"""The servers that one caller has."""

from blitz.paths import Home
from blitz.v1.permission_service_pb2 import Grant
from blitzd.system.workspace import Shell


def server_grants(home: Home, shell: Shell) -> list[Grant]:
    """What the project's .mcp.json asks for. It blocks."""
    return []
