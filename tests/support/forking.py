"""Runs programs in forks of a Python that has loaded its libraries, which is most of a short call.

Each fork is a process with its own session, pipes and exit code. A client's own code loads anew in each.
The daemon's is loaded once, since that is nearly all of its start.
"""

import asyncio
import atexit
import os
import socket
import subprocess
import sys
from functools import cache

from tests.support import fork_server


async def run_forked(argv, env, cwd, *, forks_daemon):
    """The exit code, stdout and stderr of a Python script that has no input."""
    reading, writing = zip(os.pipe(), os.pipe(), os.pipe(), strict=True)
    daemons = [_server("blitzd").fileno()] if forks_daemon else []
    fork_server.send_order(_server("blitz"), argv, env, cwd, writing, *daemons)
    code, out, err = await asyncio.gather(*map(_read, reading))
    return int(code), out, err


def start_forked(argv, env):
    """Runs a client that starts a daemon, and blocks until it is done."""
    done = fork_server.run_order(_server("blitz"), argv, env, "/", _server("blitzd").fileno())
    assert done.returncode == 0, done.stdout


async def _read(descriptor):
    reader = asyncio.StreamReader()
    pipe, _ = await asyncio.get_running_loop().connect_read_pipe(
        lambda: asyncio.StreamReaderProtocol(reader), os.fdopen(descriptor, "rb", 0)
    )
    try:
        return await reader.read()
    finally:
        pipe.close()


@cache
def _server(program):
    ours, theirs = socket.socketpair()
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", fork_server.__file__, str(theirs.fileno()), program],
            env=fork_server.USUAL,
            cwd="/",
            pass_fds=[theirs.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    # It leaves when its socket closes.
    atexit.register(lambda: (ours.close(), process.wait(), process.stdout.close()))
    return ours
