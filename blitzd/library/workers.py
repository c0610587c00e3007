"""Worker files."""

from blitz.paths import Home
from blitz.v1.permission_service_pb2 import Grant
from blitzd.system.workspace import Shell


def worker_grants(home: Home, shell: Shell) -> list[Grant]:
    """What the project's workers ask for that takes trust. It blocks."""
    return []
