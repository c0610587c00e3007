"""What the main database holds for a workspace's search index, read from another process."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from blitzd.core.search import SearchKind
from blitzd.store.opening import read_only
from blitzd.store.search_index import Passage

HISTORY_PREFIX = "/past"
"""The names of runs and notes are below it, where no file's can be."""
PROMPT, ANSWER = 1, 2

_MAX_CHARS = 2**20
# A live run would find its own prompt, and a task's answer is told again by its parent.
_STAMPS = f"""
    SELECT '{HISTORY_PREFIX}/' || session || '/' || runs.id, CAST(ended AS TEXT)
    FROM sessions CROSS JOIN runs ON session = sessions.id
    WHERE workspace IN (SELECT :workspace UNION SELECT path FROM worktrees WHERE workspace = :workspace)
        AND +ended IS NOT NULL AND +root IS NULL AND runs.id NOT GLOB 'merge-*'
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
        *session, own = ids_in(name)
        if not session:
            notes = self._read("SELECT text FROM notes WHERE id = :id", id=own)
            return [Passage(SearchKind.NOTE, 0, text) for (text,) in notes]
        return [
            Passage(SearchKind.SESSION, number, text[:_MAX_CHARS])
            for texts in self._read("SELECT prompt, result FROM run_texts WHERE run = :id", id=own)
            for number, text in zip((PROMPT, ANSWER), texts, strict=True)
            if text
        ]

    def _read(self, sql: str, **values: str) -> list[Any]:
        with read_only(self.database) as connection:
            return connection.execute(sql, values).fetchall()


def ids_in(name: str) -> list[str]:
    """A session's and a run's, or a note's."""
    return name.removeprefix(f"{HISTORY_PREFIX}/").split("/")
