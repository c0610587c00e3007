"""The one way in which an agent's command line becomes a process."""

import os

from blitz.words import Access
from blitzd.core.errors import ToolError
from blitzd.system.command import Command, Launch, Unconfined
from blitzd.system.open_files import open_files
from blitzd.system.place import Place
from blitzd.system.sandbox.confined import Confined
from blitzd.system.sandbox.switching import Switching
from blitzd.system.watchdog import ResourceLimits, Watchdog, shared_temp
from blitzd.system.worktrees.link import InWorktree

# Linux takes at most 128 KiB in one argument.
_LINE_BYTES = 127 * 1024


def check_line(line: str) -> None:
    """Raise ToolError for a command line that no shell can be given."""
    try:
        encoded = os.fsencode(line)
    except UnicodeEncodeError:
        raise ToolError("The command is not valid Unicode. Write such bytes with printf.") from None
    if b"\0" in encoded:
        raise ToolError("A command can't hold a NUL character. Write it with printf '\\0'.")
    if len(encoded) > _LINE_BYTES:
        raise ToolError(
            f"The command is longer than {_LINE_BYTES >> 10} KiB. "
            "Write it, or its data, to a file with create_file, and run that."
        )


def start_command(
    place: Place,
    line: str,
    limits: ResourceLimits,
    *,
    access: Access = Access.SANDBOX,
    read_only: bool = False,
    background: bool = False,
    switching: Switching | None = None,
) -> Command:
    """The caller must see it end, stop it, or hand it to `place.processes`.

    In the sandbox, a `read_only` command can write only the temp folder.
    """
    check_line(line)
    # No other shell will do: the gate has judged the line as bash reads it.
    argv, link = open_files.lowered_for([place.bash, "-c", "--", line]), place.worktree
    launch: Launch = Unconfined(argv, place.root, place.env)
    temp = None
    if place.sandbox and access is not Access.HOST:
        temp = shared_temp(place.sandbox.session, place.sandbox.session.temp)
        launch = Confined(
            place.sandbox,
            argv,
            place.env,
            access,
            read_only=read_only,
            agents_repository=bool(link),
            switching=switching,
        )
    if link:
        launch = InWorktree(launch, link, unseal=access is not Access.HOST and not background)
    watchdog = Watchdog(limits, place.outputs.folder, temp)
    return Command(line, launch, place.outputs.spool(line), watchdog, background=background)
