"""Letting commands commit and switch branches, but plant nothing that the user's own git would run."""

import contextlib
import os
import stat
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from blitzd.fs import paths
from blitzd.fs.git_folders import GitConfig, global_config_files
from blitzd.fs.paths import inside, inside_any, kind, real, small_text
from blitzd.sandbox.git_queries import read_git

_GITS_OWN = {"objects", "refs", "logs", "hooks", "info", "lfs", "worktrees", "modules"}
_WORKTREE_CONFIG = "extensions.worktreeconfig"

_MAX_FILES = 1000
_MAX_BYTES = 16 * 1024 * 1024

_Entry = tuple[int, str]
"""A file's mode and blob id, as in git's index or a tree."""


class GitGuard:
    """What one command may write of the repository, its worktrees and submodules. Call it in a thread."""

    def __init__(self, workspace: Path, home: Path, env: Mapping[str, str]) -> None:
        self.writable: list[Path] = []
        self.frozen: list[Path] = []
        self._workspace = workspace
        self._home = home
        self._env = env
        self._stores: list[Path] = []
        self._links: dict[Path, Path] = {}
        self._unwanted: dict[Path, Path] = {}
        self._store = self._own_store()
        if self._store:
            self.writable.append(self._store)

    def guard(self, *, agents_repository: bool = False) -> None:
        """Fill `frozen`. A read-only command doesn't need this.

        `agents_repository`: it belongs to a worktree, so the user's git never sees its config or hooks.
        """
        workspace = self._workspace
        if kind(workspace / ".git") == stat.S_IFREG:
            self.frozen.append(workspace / ".git")
        self.frozen += self._shared.files
        if self._store and agents_repository:
            # A frozen file inside the git folder keeps the folder itself from being replaced.
            self.frozen.append(self._store / "objects/info/alternates")
            for module in self._folders(self._store / "modules"):
                self._guard_submodules(module)
        elif self._store:
            self._guard(self._store, workspace)
        for tree in GitConfig([workspace / ".gitmodules"], self._home).paths("submodule.path", workspace):
            if kind(tree / ".git") == stat.S_IFDIR and self._is_writable(tree):
                self._guard(real(tree / ".git"), tree)

    def tidy(self) -> None:
        """Undo what no mount can prevent: a new file, and the replacement of a link."""
        for store in self._stores:
            paths.unlock(store)
            # A `commondir` file would send git to another folder for its hooks and config.
            paths.remove(store / "commondir")
        for path, store in self._unwanted.items():
            # When the user's own git makes a config.worktree, it also turns the extension on.
            if kind(path) and not GitConfig([store / "config"], self._home).has(_WORKTREE_CONFIG):
                paths.remove(path)
        for link, target in self._links.items():
            paths.link(link, target)

    @cached_property
    def _shared(self) -> GitConfig:
        return GitConfig(global_config_files(self._home, self._env), self._home)

    def _own_store(self) -> Path | None:
        """The git folder with the objects. A `.git` file can be forged, so its target must point back."""
        entry = self._workspace / ".git"
        if kind(real(entry)) == stat.S_IFDIR:
            return real(entry) if self._is_writable(entry) else None
        folder = _named_in(entry, "gitdir: ")
        if folder is None:
            return None
        store = folder.parent.parent
        if folder.parent.name == "worktrees" and _named_in(folder / "gitdir") == entry:
            if _named_in(folder / "commondir") != store or not kind(store / "objects"):
                return None
            self.frozen += [store / "HEAD", store / "index"]
            return store
        trees = GitConfig([folder / "config"], self._home).paths("core.worktree", folder)
        return folder if self._workspace in map(real, trees) else None

    def _guard(self, store: Path, tree: Path | None) -> None:
        self._stores.append(store)
        worktrees = self._folders(store / "worktrees")
        config = self._freeze_config(store, worktrees)
        self.frozen += [folder / name for folder in worktrees for name in ("commondir", "gitdir")]
        for path in (store / "hooks", store / "config"):
            with contextlib.suppress(OSError):
                self._links[path] = path.readlink()
        self._freeze_hooks(store / "hooks")
        for each in [tree] if tree else config.paths("core.worktree", store):
            if kind(each / ".git") == stat.S_IFREG:
                self.frozen.append(each / ".git")
            for hooks in (*self._shared.paths("core.hookspath", each), *config.paths("core.hookspath", each)):
                self._freeze_hooks(hooks)
        for folder in (store, *worktrees):
            for module in self._folders(folder / "modules"):
                self._guard_submodules(module)

    def _guard_submodules(self, folder: Path) -> None:
        is_store = kind(folder / "config") in (stat.S_IFREG, stat.S_IFLNK)
        if is_store:
            self._guard(folder, None)
        # A submodule's name may hold slashes, and a config planted halfway must not end the search.
        for below in self._folders(folder):
            if not (is_store and below.name in _GITS_OWN):
                self._guard_submodules(below)

    def _freeze_config(self, store: Path, worktrees: list[Path]) -> GitConfig:
        extras = [folder / "config.worktree" for folder in (store, *worktrees)]
        config = GitConfig([store / "config", *extras], self._home)
        self.frozen += config.files
        for extra in extras:
            if config.has(_WORKTREE_CONFIG):
                with contextlib.suppress(OSError):
                    extra.touch(exist_ok=False)
            elif not kind(extra):
                self._unwanted[extra] = store
        return config

    def _freeze_hooks(self, hooks: Path) -> None:
        self.frozen.append(hooks)
        with contextlib.suppress(OSError):
            if not kind(real(hooks)) and self._is_writable(hooks):
                # Only what exists can be made read-only, and git takes no notice of an empty folder.
                real(hooks).mkdir(parents=True)
            self.frozen += [hook for hook in hooks.iterdir() if hook.is_symlink()]

    def _folders(self, parent: Path) -> list[Path]:
        try:
            entries = list(parent.iterdir()) if kind(parent) == stat.S_IFDIR else []
            return [entry for entry in entries if stat.S_ISDIR(entry.lstat().st_mode)]
        except OSError:
            self.frozen.append(parent)
            return []

    def _is_writable(self, path: Path) -> bool:
        return inside_any(real(path), [self._workspace, *self.writable])


def _named_in(file: Path, prefix: str = "") -> Path | None:
    text = small_text(file).rstrip("\r\n")
    return real(file.parent / text.removeprefix(prefix)) if text and text.startswith(prefix) else None


class _File(NamedTuple):
    mode: int
    content: bytes


@dataclass(frozen=True)
class SwitchRequest:
    """What a command line says of changing branches."""

    line: str
    targets: Sequence[str]
    """The arguments of the line's git commands that check out another commit's files."""
    is_brief: bool
    """The line runs only git and small utilities."""
    commits_after: bool


@dataclass
class SwitchGuard:
    """Lets git switch files that commands can't write, such as an agent's file, during one command.

    Git would skip such a file and carry on, and the next `git commit -a` would revert it. So the file
    follows HEAD, but only to a version from the user's own history. Call the methods in a thread.
    """

    workspace: Path
    guarded: Sequence[Path]
    """What commands can't write in the workspace, outside git's own folder."""
    env: Mapping[str, str]
    users_commits: set[str]
    """Tips of the history that no agent of this session has written. Filled on first need."""
    backup_folder: Path
    """The folder that keeps content reverted from a guarded file, in case a person wrote it."""
    notes: list[str] = field(default_factory=list)
    _head: str = ""
    _saved: dict[str, _File] = field(default_factory=dict)
    _staged: dict[str, _Entry] = field(default_factory=dict)
    _thawed: Sequence[Path] = ()

    def begin(
        self, thaw: Sequence[Path], switching: SwitchRequest | None, *, agents_repository: bool
    ) -> Sequence[Path]:
        """Returns the paths of `thaw` that the command may write.

        In the user's checkout a person may be editing those files, so only a brief command gets them.
        Raises OSError if the command would commit after a switch that leaves a guarded file behind.
        """
        self._head = self._git("rev-parse", "-q", "--verify", "HEAD").decode().strip()
        if not self.users_commits:
            self.users_commits.update(self._git("rev-parse", "--all").decode().split(), [self._head])
        if not (switching and self._head):
            return []
        names_any = any(Path(name).parts[0] in switching.line for name in self._names)
        if (agents_repository or switching.is_brief) and not names_any and self._save(thaw):
            self._thawed, self._staged = thaw, self._index()
        elif switching.commits_after and (name := self._first_switched(switching.targets)):
            raise OSError(
                0, f"Nothing was run: git would switch {name}, which it may do only in a command of its own"
            )
        return self._thawed

    def end(self, *, has_fetched: bool) -> None:
        if not self._head:
            return
        if has_fetched:
            self.users_commits.update(self._git("rev-parse", "--remotes").decode().split())
        names = sorted({*self._saved, *self._names_in(self._thawed)})
        changed = [name for name in names if self._on_disk(name) != self._saved.get(name)]
        staged = self._index() if changed else {}
        for name in changed:
            self._keep_if_switched(name, staged.get(name))
        head = self._git("rev-parse", "-q", "--verify", "HEAD").decode().strip() or self._head
        # `git reset` moves HEAD and means to leave the files.
        if head != self._head and not self._git(
            "log", "-g", "-1", "--no-show-signature", "--format=%gs"
        ).startswith(b"reset:"):
            old, new = self._entries(self._head), self._entries(head)
            for name in sorted(old | new):
                if old.get(name) != new.get(name) and not inside_any(self.workspace / name, self._thawed):
                    self._finish_switch(name, old.get(name), new.get(name))

    def _save(self, paths: Sequence[Path]) -> bool:
        names = list(islice(self._names_in(paths), _MAX_FILES + 1))
        with contextlib.suppress(OSError):
            if (
                len(names) <= _MAX_FILES
                and sum(os.lstat(self.workspace / n).st_size for n in names) <= _MAX_BYTES
            ):
                self._saved = {name: file for name in names if (file := self._on_disk(name))}
                return True
        return False

    def _first_switched(self, targets: Sequence[str]) -> str:
        for target in targets:
            revision = "@{-1}" if target == "-" else target
            differing = self._git(
                "diff-tree", "-r", "--name-only", "--end-of-options", "HEAD", revision, "--", *self._names
            )
            if differing:
                return os.fsdecode(differing).splitlines()[0]
        return ""

    def _keep_if_switched(self, name: str, staged: _Entry | None) -> None:
        before, now = self._saved.get(name), self._on_disk(name)
        was_clean = _is_same(before, self._blob(self._staged.get(name)))
        if was_clean and _is_same(now, self._blob(staged)) and self._is_users(name, staged):
            return
        if now:
            paths.write(self.backup_folder / name, now.content)
        self._put(name, before)
        self.notes.append(f"commands can't change {name}, so it was put back. Leave it out of your commits.")

    def _finish_switch(self, name: str, old: _Entry | None, new: _Entry | None) -> None:
        now, target = self._on_disk(name), self._blob(new)
        if _is_same(now, self._blob(old)):
            if self._is_users(name, new):
                self._put(name, target)
                self.notes.append(f"git could not switch {name}, so Blitz did. The switch is whole.")
            else:
                self.notes.append(f"{name} was left as it was, since HEAD's version is not the user's.")

    def _is_users(self, name: str, entry: _Entry | None) -> bool:
        """Whether the user's history has this version of the file, or for None its deletion."""
        tips = "".join(f"{tip}\n" for tip in self.users_commits if tip)
        options = ("--full-history", "--ignore-missing", "--stdin")
        if entry:
            blobs = self._git("rev-list", "--objects", "--no-object-names", *options, "--", name, input=tips)
            return entry[1].encode() in blobs.split()
        listed = self._git("cat-file", "--batch-check", input=tips.replace("\n", f":{name}\n"))
        return b" missing" in listed

    def _index(self) -> dict[str, _Entry]:
        listed = self._git("ls-files", "-z", "--stage", "--", *self._names)
        rows = (os.fsdecode(row).partition("\t") for row in listed.split(b"\0") if b" 0\t" in row)
        return {name: (int(about.split()[0], 8), about.split()[1]) for about, _, name in rows}

    def _entries(self, commit: str) -> dict[str, _Entry]:
        listed = self._git("ls-tree", "-r", "-z", commit, "--", *self._names)
        rows = (os.fsdecode(row).partition("\t") for row in listed.split(b"\0") if b" blob " in row)
        return {name: (int(about.split()[0], 8), about.split()[2]) for about, _, name in rows}

    def _blob(self, entry: _Entry | None) -> _File | None:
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
            return _File(path.lstat().st_mode, paths.read(path))
        except OSError:
            return None

    def _put(self, name: str, file: _File | None) -> None:
        path = self.workspace / name
        # The command may have left a link in the place of a folder on the way.
        for parent in reversed(Path(name).parents):
            if kind(self.workspace / parent) not in (0, stat.S_IFDIR):
                paths.remove(self.workspace / parent)
        if file is None:
            paths.remove(path)
        elif stat.S_ISLNK(file.mode):
            paths.link(path, Path(os.fsdecode(file.content)))
        else:
            paths.write(path, file.content, stat.S_IMODE(file.mode))

    def _git(self, *args: str, input: str = "") -> bytes:
        return read_git(self.workspace, self.workspace, self.env, *args, input=input)


def in_work_tree(paths: Iterable[Path], workspace: Path) -> list[Path]:
    """The `paths` that exist in the workspace, outside `.git`."""
    near = (path for path in paths if inside(path, workspace) and path != workspace)
    return [
        path for path in dict.fromkeys(near) if ".git" not in path.relative_to(workspace).parts and kind(path)
    ]


def _is_same(one: _File | None, other: _File | None) -> bool:
    """Ignores line endings, which git may convert."""
    if one is None or other is None:
        return one is other
    texts = [file.content.replace(b"\r\n", b"\n") for file in (one, other)]
    return stat.S_IFMT(one.mode) == stat.S_IFMT(other.mode) and texts[0] == texts[1]
