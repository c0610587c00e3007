"""Recent results of checks by the tree that each ran on, and the checks of the commits that have landed."""

import json
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from blitzd.store.database import Database

# What is installed on the machine changes, and with it a result.
_KEPT_SECONDS = 12 * 3600
_KEEP_LANDED_SECONDS = 30 * 24 * 3600


class CheckKey(NamedTuple):
    workspace: str
    command: str
    tree: str


class CheckResults:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def get(self, key: CheckKey, max_age_seconds: float = _KEPT_SECONDS) -> str | None:
        sql = "SELECT result FROM check_results WHERE (workspace, command, tree) = (?, ?, ?) AND time > ?"
        rows = await self._database.read(sql, *key, time.time() - max_age_seconds)
        return rows[0][0] if rows else None

    async def put(self, key: CheckKey, result: str) -> None:
        await self._database.write(
            ("DELETE FROM check_results WHERE time < ?", (time.time() - _KEPT_SECONDS,)),
            ("INSERT OR REPLACE INTO check_results VALUES (?, ?, ?, ?, ?)", (*key, time.time(), result)),
        )

    async def record_landed(self, checks: Mapping[str, str]) -> None:
        """`checks` is commit -> command."""
        await self._database.write(
            ("DELETE FROM landed_checks WHERE time < ?", (time.time() - _KEEP_LANDED_SECONDS,)),
            *(
                ("INSERT OR REPLACE INTO landed_checks VALUES (?, ?, ?)", (*row, time.time()))
                for row in checks.items()
            ),
        )

    async def landed_with(self, commits: Sequence[str]) -> list[str]:
        sql = "SELECT DISTINCT command FROM json_each(?) JOIN landed_checks ON commit_id = value"
        return [command for (command,) in await self._database.read(sql, json.dumps(commits))]
