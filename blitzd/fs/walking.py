"""Going through a workspace's files as git sees them: without `.git` and what `.gitignore` names."""

import contextlib
import fnmatch
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from blitzd.fs.files import open_regular
from blitzd.fs.git_folders import exclude_file
from blitzd.fs.globs import path_matches, split_pattern

_FILE_BYTES = 1024 * 1024
_TRAILING_SPACES = re.compile(r"(?<![\\ ]) +$")
_ESCAPED = re.compile(r"\\(.)")
# Git matches nothing with an empty step, a step of `.` as in `./build`, or a backslash that escapes nothing.
_NEVER_MATCHES = re.compile(r"//|(^|/)\.(/|$)|(?<!\\)(\\\\)*\\$")
_CLASSES = {
    "[:alnum:]": "0-9A-Za-z",
    "[:alpha:]": "A-Za-z",
    "[:digit:]": "0-9",
    "[:lower:]": "a-z",
    "[:upper:]": "A-Z",
    "[:xdigit:]": "0-9A-Fa-f",
}


@dataclass(frozen=True)
class _Rule:
    segments: list[str]
    name: re.Pattern[str]
    only_folders: bool
    ignores: bool


class IgnoreFile:
    def __init__(self, path: Path, depth: int) -> None:
        """The rules of one `.gitignore`, which apply from `depth` folders below the root."""
        self._depth = depth
        text = ""
        # Git too passes over a file that it can't read.
        with contextlib.suppress(OSError), open_regular(path) as file:
            text = file.read(_FILE_BYTES).decode("utf-8-sig", "surrogateescape")
        self._last_first = [rule for line in reversed(text.splitlines()) if (rule := _parse(line))]

    def ignores(self, names: list[str], is_folder: bool) -> bool | None:
        """Whether a path from the root is ignored, its folders being judged already. None if no rule fits."""
        name = names[-1]
        for rule in self._last_first:
            fits = rule.name.match(name) and (is_folder or not rule.only_folders)
            if fits and path_matches(rule.segments, names[self._depth :]):
                return rule.ignores
        return None


def _parse(line: str) -> _Rule | None:
    line = _TRAILING_SPACES.sub("", line)
    pattern = line.removeprefix("!").removesuffix("/")
    if line.startswith("#") or not pattern.strip(" /") or _NEVER_MATCHES.search(pattern):
        return None
    for posix, members in _CLASSES.items():
        pattern = pattern.replace(posix, members)
    pattern = _ESCAPED.sub(lambda m: f"[{m[1]}]" if m[1] in "*?[" else m[1], pattern.replace("[^", "[!"))
    segments = split_pattern(pattern)
    name = re.compile(fnmatch.translate(segments[-1]))
    return _Rule(segments, name, only_folders=line.endswith("/"), ignores=not line.startswith("!"))


@dataclass(frozen=True)
class Entry:
    path: str
    """Relative to the root. A folder's path ends with a slash."""
    is_link: bool

    @property
    def is_folder(self) -> bool:
        return self.path.endswith("/")


def walk(root: Path, folder: Path, enter: Callable[[str], bool] = lambda _: True) -> Iterator[Entry]:
    """What is under `folder`, depth first and by name, going into the folders that `enter` accepts.

    Links are listed and never followed. `folder` itself is gone through even if it is ignored.
    """
    rules, prefix = [IgnoreFile(exclude_file(root), 0)], ""
    for part in folder.relative_to(root).parts:
        rules.append(IgnoreFile(root / prefix / ".gitignore", prefix.count("/")))
        prefix += part + "/"
        if _ignored(rules, prefix):
            # Whatever ignores the folder may well ignore all that is in it.
            rules = []
    pending = _children(root, prefix, rules)
    while pending:
        entry, rules = pending.pop()
        yield entry
        if entry.is_folder and enter(entry.path):
            with contextlib.suppress(OSError):
                pending += _children(root, entry.path, rules)


def _children(root: Path, prefix: str, rules: list[IgnoreFile]) -> list[tuple[Entry, list[IgnoreFile]]]:
    """A folder's entries with their ignore rules, in reverse order, ready for a stack."""
    with os.scandir(root / prefix) as scan:
        found = sorted(scan, key=lambda each: each.name, reverse=True)
    if any(each.name == ".gitignore" and not each.is_symlink() for each in found):
        rules = [*rules, IgnoreFile(root / prefix / ".gitignore", prefix.count("/"))]
    entries = (
        Entry(prefix + each.name + ("/" if each.is_dir(follow_symlinks=False) else ""), each.is_symlink())
        for each in found
        if each.name != ".git"
    )
    return [(entry, rules) for entry in entries if not _ignored(rules, entry.path)]


def _ignored(rules: list[IgnoreFile], path: str) -> bool:
    names, is_folder = path.rstrip("/").split("/"), path.endswith("/")
    for file in reversed(rules):
        if (verdict := file.ignores(names, is_folder)) is not None:
            return verdict
    return False
