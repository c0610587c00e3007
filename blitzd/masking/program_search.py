"""Searching all the data that is open in the folder of a program that Blitz does not know.

It has no limit of its own, so that nothing is both open and unsearched. Call it in a thread.
"""

import os
import re
import threading
from collections.abc import Callable, Collection, Hashable, Iterator
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import NamedTuple

from blitzd.fs.file_kinds import is_data
from blitzd.fs.files import start_of
from blitzd.fs.paths import has_any
from blitzd.fs.stamps import Stamp, cache_key, has_changed, is_settled, stamp_of
from blitzd.masking.detection import Secret
from blitzd.masking.files import may_hold_secrets
from blitzd.masking.program_data import secrets_in_code, secrets_in_data, suggests_login
from blitzd.masking.reading import secrets_in_file

_PACKAGES = re.compile(
    r"/(node_modules|site-packages|__pycache__|(lib|lib64|share)/(python\d\.\d+|perl5|ruby))$"
)
_SHELL_SCRIPTS = (".sh", ".bash", ".zsh", ".fish")
_REMEMBERED = 200_000


class _Listing(NamedTuple):
    files: list[str]
    folders: list[str]


class ProgramSearch:
    def __init__(self, root: Path) -> None:
        self._root = str(root)
        self._searched: dict[str, Stamp | None] = {}
        self._entered = {self._root}

    def new_secrets(
        self, is_closed: Callable[[str], bool], tracked_files: Callable[[Path], Collection[str]]
    ) -> Iterator[tuple[Path, Secret]]:
        """Those in the files that are new, or that have changed or opened since the last call."""
        tracked = cache(partial(tracked_files, Path(self._root)))
        for file in self._files(is_closed):
            if (file not in self._searched and is_closed(file)) or not has_changed(file, self._searched):
                continue
            # A value from a closed file must not be known, or masking would confirm guesses at it.
            if is_closed(os.path.realpath(file) if os.path.islink(file) else file):  # noqa: PTH114
                del self._searched[file]
            else:
                with _lock_of(self._root):
                    found = _secrets_in(file, self._searched[file], file in tracked())
                yield from ((Path(file), secret) for secret in found)

    def _files(self, is_closed: Callable[[str], bool]) -> Iterator[str]:
        folders = [self._root]
        while folders:
            if (folder := folders.pop()) in self._entered or not is_closed(folder):
                self._entered.add(folder)
                key = cache_key(stamp_of(folder))
                listing = _remembered_listing(folder, key) if key else _listing(folder)
                yield from listing.files
                folders += reversed(listing.folders)


def _listing(folder: str) -> _Listing:
    """The paths to search, in order, so that a value has the same marker in each run."""
    try:
        with os.scandir(folder) as entries:
            is_folder = {each.name: each.is_dir(follow_symlinks=False) for each in entries}
    except OSError:
        return _Listing([], [])
    is_clone, found = ".git" in is_folder, _Listing([], [])
    for name in sorted(is_folder):
        path = f"{folder}/{name}"
        if not is_folder[name]:
            found.files.extend([path] if _may_hold_login(path, name) else [])
        elif name == ".git":
            found.files.append(f"{path}/config")
        elif not _is_built(path, is_clone):
            found.folders.append(path)
    return found


def _may_hold_login(file: str, name: str) -> bool:
    return is_data(name) or name.endswith(_SHELL_SCRIPTS) or suggests_login(name) or may_hold_secrets(file)


def _is_built(folder: str, in_clone: bool) -> bool:
    """Packages, an interpreter's library, or the cache of a compiler or linter."""
    is_cache = in_clone and has_any(Path(folder), "CACHEDIR.TAG")
    return is_cache or bool(_PACKAGES.search(folder))


@lru_cache(_REMEMBERED)
def _remembered_listing(folder: str, key: Hashable) -> _Listing:
    return _listing(folder)


@cache
def _lock_of(root: str) -> threading.Lock:
    """Without it, runs that start together would each read every file."""
    return threading.Lock()


def _secrets_in(file: str, stamp: Stamp | None, is_tracked: bool) -> tuple[Secret, ...]:
    return _remembered_secrets(file, is_tracked, stamp) if is_settled(stamp) else _read(file, is_tracked)


@lru_cache(_REMEMBERED)
def _remembered_secrets(file: str, is_tracked: bool, stamp: Stamp | None) -> tuple[Secret, ...]:
    """Spares each later run from reading the files that have not changed."""
    return _read(file, is_tracked)


def _read(file: str, is_tracked: bool) -> tuple[Secret, ...]:
    is_source = is_tracked or not is_data(file.rpartition("/")[2]) or _is_script(file)
    return tuple(secrets_in_file(file, secrets_in_code if is_source else secrets_in_data))


def _is_script(file: str) -> bool:
    return os.access(file, os.X_OK) and start_of(file, 2) == b"#!"
