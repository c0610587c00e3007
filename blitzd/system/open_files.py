"""The limit on open files: a high one for the daemon, and the usual one for commands."""

import resource
from collections.abc import Sequence
from contextlib import suppress

# macOS refuses a soft limit over this, whatever the hard one is.
DAEMON_OPEN_FILES = 10240
# select() can't take a higher descriptor, and programs that use it count on the limit to keep those away.
_SELECT_LIMIT = 1024


class OpenFilesLimit:
    def __init__(self) -> None:
        self._for_commands: int | None = None

    def raise_for_daemon(self) -> None:
        """Each run holds sockets, pipes and namespaces, and launchd starts the daemon with 256."""
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = DAEMON_OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, DAEMON_OPEN_FILES)
        if soft != resource.RLIM_INFINITY and soft < wanted:
            with suppress(OSError, ValueError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
                self._for_commands = min(max(soft, _SELECT_LIMIT), wanted)

    def lowered_for(self, argv: Sequence[str]) -> list[str]:
        """`argv`, which begins with bash, made to run under the limit for commands."""
        if self._for_commands is None:
            return list(argv)
        # A shell does it, because Python code between fork and exec is unsafe beside threads.
        return [argv[0], "-pc", f'ulimit -Sn {self._for_commands}; exec "$@"', "blitz", *argv]


open_files = OpenFilesLimit()
"""One for the process, as the limit is."""
