"""Which files of a program that Blitz does not know are read for logins. Call it in a thread."""

import os
import re
import stat
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto
from operator import attrgetter

from blitzd.fs.code_files import is_code

# Manuals, media, archives, lock files and certificates.
_NOT_DATA = re.compile(
    r"""
    .*\.( map | md | rst | html? | s?css | [mp]o | png | jpe?g | gif | svg | ico | webp | [ot]tf | woff2?
        | mp[34] | pdf | zip | t?gz | xz | zst | lock | sum | crt | cer | pub )
    | package-lock\.json | licen[cs]e.*
    """,
    re.VERBOSE | re.IGNORECASE,
)
_LOGIN = re.compile(
    r"(?i)auth(?!ors?\b)|login|session|token|key|secret|cred|cookie|password|access|refresh|netrc"
    r"|(?<![a-z])(api|pat|sid)(?![a-z])"
)

_MAX_BYTES = 64 * 1024
_SMALL_BYTES = 4 * 1024


class _Share(Enum):
    """Each has room of its own, so that a full cache can't crowd out a login."""

    NAMED_LIKE_A_LOGIN = auto()
    NEW = auto()
    OTHER = auto()


# A run reads these before its first step, and looks at their times at each step.
_MAX_SMALL_FILES = {_Share.NAMED_LIKE_A_LOGIN: 200, _Share.NEW: 200, _Share.OTHER: 600}
_MAX_LARGE_FILES = 10


def is_data(name: str) -> bool:
    return not (is_code(name) or _NOT_DATA.fullmatch(name))


def suggests_login(label: str) -> bool:
    return bool(_LOGIN.search(label))


def is_named_like_a_login(path: str) -> bool:
    """Going by its own name, and by its folder's."""
    return any(map(suggests_login, path.split("/")[-2:]))


class DataFiles:
    """Picks one program's files, as long as there is room."""

    def __init__(self, is_closed: Callable[[str], bool]) -> None:
        self._is_closed = is_closed
        # File times lag behind the clock.
        self._began = time.time() - 1
        self._picked: set[str] = set()
        self._taken: Counter[tuple[_Share, bool]] = Counter()

    def more_in(self, folder: str) -> list[str]:
        """The names of the files that were not picked before."""
        with suppress(OSError), os.scandir(folder) as entries:
            return [each.name for each in sorted(entries, key=attrgetter("name")) if self._pick(each)]
        return []

    def _pick(self, entry: os.DirEntry[str]) -> bool:
        if entry.path in self._picked or not (is_data(entry.name) or suggests_login(entry.name)):
            return False
        try:
            info = entry.stat(follow_symlinks=False)
        except OSError:
            return False
        is_program = info.st_mode & stat.S_IXUSR and not suggests_login(entry.name)
        if is_program or not stat.S_ISREG(info.st_mode) or info.st_size > _MAX_BYTES:
            return False
        if self._is_closed(entry.path):
            return False
        shares = {
            _Share.NAMED_LIKE_A_LOGIN: is_data(entry.name) and is_named_like_a_login(entry.path),
            _Share.NEW: info.st_ctime >= self._began,
            _Share.OTHER: True,
        }
        is_small = info.st_size <= _SMALL_BYTES
        for share in filter(shares.get, _Share):
            if self._taken[share, is_small] < (_MAX_SMALL_FILES[share] if is_small else _MAX_LARGE_FILES):
                self._taken[share, is_small] += 1
                self._picked.add(entry.path)
                return True
        return False
