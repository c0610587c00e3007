"""What a run's commands may write, read and reach, and the per-path layout that backends build from it."""

import os
import re
import socket
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO, Literal, TypeVar

from blitzd.fs.paths import inside_any, links_on_the_way, path_of, real, real_paths, small_text
from blitzd.sandbox.private import PrivateFolders
from blitzd.sandbox.traps import Traps

_IN_HOME = """
    .ssh .gnupg .netrc .git-credentials .git-credential-cache .password-store .pki .vault-token
    .aws .azure .kube .oci .docker/config.json .terraform.d/credentials.tfrc.json .s3cfg .boto
    .pypirc .cargo/credentials .cargo/credentials.toml .gem/credentials .pgpass .my.cnf
    .local/share/gem/credentials .local/share/uv/credentials .hex/hex.config .foundry/keystores
    .android/adbkey .sbt/1.0/sonatype.sbt .sbt/.credentials .ivy2/.credentials .huggingface/token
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
_PATH_VARIABLES = """
    GNUPGHOME PASSWORD_STORE_DIR NETRC KUBECONFIG GH_CONFIG_DIR CLOUDSDK_CONFIG AZURE_CONFIG_DIR
    AWS_SHARED_CREDENTIALS_FILE GOOGLE_APPLICATION_CREDENTIALS HISTFILE XAUTHORITY
"""
# Hidden only if they hold a login: most have plain settings that installs need, such as a mirror's address.
_MAY_HOLD_LOGIN = (".npmrc", ".yarnrc.yml")
_LOGIN = re.compile(r"(_auth|_authToken|_password|npmAuth\w+)\s*[=:]\s*(?!\"?\$\{)\S")

_T = TypeVar("_T")


@dataclass(frozen=True)
class SandboxPolicy:
    """Paths are absolute, and need not exist. Where paths nest, the deepest one decides."""

    workspace: Path
    writable: Sequence[Path]
    """In addition to the workspace, the temp folder, package caches and what git needs."""
    readable: Sequence[Path]
    """Open for reading, though hidden or under something hidden."""
    hidden: Sequence[Path]
    frozen: Sequence[Path]
    """Read-only though inside something writable. Git's hooks and config always are."""
    network: Literal["ask", "on", "off"] | Sequence[str]
    ports: Sequence[int] = ()
    """Ports on the machine's loopback that offline commands may reach."""
    private: PrivateFolders = field(default_factory=PrivateFolders)
    """Unreadable, except for what the other fields open. Its own openings never expose a hidden path."""


def credential_paths(user_home: Path, env: Mapping[str, str]) -> list[Path]:
    """Where keys, logins and histories are usually kept."""
    named = (
        Path(part)
        for name in _PATH_VARIABLES.split()
        for part in env.get(name, "").split(":")
        if part[:1] == "/"
    )
    return [
        *_usual_paths(user_home, env.get("XDG_CONFIG_HOME", "")),
        *settings_with_logins(user_home),
        # A variable is often set to /dev/null to switch its file off.
        *(path for path in named if not path.is_relative_to("/dev")),
    ]


def settings_with_logins(user_home: Path) -> list[Path]:
    """The settings files that hold a login now. The user may log in at any time."""
    files = (path_of(user_home, name) for name in _MAY_HOLD_LOGIN)
    return [file for file in files if _LOGIN.search(small_text(file))]


@lru_cache(4)
def _usual_paths(user_home: Path, config_home: str) -> list[Path]:
    configs = [user_home / ".config", Path(config_home)]
    paths = [
        *(user_home / name for name in _IN_HOME.split()),
        *(config / name for config in configs for name in _IN_CONFIG.split()),
        *(user_home / "Library" / name.strip() for name in _IN_LIBRARY.split(",")),
    ]
    return [path for path in dict.fromkeys(paths) if path.is_absolute() and not path.is_relative_to("/dev")]


class PathAccess(Enum):
    WRITE = auto()
    READ = auto()
    NONE = auto()


@dataclass(frozen=True)
class Layout:
    workspace: Path
    temp: Path
    rights: Mapping[Path, PathAccess]
    """Real path -> access, shallowest first. The deepest rule decides; a path under no rule is readable."""
    private: Sequence[Path] = ()
    """The closed folders that hold the user's other files. A link inside them can have its own rule."""
    listable: Sequence[Path] = ()
    """Closed folders in which a command must be able to list at least the open entries."""


def lay_out(policy: SandboxPolicy, temp: Path, *, read_only: bool) -> Layout:
    """`policy` must already include the paths that git and the package managers need."""
    roots = [policy.workspace, real(temp), *map(real, policy.writable)]
    opened = [policy.workspace, *_not_redirected(policy.writable, roots)]
    rights = dict.fromkeys(opened, PathAccess.READ if read_only else PathAccess.WRITE)
    hidden = real_paths(policy.hidden)
    rights |= dict.fromkeys(hidden, PathAccess.NONE)
    readable = _not_redirected(policy.readable, roots)
    for path in readable:
        if deepest(rights, path) is not PathAccess.WRITE:
            rights[path] = PathAccess.READ
    frozen = real_paths(policy.frozen)
    for path in (*frozen, *filter(None, map(_closed_parent, frozen + hidden))):
        if deepest(rights, path) is PathAccess.WRITE:
            rights[path] = PathAccess.READ
    decided = [*opened, *readable, *hidden]
    for paths, right in ((policy.private.closed, PathAccess.NONE), (policy.private.opened, PathAccess.READ)):
        rights |= {path: right for path in paths if not inside_any(path, decided)}
    listable = [path for path in policy.private.listable if not inside_any(path, decided)]
    return Layout(policy.workspace, real(temp), by_depth(rights), policy.private.closed, listable)


def closed_by(policy: SandboxPolicy) -> Callable[[str], bool]:
    """Tells whether commands are kept from reading a real path, and all that is in it.

    It takes text, to be quick in a walk.
    """
    layout = lay_out(policy, policy.workspace, read_only=True)
    rights = {str(path): right for path, right in layout.rights.items()}
    opened = (path for path, right in layout.rights.items() if right is not PathAccess.NONE)
    on_the_way = {str(parent) for parent in {parent for path in opened for parent in path.parents}}

    def is_closed(path: str) -> bool:
        if path in on_the_way:
            return False
        while path and path not in rights:
            path = path.rpartition("/")[0]
        return rights.get(path) is PathAccess.NONE

    return is_closed


def deepest(rules: Mapping[Path, _T], path: Path) -> _T | None:
    return next((rules[up] for up in _self_and_parents(path) if up in rules), None)


@lru_cache(1024)
def _self_and_parents(path: Path) -> tuple[Path, ...]:
    """Cached: each command asks about much the same paths, and building them is most of the cost."""
    return path, *path.parents


def by_depth(rules: Mapping[Path, _T]) -> dict[Path, _T]:
    return dict(sorted(rules.items(), key=lambda rule: len(rule[0].parts)))


def movable_parents(rights: Mapping[Path, PathAccess], paths: Iterable[Path]) -> list[Path]:
    """The folders whose renaming would take one of `paths` from under its rule."""
    parents = dict.fromkeys(parent for path in paths for parent in reversed(_self_and_parents(path)[1:]))
    return [parent for parent in parents if deepest(rights, parent.parent) is PathAccess.WRITE]


def _not_redirected(paths: Sequence[Path], writable: Sequence[Path]) -> list[Path]:
    """The real paths, less any reached through a link that commands can write and so could aim anywhere."""
    return [
        real(path) for path in paths if not any(inside_any(link, writable) for link in links_on_the_way(path))
    ]


def _closed_parent(path: Path) -> Path | None:
    """The folder whose mode blocks a mount on `path`. If it stayed writable, a command could unlock it."""
    try:
        path.lstat()
    except PermissionError:
        return next(parent for parent in path.parents if os.path.lexists(parent))
    except OSError:
        pass
    return None


@dataclass(frozen=True)
class OfflineNetwork:
    listener: socket.socket
    """The proxy's socket, on this network's loopback."""
    namespaces: Mapping[str, BinaryIO]
    """nsenter's option name -> namespace file. A namespace lasts while it is open or in use."""
    forwarded: Sequence[socket.socket] = ()
    """Listeners on this network's loopback, each forwarded to the same port on the machine's."""

    def close(self) -> None:
        for listener in (self.listener, *self.forwarded):
            listener.close()
        for namespace in self.namespaces.values():
            namespace.close()


@dataclass(frozen=True)
class SandboxJob:
    """What a backend is given to run."""

    argv: Sequence[str]
    """`argv[0]` is a shell."""
    env: Mapping[str, str]
    layout: Layout
    offline: OfflineNetwork | None
    """None for the host's network."""
    keep: Sequence[int] = ()
    """File descriptors that the command inherits."""
    traps: Traps | None = None
