"""The `acp` command, which serves an editor."""

import os
import stat

import click

from blitz.errors import UsageError
from blitzctl.commands.common import examples


@click.command(epilog=examples('acpx --agent "blitz acp" exec "explain this repository"'))
def acp() -> None:
    """Serve an editor over the Agent Client Protocol.

    Zed, a JetBrains IDE, Neovim or Emacs starts this command and talks to it on stdin and stdout. Its
    sessions are the daemon's, so terminals can join them, and runs go on when the editor closes.
    """
    if not all(stat.S_IFMT(os.fstat(fd).st_mode) in (stat.S_IFIFO, stat.S_IFSOCK) for fd in (0, 1)):
        raise UsageError(
            "`blitz acp` talks to an editor through pipes. "
            'In your editor, add an agent with the command "blitz" and the argument "acp".'
        )
    import asyncio

    from blitzctl.acp.agent import serve

    asyncio.run(serve())
