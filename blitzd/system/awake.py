"""Keeping the machine from idle sleep."""

import asyncio
import logging
import shutil
import sys
from asyncio.subprocess import DEVNULL, PIPE
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

logger = logging.getLogger(__name__)

_INHIBITOR = (
    ["caffeinate", "-i"]
    if sys.platform == "darwin"
    else ["systemd-inhibit", "--what=idle", "--who=Blitz", "--why=An agent is at work"]
)


@asynccontextmanager
async def kept_awake() -> AsyncIterator[None]:
    """Where the system has no way to, nothing happens."""
    process = None
    if program := shutil.which(_INHIBITOR[0]):
        try:
            # It lasts until its input closes, so it can't outlive the daemon.
            process = await asyncio.create_subprocess_exec(
                program, *_INHIBITOR[1:], "cat", stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL
            )
        except OSError as error:
            logger.warning("can't keep the machine awake: %s", error)
    try:
        yield
    finally:
        if process and process.stdin:
            process.stdin.close()
