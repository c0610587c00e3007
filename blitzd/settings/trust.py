"""What the user has let a project run or loosen. It is kept outside the project, as hashes."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from pathlib import Path

from blitz.errors import BlitzError
from blitz.paths import Home
from blitz.v1.permission_service_pb2 import Grant
from blitzd.core.files import write_atomically

WHY_WITHHELD = "because the project is not trusted as it now is. To review it: blitz trust"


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
    def __init__(self, home: Home, workspace: Path) -> None:
        self._workspace = workspace
        self._path = home.workspace(workspace) / "trusted"

    @property
    def allows_installs(self) -> bool:
        """Any trust in a project covers this, and no change to its files ends that."""
        return self._path.exists() and self._path.stat().st_size > 0

    def allow_installs(self) -> None:
        if not self.allows_installs:
            self.replace([install_grant(self._workspace)])

    def mark_trusted(self, grants: Sequence[Grant]) -> bool:
        """Mark one file's grants as trusted if all of them are. So adding one ends the trust."""
        hashes = set(self._path.read_text().split()) if grants and self._path.exists() else set()
        trusted = all(digest_of([grant]) in hashes for grant in grants)
        for grant in grants:
            grant.trusted = trusted
        return trusted

    def replace(self, grants: Iterable[Grant]) -> None:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(self._path, "".join(f"{digest_of([grant])}\n" for grant in grants).encode())
        except OSError as error:
            raise BlitzError(f"can't write {self._path}: {error.strerror}.") from error
