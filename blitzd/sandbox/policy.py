"""What a run's commands may write, see and reach, and that as a right for each path."""

import os
import re
import socket
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO, Literal, TypeVar

from blitzd.fs.paths import inside_any, links_on_the_way, real, real_paths, small_text
from blitzd.sandbox.private import PrivateFolders
from blitzd.sandbox.traps import Traps

_IN_HOME = """
    .ssh .gnupg .netrc .git-credentials .git-credential-cache .password-store .pki .vault-token
    .aws .azure .kube .oci .docker/config.json .terraform.d/credentials.tfrc.json .s3cfg .boto
    .pypirc .cargo/credentials .cargo/credentials.toml .gem/credentials .pgpass .my.cnf
    .cache/huggingface/token .cache/huggingface/stored_tokens .local/share/keyrings .local/share/kwalletd
    .blitz .claude.json .claude/.credentials.json .codex/auth.json .gemini/oauth_creds.json
    .qwen/oauth_creds.json .pi/agent/auth.json .local/share/opencode/auth.json .local/share/python_keyring
    .mozilla .thunderbird .var/app snap/firefox snap/chromium
    .bash_history .zsh_history .histfile .python_history .node_repl_history .psql_history .mysql_history
    .local/share/fish/fish_history .local/share/atuin
    .claude/projects .claude/file-history .claude/history.jsonl .codex/sessions .codex/history.jsonl
    .local/share/Trash .Trash
"""
_IN_CONFIG = """
    gh hub glab-cli git/credentials gcloud doctl op rclone sops containers/auth.json github-copilot
    google-chrome chromium BraveSoftware microsoft-edge vivaldi mozilla
"""
_IN_LIBRARY = """
    Keychains, Cookies, Safari, Mail, Messages, Application Support/Google/Chrome,
    Application Support/Firefox, Application Support/BraveSoftware, Application Support/Microsoft Edge
"""
_NAMED_BY = """
    GNUPGHOME PASSWORD_STORE_DIR NETRC KUBECONFIG GH_CONFIG_DIR CLOUDSDK_CONFIG AZURE_CONFIG_DIR
    AWS_SHARED_CREDENTIALS_FILE GOOGLE_APPLICATION_CREDENTIALS HISTFILE XAUTHORITY
"""
# These mostly hold plain settings, such as a mirror's address, that installs need.
_PERHAPS = (".npmrc", ".yarnrc.yml")
_LOGIN = re.compile(r"(_auth|_authToken|_password|npmAuth\w+)\s*[=:]\s*(?!\"?\$\{)\S")


_T = TypeVar("_T")


# JOINED: What a run's commands may write, see and reach.


@dataclass(frozen=True)
class SandboxPolicy:
    """Paths are absolute, and need not exist. Where they nest, the deepest decides."""

    workspace: Path
    writable: Sequence[Path]
    """Besides the workspace, the temp folder, package caches and what git needs."""
    readable: Sequence[Path]
    """Open for reading, though hidden or under something hidden."""
    hidden: Sequence[Path]
    frozen: Sequence[Path]
    """Read-only though inside something writable. Git's hooks and config always are."""
    network: Literal["ask", "on", "off"] | Sequence[str]
    ports: Sequence[int] = ()
    """Those of the machine's loopback that offline commands reach."""
    private: PrivateFolders = field(default_factory=PrivateFolders)
    """Closed but for what the other fields open. What it opens itself is never anything hidden."""


def credential_paths(user_home: Path, env: Mapping[str, str]) -> list[Path]:
    """Where keys, logins and histories are usually kept."""
    named = (
        Path(part) for name in _NAMED_BY.split() for part in env.get(name, "").split(":") if part[:1] == "/"
    )
    return [
        *_usual_paths(user_home, env.get("XDG_CONFIG_HOME", "")),
        *(user_home / name for name in _PERHAPS if _LOGIN.search(small_text(user_home / name))),
        # A variable is often set to /dev/null to switch its file off.
        *(path for path in named if not path.is_relative_to("/dev")),
    ]


@lru_cache(4)
def _usual_paths(user_home: Path, config_home: str) -> list[Path]:
    configs = [user_home / ".config", Path(config_home)]
    paths = [
        *(user_home / name for name in _IN_HOME.split()),
        *(config / name for config in configs for name in _IN_CONFIG.split()),
        *(user_home / "Library" / name.strip() for name in _IN_LIBRARY.split(",")),
    ]
    return [path for path in dict.fromkeys(paths) if path.is_absolute() and not path.is_relative_to("/dev")]


# JOINED: The walls of one command, as a right for each path. Both backends build on it.


class Right(Enum):
    WRITE = auto()
    READ = auto()
    NONE = auto()


@dataclass(frozen=True)
class Layout:
    workspace: Path
    temp: Path
    rights: Mapping[Path, Right]
    """By real path, shallowest first. The deepest decides, and what is under none can be read."""
    private: Sequence[Path] = ()
    """Those of the closed paths that hold the user's other files. A link in one can have a right too."""


def lay_out(policy: SandboxPolicy, temp: Path, *, read_only: bool) -> Layout:
    """`policy` must by now hold what git and the package managers need."""
    roots = [policy.workspace, real(temp), *map(real, policy.writable)]
    opened = [policy.workspace, *_not_redirected(policy.writable, roots)]
    rights = dict.fromkeys(opened, Right.READ if read_only else Right.WRITE)
    hidden = real_paths(policy.hidden)
    rights |= dict.fromkeys(hidden, Right.NONE)
    readable = _not_redirected(policy.readable, roots)
    for path in readable:
        if deepest(rights, path) is not Right.WRITE:
            rights[path] = Right.READ
    frozen = real_paths(policy.frozen)
    for path in (*frozen, *filter(None, map(_closed_parent, frozen + hidden))):
        if deepest(rights, path) is Right.WRITE:
            rights[path] = Right.READ
    decided = [*opened, *readable, *hidden]
    for paths, right in ((policy.private.closed, Right.NONE), (policy.private.opened, Right.READ)):
        rights |= {path: right for path in paths if not inside_any(path, decided)}
    return Layout(policy.workspace, real(temp), by_depth(rights), policy.private.closed)


def deepest(rules: Mapping[Path, _T], path: Path) -> _T | None:
    return next((rules[up] for up in _upwards(path) if up in rules), None)


@lru_cache(1024)
def _upwards(path: Path) -> tuple[Path, ...]:
    """Each command asks about much the same paths, and making them is most of the cost."""
    return path, *path.parents


def by_depth(rules: Mapping[Path, _T]) -> dict[Path, _T]:
    return dict(sorted(rules.items(), key=lambda rule: len(rule[0].parts)))


def movable_parents(rights: Mapping[Path, Right], paths: Iterable[Path]) -> list[Path]:
    """The folders whose renaming would take one of `paths` from under its rule."""
    parents = dict.fromkeys(parent for path in paths for parent in reversed(_upwards(path)[1:]))
    return [parent for parent in parents if deepest(rights, parent.parent) is Right.WRITE]


def _not_redirected(paths: Sequence[Path], writable: Sequence[Path]) -> list[Path]:
    """A link where commands can write could have been aimed anywhere, so it opens nothing."""
    return [
        real(path) for path in paths if not any(inside_any(link, writable) for link in links_on_the_way(path))
    ]


def _closed_parent(path: Path) -> Path | None:
    """A folder whose mode keeps `path` from being mounted on. Left writable, it could be opened again."""
    try:
        path.lstat()
    except PermissionError:
        return next(parent for parent in path.parents if os.path.lexists(parent))
    except OSError:
        pass
    return None


# JOINED: What a backend is given to run.


@dataclass(frozen=True)
class OfflineNetwork:
    listener: socket.socket
    """On its loopback, for the proxy."""
    namespaces: Mapping[str, BinaryIO]
    """By the name of nsenter's option. They last as long as they are open or in use."""
    forwarded: Sequence[socket.socket] = ()
    """On its loopback, each at a port that is to lead to the same one on the machine's."""

    def close(self) -> None:
        for listener in (self.listener, *self.forwarded):
            listener.close()
        for namespace in self.namespaces.values():
            namespace.close()


@dataclass(frozen=True)
class Job:
    argv: Sequence[str]
    """It begins with a shell."""
    env: Mapping[str, str]
    layout: Layout
    offline: OfflineNetwork | None
    """None for the host's network."""
    keep: Sequence[int] = ()
    """Descriptors that it inherits."""
    traps: Traps | None = None
