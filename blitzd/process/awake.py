"""Keeping the machine from idle sleep."""

import asyncio
import logging
import shutil
import sys
from asyncio.subprocess import DEVNULL, PIPE
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

logger = logging.getLogger(__name__)

_WHY = "An agent is at work"
# GNOME suspends by a timer of its own, which heeds its session's inhibitors. Its "idle" would also keep the
# screen from locking. logind's "sleep" would refuse a suspend that the user asks for.
_INHIBITORS = (
    [["caffeinate", "-i"]]
    if sys.platform == "darwin"
    else [
        ["gnome-session-inhibit", "--inhibit", "suspend", "--app-id", "Blitz", "--reason", _WHY],
        ["systemd-inhibit", "--what=idle", "--who=Blitz", f"--why={_WHY}"],
    ]
)


@asynccontextmanager
async def kept_awake() -> AsyncIterator[None]:
    """Inhibit idle sleep during the block. Does nothing on a system with no inhibitor."""
    holding = asyncio.create_task(_hold())
    try:
        yield
    finally:
        holding.cancel()


async def _hold() -> None:
    """Use the first inhibitor that works. One that doesn't, as GNOME's outside GNOME, exits at once."""
    for name, *options in _INHIBITORS:
        if not (program := shutil.which(name)):
            continue
        try:
            # `cat` runs until its input closes, so the inhibitor can't outlive the daemon.
            process = await asyncio.create_subprocess_exec(
                program, *options, "cat", stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL
            )
        except OSError as error:
            logger.warning("can't keep the machine awake: %s", error)
            continue
        try:
            await process.wait()
        finally:
            if process.stdin:
                process.stdin.close()
