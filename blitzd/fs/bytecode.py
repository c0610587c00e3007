"""Python runs its cached bytecode while the source has the same size and whole second, even after an edit."""

import os
from contextlib import ExitStack, suppress
from pathlib import Path


def drop_stale_bytecode(changed: Path) -> None:
    """If this is a Python file, delete the bytecode that Python may mistake for its new content's."""
    if changed.suffix != ".py":
        return
    with suppress(OSError), ExitStack() as stack:
        source = changed.stat()
        cache = os.open(changed.with_name("__pycache__"), os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        stack.callback(os.close, cache)
        for name in os.listdir(cache):  # noqa: PTH208
            if name.startswith(f"{changed.stem}.") and name.endswith(".pyc"):
                compiled = os.stat(name, dir_fd=cache).st_mtime
                if int(source.st_mtime) <= compiled <= source.st_ctime:
                    os.unlink(name, dir_fd=cache)
