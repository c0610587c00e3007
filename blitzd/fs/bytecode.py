"""Python runs its cached bytecode while the source has the same size and whole second, even after an edit."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path

# As in `shop.cpython-311.opt-1.pyc` and `test_shop.cpython-311-pytest-8.3.4.pyc`.
_BYTECODE = re.compile(r"(.+?)\.[a-z]+-?\d\d.*\.pyc")


def drop_stale_bytecode(changed: Iterable[Path]) -> None:
    """Delete the bytecode that Python may mistake for that of these files' new content."""
    sources: defaultdict[Path, dict[str, Path]] = defaultdict(dict)
    for path in changed:
        if path.suffix == ".py":
            sources[path.parent][path.stem] = path
    for folder, by_module in sources.items():
        with suppress(OSError), ExitStack() as stack:
            cache = os.open(folder / "__pycache__", os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            stack.callback(os.close, cache)
            for name in os.listdir(cache):  # noqa: PTH208
                if (found := _BYTECODE.fullmatch(name)) and found[1] in by_module:
                    _drop_if_stale(cache, name, by_module[found[1]])


def _drop_if_stale(cache: int, name: str, source: Path) -> None:
    with suppress(OSError):
        info = source.stat()
        if int(info.st_mtime) <= os.stat(name, dir_fd=cache).st_mtime <= info.st_ctime:
            os.unlink(name, dir_fd=cache)
