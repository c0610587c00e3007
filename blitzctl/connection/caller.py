"""What a client adds to its requests: its directory and environment, and idempotency keys."""

import os
from pathlib import Path

from blitz.errors import UsageError
from blitz.text import sendable
from blitz.transport import own_environment
from blitz.v1.types_pb2 import Caller


def this_caller(directory: Path | None = None) -> Caller:
    try:
        where = str((directory or Path.cwd()).absolute())
    except FileNotFoundError:
        raise UsageError("the current folder no longer exists. Change to one that does.") from None
    if sendable(where) != where:
        raise UsageError(f"the path of {where} is not UTF-8. Rename that folder.")
    return Caller(directory=where, env={sendable(k): sendable(v) for k, v in own_environment().items()})


def new_key() -> str:
    return os.urandom(16).hex()
