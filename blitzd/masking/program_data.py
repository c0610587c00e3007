"""Logins in the folder of a program that Blitz does not know, where a file's name and form tell nothing.

Closing its data files would break the program, so they are searched instead. Call this in a thread.
"""

import os
import re
import stat
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from operator import attrgetter

from blitzd.masking.detection import Secret, obvious_secrets, passwords_in, secrets_in_text
from blitzd.masking.files import is_template, may_hold_secrets

# Code, manuals, media, archives, lock files and certificates.
_NOT_DATA = re.compile(
    r"""
    .*\.( [cm]?[jt]sx? | py[ci]? | rb | p[lm] | lua | el | vim | php | (ba|z|fi)?sh | ps1 | bat | go | rs
        | java | class | kt | swift | cs | [ch](pp|c)? | tcl | so(\.\d+)* | [ao] | dylib | dll | jar | wasm
        | node | map | md | rst | html? | s?css | [mp]o | png | jpe?g | gif | svg | ico | webp | [ot]tf
        | woff2? | mp[34] | pdf | zip | t?gz | xz | zst | lock | sum | crt | cer | pub )
    | package(-lock)?\.json | licen[cs]e.*
    """,
    re.VERBOSE | re.IGNORECASE,
)
# A size in bytes -> how many old files up to that size are taken. Each run reads them before its first step.
_MAX_FILES = {4 * 1024: 1000, 64 * 1024: 20}

_TOKEN = re.compile(r"[A-Za-z0-9_+/-]{20,}")
_SHORT_TOKEN = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w+/=-]{8,19}")
# As around the hash in `acme-linux-amd64-HASH/bin`.
_PLAIN_PART = re.compile(r"(?:^|[_/-])(?:(?=[a-f]*+[g-z])[a-z]{3,}+\d{,2}|x86_64)(?=[_/-]|$)")
_CHANGE_OF_KIND = re.compile(r"[a-z](?=[A-Z\d])|[A-Z](?=\d)|\d(?=[A-Za-z])")
_SYLLABLES = re.compile(r"(?=[A-Za-z]{,3}[aeiouy])[A-Za-z][a-z]{3,}")
_UUID = re.compile(r"(?i)[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}")
_CHECKSUM = re.compile(
    r"(?i)(sha\d*|md5|sums?|hash(es)?|digest|integrity|etag|commit|rev|revision|version|build|release)"
    r"(?![a-z])[^\s\w]*+\s*+\W*+$"
)
# A program's records may name the project's commits, and some tokens look the same.
_COMMIT = re.compile(r"\b[\da-f]{40}\b")
_LOGIN = re.compile(r"(?i)auth|login|session|token|key|secret|cred")
_MAX_LABEL = 40
# A file with more random words than this is a table of checksums, or encoded data.
_MAX_TOKENS = 20


class DataFiles:
    """Picks the small data files of one program: the first old ones that are asked for, and all new ones."""

    def __init__(self) -> None:
        # File times lag behind the clock.
        self._began = time.time() - 1
        self._room = Counter(_MAX_FILES)

    def names_in(self, folder: str) -> list[str]:
        with suppress(OSError), os.scandir(folder) as entries:
            if self._room.total() or os.stat(folder).st_ctime >= self._began:  # noqa: PTH116
                return [each.name for each in sorted(entries, key=attrgetter("name")) if self._picks(each)]
        return []

    def _picks(self, entry: os.DirEntry[str]) -> bool:
        if _NOT_DATA.fullmatch(entry.name) or is_template(entry.name):
            return False
        try:
            info = entry.stat(follow_symlinks=False)
        except OSError:
            return False
        size = next((size for size in _MAX_FILES if info.st_size <= size), None)
        if not (size and stat.S_ISREG(info.st_mode)) or info.st_mode & stat.S_IXUSR:
            return False
        if info.st_ctime >= self._began:
            return True
        has_room = self._room[size] > 0
        self._room[size] -= has_room
        return has_room


def secrets_in_data(path: str, text: str) -> Iterator[Secret]:
    name = path.rpartition("/")[2]
    if may_hold_secrets(path):
        yield from secrets_in_text(path, text)
    if _NOT_DATA.fullmatch(name):
        return
    yield from obvious_secrets(text)
    yield from passwords_in(text)
    if _LOGIN.search(name) and _SHORT_TOKEN.fullmatch(text.strip()):
        yield Secret(name, text.strip())
    tokens = dict.fromkeys(_random_words(name, text))
    if len(tokens) <= _MAX_TOKENS and not _CHECKSUM.search(name.rpartition(".")[0] or name):
        yield from (Secret(name, token) for token in tokens)


def _random_words(file_name: str, text: str) -> Iterator[str]:
    for token in _TOKEN.finditer(text):
        label = text[max(token.start() - _MAX_LABEL, 0) : token.start()]
        for part in filter(_is_random, _PLAIN_PART.split(token[0])):
            is_commit = _COMMIT.search(part) and not _LOGIN.search(f"{file_name} {label}")
            if not (is_commit or _CHECKSUM.search(label)):
                yield part


def _is_random(part: str) -> bool:
    """Names and paths are made of words, and seldom go from letters to digits or capitals."""
    if not (_TOKEN.fullmatch(part) and re.search(r"\d", part)):
        return False
    if not part.islower() and 2 * len("".join(_SYLLABLES.findall(part))) > len(part):
        return False
    longest_mean_run = 8 if part.isalnum() else 5
    return bool(_UUID.search(part)) or longest_mean_run * len(_CHANGE_OF_KIND.findall(part)) >= len(part)
