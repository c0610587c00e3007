"""Letting commands commit, but plant nothing that the user's own git would run."""

import contextlib
import stat
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

from blitzd.system import nofollow
from blitzd.system.paths import inside_any, kind, real, small_text
from blitzd.system.sandbox.gitconfig import GitConfig, shared_files

_GITS_OWN = {"objects", "refs", "logs", "hooks", "info", "lfs", "worktrees", "modules"}
_WORKTREE_CONFIG = "extensions.worktreeconfig"


class GitGuard:
    """What one command may write of the workspace's repository, its worktrees and submodules. It blocks."""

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

    def guard(self, *, agents_own: bool = False) -> None:
        """Find what is to be frozen. A command that can write nothing needs none of it.

        `agents_own`: the repository is a worktree's, whose config and hooks the user's git never sees.
        """
        workspace = self._workspace
        if kind(workspace / ".git") == stat.S_IFREG:
            self.frozen.append(workspace / ".git")
        self.frozen += self._shared.files
        if self._store and agents_own:
            # Something frozen inside it keeps the folder itself from being replaced.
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
            nofollow.unlock(store)
            # It would send git to another folder for its hooks and config.
            nofollow.remove(store / "commondir")
        for path, store in self._unwanted.items():
            # The user's own git turns the extension on when it makes this file.
            if kind(path) and not GitConfig([store / "config"], self._home).has(_WORKTREE_CONFIG):
                nofollow.remove(path)
        for link, target in self._links.items():
            nofollow.link(link, target)

    @cached_property
    def _shared(self) -> GitConfig:
        return GitConfig(shared_files(self._home, self._env), self._home)

    def _own_store(self) -> Path | None:
        """The folder with the objects. A command can write a `.git` file, so its target must point back."""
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
