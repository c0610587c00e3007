"""What a project's settings may change, and what the user has trusted it with.

Anyone can have written a project's settings, so until they are trusted they can only tighten.
"""

import hashlib
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from blitz.errors import BlitzError
from blitz.paths import Home
from blitz.v1.permission_service_pb2 import Grant
from blitz.words import Mode
from blitzd.fs.files import write_atomically
from blitzd.settings.files import Key
from blitzd.settings.schema import Settings

_LIMITS = {
    ("blitz", "max_turns"),
    ("blitz", "max_retries"),
    ("blitz", "background_run_timeout"),
    ("tools", "shell_timeout"),
    ("tools", "check_timeout"),
    ("worktrees", "setup_timeout"),
    ("tools", "max_background_agents"),
    ("tools", "background_agent_timeout"),
    ("tools", "background_agent_max_turns"),
    ("tools", "background_agent_max_cost_usd"),
    ("sandbox", "max_memory_mib"),
    ("sandbox", "max_processes"),
    ("sandbox", "max_temp_mib"),
}
_HARMLESS = {
    ("blitz", "default_agent"),
    ("blitz", "agency_level"),
    ("agents", "as_tools"),
    ("permissions", "ask"),
    ("permissions", "deny"),
    ("sandbox", "enabled"),
}

UNTRUSTED = "the project is not trusted, or has changed since. To review it: blitz trust"
UNTRUSTED_REASON = f"because {UNTRUSTED}"


def is_forbidden(key: Key, project: Settings) -> bool:
    """Whether a project may not set this even when it is trusted."""
    is_endpoint = key[0] == "providers" or (key[0] == "web" and key[-1].startswith("search"))
    is_endpoint |= key == ("blitz", "notify_urls")
    return is_endpoint or (key == ("sandbox", "enabled") and not project.sandbox.enabled)


def loosens(key: Key, project: Settings, user: Settings) -> bool:
    """Whether the project's value needs trust. Any setting that is not known to be harmless does."""
    if key in _HARMLESS or (key[0] == "model_settings" and key[-1] not in ("max_tokens", "thinking_budget")):
        return False
    if key == ("blitz", "default_model"):
        # A scripted model runs whatever commands its file lists.
        return str(value_of(project, key)).lower().startswith("script/")
    if key in _LIMITS:
        own = value_of(user, key)
        return own is not None and value_of(project, key) > own
    if key == ("blitz", "permission_mode"):
        return Mode(value_of(project, key)).is_looser_than(value_of(user, key) or Mode.DEFAULT)
    if key == ("sandbox", "network"):
        asked, users = project.sandbox.network, user.sandbox.network
        fewer_hosts = isinstance(asked, tuple) and isinstance(users, tuple) and set(asked) <= set(users)
        return not (asked in ("off", users) or users == "on" or fewer_hosts)
    return True


def value_of(settings: Settings, key: Key) -> Any:
    table = getattr(settings, key[0])
    return getattr(table[key[1]] if len(key) == 3 else table, key[-1])


def grant_of(source: str, key: str, value: object) -> Grant:
    return Grant(
        source=source, key=key, value=json.dumps(value, sort_keys=True, ensure_ascii=False, default=str)
    )


def digest_of(grants: Iterable[Grant]) -> str:
    rows = sorted((grant.source, grant.key, grant.value, *grant.unless) for grant in grants)
    return hashlib.sha256(json.dumps(rows).encode()).hexdigest()


def install_grant(workspace: Path) -> Grant:
    return grant_of(str(workspace), "worktrees.install", "its packages and their scripts, with the network")


class TrustFile:
    """Hashes of the grants that the user has trusted a project with, kept outside the project."""

    def __init__(self, home: Home, workspace: Path) -> None:
        self._workspace = workspace
        self._path = home.workspace(workspace) / "trusted"

    @property
    def allows_installs(self) -> bool:
        """Any trust in a project allows installs, and changes to its files don't revoke that."""
        return self._path.exists() and self._path.stat().st_size > 0

    def allow_installs(self) -> None:
        if not self.allows_installs:
            self.replace([install_grant(self._workspace)])

    def mark_trusted(self, grants: Sequence[Grant]) -> bool:
        """Mark one file's grants as trusted only if all are, so a new grant revokes the file's trust."""
        hashes = self._hashes() if grants else set()
        trusted = all(digest_of([grant]) in hashes for grant in grants)
        for grant in grants:
            grant.trusted = trusted
        return trusted

    def mark_each(self, grants: Sequence[Grant]) -> None:
        """Mark each grant by itself, for a file that another program adds to every day."""
        hashes = self._hashes() if grants else set()
        for grant in grants:
            grant.trusted = digest_of([grant]) in hashes

    def _hashes(self) -> set[str]:
        return set(self._path.read_text().split()) if self._path.exists() else set()

    def replace(self, grants: Iterable[Grant]) -> None:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(self._path, "".join(f"{digest_of([grant])}\n" for grant in grants).encode())
        except OSError as error:
            raise BlitzError(f"can't write {self._path}: {error.strerror}.") from error
