"""gRPC settings that clients and the daemon share. Import this before anything else that imports grpc."""

import os
from pathlib import Path
from urllib.parse import quote

# gRPC reads these once, as it loads. Its fork handlers and logs would leak into children and stderr.
_QUIET = {"GRPC_ENABLE_FORK_SUPPORT": "0", "GRPC_VERBOSITY": "NONE"}
_ADDED = {name: value for name, value in _QUIET.items() if name not in os.environ}
os.environ.update(_ADDED)

MAX_SCHEMA_BYTES = 256 * 1024
MAX_PROMPT_BYTES = 8 * 2**20
MAX_MESSAGE_BYTES = 128 * 2**20

OPTIONS = [
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.max_send_message_length", MAX_MESSAGE_BYTES),
]


def address(socket: Path) -> str:
    return f"unix:{quote(bytes(socket))}"


def own_environment() -> dict[str, str]:
    """This process's environment as the user set it."""
    return {name: value for name, value in os.environ.items() if name not in _ADDED}
