"""Letting git switch the files that commands can't write, such as an agent's file.

Git would skip such a file and carry on, and the next `git commit -a` would revert it. So the file follows
HEAD, but only to a version from the user's own history. All of this blocks.
"""

import contextlib
import os
import re
import stat
import subprocess
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from blitzd.system import nofollow
from blitzd.system.git_folders import git_folders
from blitzd.system.paths import inside, inside_any, kind
from blitzd.system.process_marks import marked
from blitzd.system.programs import find_program

_SWITCHES = re.compile(
    r"\bgit\b[^;&|\n]*\s(checkout|switch|merge|pull|rebase|reset|cherry-pick|revert|bisect|am)(\s|$)"
)
_MAX_FILES = 1000
_MAX_BYTES = 16 * 1024 * 1024
_SECONDS = 60


class _File(NamedTuple):
    mode: int
    """As git has it."""
    content: bytes


def may_switch(line: str) -> bool:
    return bool(_SWITCHES.search(line))


@dataclass
class Switch:
    """Around one command."""

    workspace: Path
    guarded: Sequence[Path]
    """What commands can't write in the workspace, outside git's own folder."""
    env: Mapping[str, str]
    users_commits: set[str]
    """Tips of the history that no agent of this session has written. It is filled on first need."""
    notes: list[str] = field(default_factory=list)
    _head: str = ""
    _saved: dict[str, _File] = field(default_factory=dict)
    _thawed: Sequence[Path] = ()

    def begin(self, thaw: Sequence[Path]) -> Sequence[Path]:
        """Returns those of `thaw` that the command may write, since `end` can put them back."""
        self._head = self._git("rev-parse", "-q", "--verify", "HEAD").decode().strip()
        if not self.users_commits:
            self.users_commits.update(self._git("rev-parse", "--all").decode().split(), [self._head])
        names = list(islice(self._names_in(thaw), _MAX_FILES + 1))
        with contextlib.suppress(OSError):
            sizes = (os.lstat(self.workspace / name).st_size for name in names)
            if self._head and thaw and len(names) <= _MAX_FILES and sum(sizes) <= _MAX_BYTES:
                self._saved = {name: file for name in names if (file := self._on_disk(name))}
                self._thawed = thaw
        return self._thawed

    def end(self, *, has_fetched: bool) -> None:
        if not self._head:
            return
        if has_fetched:
            self.users_commits.update(self._git("rev-parse", "--remotes").decode().split())
        head = self._git("rev-parse", "-q", "--verify", "HEAD").decode().strip() or self._head
        old, new = self._entries(self._head, head), self._entries(head, self._head)
        moved = {name for name in old | new if old.get(name) != new.get(name)}
        known = self._known_blobs() if moved else set()
        # `git reset` moves HEAD and means to leave the files.
        last_move = self._git("log", "-g", "-1", "--no-show-signature", "--format=%gs") if moved else b""
        is_reset = last_move.startswith(b"reset:")
        for name in sorted({*moved, *self._saved, *self._names_in(self._thawed)}):
            now, is_thawed = self._on_disk(name), inside_any(self.workspace / name, self._thawed)
            before = self._saved.get(name) if is_thawed else now
            wanted = before
            if name in moved and _is_same(before, self._blob(old.get(name))):
                target = self._blob(new.get(name))
                if name in new and new[name][1] not in known:
                    self.notes.append(f"{name} was left as it was, since HEAD's version is not the user's.")
                elif _is_same(now, target):
                    wanted = now
                elif not is_reset:
                    wanted = target
                    self.notes.append(f"git could not switch {name}, so Blitz did. The switch is whole.")
            elif before != now:
                self.notes.append(f"commands can't change {name}, so it was put back.")
            if wanted != now:
                self._put(name, wanted)

    def _entries(self, commit: str, other: str) -> dict[str, tuple[int, str]]:
        """The mode and blob of each guarded file."""
        listed = b"" if commit == other else self._git("ls-tree", "-r", "-z", commit, "--", *self._names)
        rows = (os.fsdecode(row).partition("\t") for row in listed.split(b"\0") if b" blob " in row)
        return {name: (int(about.split()[0], 8), about.split()[2]) for about, _, name in rows}

    def _known_blobs(self) -> set[str]:
        tips = "".join(f"{tip}\n" for tip in self.users_commits if tip)
        options = ("--objects", "--no-object-names", "--full-history", "--ignore-missing", "--stdin")
        return set(self._git("rev-list", *options, "--", *self._names, input=tips).decode().split())

    def _blob(self, entry: tuple[int, str] | None) -> _File | None:
        return _File(entry[0], self._git("cat-file", "blob", entry[1])) if entry else None

    @property
    def _names(self) -> list[str]:
        return [str(path.relative_to(self.workspace)) for path in self.guarded]

    def _names_in(self, paths: Iterable[Path]) -> Iterator[str]:
        for path in paths:
            if kind(path) == stat.S_IFDIR:
                with contextlib.suppress(OSError):
                    yield from self._names_in(path.iterdir())
            elif kind(path):
                yield str(path.relative_to(self.workspace))

    def _on_disk(self, name: str) -> _File | None:
        path = self.workspace / name
        try:
            if kind(path) == stat.S_IFLNK:
                return _File(stat.S_IFLNK, bytes(path.readlink()))
            return _File(path.lstat().st_mode, nofollow.read(path))
        except OSError:
            return None

    def _put(self, name: str, file: _File | None) -> None:
        path = self.workspace / name
        # The command may have left a link in the place of a folder on the way.
        for parent in reversed(Path(name).parents):
            if kind(self.workspace / parent) not in (0, stat.S_IFDIR):
                nofollow.remove(self.workspace / parent)
        if file is None:
            nofollow.remove(path)
        elif stat.S_ISLNK(file.mode):
            nofollow.link(path, Path(os.fsdecode(file.content)))
        else:
            nofollow.write(path, file.content, stat.S_IMODE(file.mode))

    def _git(self, *args: str, input: str = "") -> bytes:
        """Only commands that read objects and refs, and so run nothing that a config names."""
        program = find_program("git", os.get_exec_path(self.env), self.workspace)
        try:
            own, common = git_folders(self.workspace)
            env = {"GIT_DIR": str(own), "GIT_COMMON_DIR": str(common), "GIT_LITERAL_PATHSPECS": "1"}
            env |= {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": "", "GIT_NO_REPLACE_OBJECTS": "1"}
            argv = [program or "git", "-c", "core.fsmonitor=false", *args]
            ran = subprocess.run(
                argv, cwd="/", env=marked(env), input=input.encode(), capture_output=True, timeout=_SECONDS
            )
        except (OSError, subprocess.TimeoutExpired):
            return b""
        return b"" if ran.returncode else ran.stdout


def in_work_tree(paths: Iterable[Path], workspace: Path) -> list[Path]:
    """Those that exist among the workspace's own files."""
    near = (path for path in paths if inside(path, workspace) and path != workspace)
    return [
        path for path in dict.fromkeys(near) if ".git" not in path.relative_to(workspace).parts and kind(path)
    ]


def _is_same(one: _File | None, other: _File | None) -> bool:
    """But for line endings, which git may convert."""
    if one is None or other is None:
        return one is other
    texts = [file.content.replace(b"\r\n", b"\n") for file in (one, other)]
    return stat.S_IFMT(one.mode) == stat.S_IFMT(other.mode) and texts[0] == texts[1]
