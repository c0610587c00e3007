"""Starting and ending the child process."""

import asyncio
import logging
import os
import socket
import sys
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager, suppress

from blitzd.models.failures import redact
from blitzd.process.tree import marked

log = logging.getLogger(__name__)

_FIXED_VARIABLES = {
    "LITELLM_OFFLINE_MODE": "true",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    # In its default mode litellm loads .env files.
    "LITELLM_MODE": "PRODUCTION",
    "HF_HUB_OFFLINE": "1",
    "PYTHONUNBUFFERED": "1",
}
# All that the child gets of the daemon's own environment: what this Python needs to run.
_INTERPRETER_VARIABLES = (
    "PYTHONPATH",
    "PYTHONHOME",
    "PYTHONUSERBASE",
    "LD_LIBRARY_PATH",
    "DYLD_LIBRARY_PATH",
)


@asynccontextmanager
async def worker_process(
    environment: Mapping[str, str], secrets: Collection[str]
) -> AsyncIterator[socket.socket]:
    """Yields a socket to a new child. Exit the block once the child closes it, or cancel to kill it."""
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            process = await _spawn(theirs, environment)
        assert process.stdout is not None
        output = asyncio.create_task(_log(process.stdout, secrets))
        try:
            yield ours
            # Give the child's last output time to reach the log, since it says why the child exited.
            await asyncio.wait([output], timeout=1)
            log.warning("Model process %d ended unasked.", process.pid)
        finally:
            output.cancel()
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()


async def _spawn(connection: socket.socket, environment: Mapping[str, str]) -> asyncio.subprocess.Process:
    inherited = {name: os.environ[name] for name in _INTERPRETER_VARIABLES if name in os.environ}
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", "blitzd.models.litellm_route.worker", str(connection.fileno())),
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
        pass_fds=[connection.fileno()],
        cwd="/",
        env=marked({**environment, **inherited, **_FIXED_VARIABLES}),
        # Ctrl+C at a daemon in the foreground is for the daemon alone.
        start_new_session=True,
    )
    log.info("Started model process %d.", process.pid)
    return process


async def _log(output: asyncio.StreamReader, secrets: Collection[str]) -> None:
    while not output.at_eof():
        # A line past the reader's limit is a dump of a request, and is dropped.
        with suppress(ValueError):
            if line := (await output.readline()).decode(errors="replace").rstrip():
                log.warning("litellm: %s", redact(line, secrets))
