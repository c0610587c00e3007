"""What a run's commands may write, see and reach."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Literal

from blitzd.system.paths import small_text
from blitzd.system.sandbox.private import PrivateFolders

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


@dataclass(frozen=True)
class Walls:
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
