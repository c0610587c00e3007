"""The past runs and notes that a workspace's search index covers, read by the indexer process."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from blitzd.core.search import SearchKind
from blitzd.store.opening import read_only
from blitzd.store.search_index import Passage

HISTORY_PREFIX = "/past"
"""Runs and notes are indexed under this prefix. Files have relative names, so they can't collide."""
PROMPT, ANSWER = 1, 2

_MAX_CHARS = 2**20
# Skips live runs, which would find their own prompt, and tasks, whose parents repeat their answers.
_STAMPS = f"""
    SELECT '{HISTORY_PREFIX}/' || session || '/' || runs.id, CAST(ended AS TEXT)
    FROM sessions CROSS JOIN runs ON session = sessions.id
    WHERE workspace IN (SELECT :workspace UNION SELECT path FROM worktrees WHERE workspace = :workspace)
        AND +ended IS NOT NULL AND +root IS NULL AND +runs.id GLOB 'run-*'
    UNION ALL
    SELECT '{HISTORY_PREFIX}/' || id, CAST(updated AS TEXT) FROM notes WHERE workspace IN (:workspace, '')
"""


@dataclass(frozen=True)
class SearchHistory:
    database: Path
    workspace: str

    def stamps(self) -> dict[str, str]:
        return dict(self._read(_STAMPS, workspace=self.workspace))

    def passages(self, name: str) -> list[Passage]:
        *session, item_id = ids_in(name)
        if not session:
            notes = self._read("SELECT text FROM notes WHERE id = :id", id=item_id)
            return [Passage(SearchKind.NOTE, 0, text) for (text,) in notes]
        return [
            Passage(SearchKind.SESSION, number, text[:_MAX_CHARS])
            for texts in self._read("SELECT prompt, result FROM run_texts WHERE run = :id", id=item_id)
            for number, text in zip((PROMPT, ANSWER), texts, strict=True)
            if text
        ]

    def _read(self, sql: str, **values: str) -> list[Any]:
        with read_only(self.database) as connection:
            return connection.execute(sql, values).fetchall()


def ids_in(name: str) -> list[str]:
    """The ids in an indexed name: [session, run] or [note]."""
    return name.removeprefix(f"{HISTORY_PREFIX}/").split("/")
