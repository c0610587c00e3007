"""Notes that outlast a session."""

import time
import unicodedata
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

from blitz.errors import ConflictError, NotFoundError, UsageError
from blitz.text import one_line, sendable
from blitz.v1.memory_service_pb2 import Note
from blitzd.store.opening import read_only
from blitzd.store.store import Store
from blitzd.store.terms import any_of, indexed

MAX_CHARS = 2000

_USER_WIDE = ""
_SELECT = "SELECT id, text, workspace, run, updated FROM notes"
_BY_ID = f"{_SELECT} WHERE id = ? AND workspace IN (?, '')"


@dataclass(frozen=True)
class Notes:
    """One workspace's notes and the user-wide ones. No other workspace's notes can be reached."""

    store: Store
    workspace: str
    run: str | None = None
    """The run that writes the notes. None for a person."""

    @classmethod
    def of(cls, store: Store, folder: str, run: str | None = None) -> Self:
        """The notes for a folder. A Blitz worktree shares those of the workspace that it was made from."""
        rows = store.database.peek("SELECT workspace FROM worktrees WHERE path = ?", folder)
        return cls(store, rows[0][0] if rows else folder, run)

    def get(self, note: str) -> Note:
        return _only(self.store.database.peek(_BY_ID, note, self.workspace), note)

    def get_in_thread(self, note: str) -> Note:
        """As `get`, for other threads: the connection that `get` uses belongs to the event loop."""
        with read_only(self.store.database.path) as connection:
            return _only(connection.execute(_BY_ID, (note, self.workspace)).fetchall(), note)

    def newest(self, limit: int, *, user_wide: bool) -> list[Note]:
        query = f"{_SELECT} WHERE workspace = ? ORDER BY updated DESC LIMIT ?"
        return [_note(*row) for row in self.store.database.peek(query, self._workspace_key(user_wide), limit)]

    async def search(self, query: str, limit: int = -1) -> AsyncIterator[Note]:
        """The best match first. A blank query finds every note, the newest first."""
        read = self.store.database.read
        if query.strip():
            rows = await read(
                f"""{_SELECT} JOIN note_terms ON note_terms.rowid = position
                WHERE note_terms MATCH ? AND +workspace IN (?, '') ORDER BY rank, updated DESC LIMIT ?""",
                any_of(query),
                self.workspace,
                limit,
            )
        else:
            everything = f"{_SELECT} WHERE workspace IN (?, '') ORDER BY updated DESC LIMIT ?"
            rows = await read(everything, self.workspace, limit)
        for row in rows:
            yield _note(*row)

    async def add(self, text: str, *, user_wide: bool) -> tuple[Note, bool]:
        """The note that has this text, and whether it is new."""
        text, workspace, new_id = cleaned(text), self._workspace_key(user_wide), None
        # Another writer may get in first, and a broken constraint would end the daemon.
        while not (note := self._with_text(text, workspace)):
            new_id = self.store.new_id("note")
            row = (new_id, workspace, text, indexed(text), self.run, time.time_ns())
            await self.store.database.write(
                ("INSERT OR IGNORE INTO notes VALUES (NULL, ?, ?, ?, ?, ?, ?)", row)
            )
        return note, note.id == new_id

    async def update(self, note: Note, text: str) -> None:
        text = cleaned(text)
        statement = "UPDATE OR IGNORE notes SET text = ?, terms = ?, run = ?, updated = ? WHERE id = ?"
        await self.store.database.write((statement, (text, indexed(text), self.run, time.time_ns(), note.id)))
        if self.get(note.id).text != text and (duplicate := self._with_text(text, note.workspace)):
            raise ConflictError(f"{duplicate.id} already says that. Delete {note.id} instead.")

    async def delete(self, ids: Sequence[str]) -> list[Note]:
        """Delete all of the notes, or none if an id is unknown."""
        deleted = [self.get(note) for note in dict.fromkeys(ids)]
        await self.store.database.write(*(("DELETE FROM notes WHERE id = ?", (note.id,)) for note in deleted))
        return deleted

    def _workspace_key(self, user_wide: bool) -> str:
        return _USER_WIDE if user_wide else self.workspace

    def _with_text(self, text: str, workspace: str) -> Note | None:
        rows = self.store.database.peek(f"{_SELECT} WHERE workspace = ? AND text = ?", workspace, text)
        return _note(*rows[0]) if rows else None


def cleaned(text: str) -> str:
    """The text as it is stored. Raises UsageError if it is blank or too long."""
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").strip()
    if not text:
        raise UsageError("the note is blank. Give it some text.")
    if len(text) > MAX_CHARS:
        raise UsageError(f"a note holds at most {MAX_CHARS:,} characters. Shorten it, or split it.")
    return unicodedata.normalize("NFC", sendable(text))


def _only(rows: Sequence[Any], note: str) -> Note:
    if not rows:
        raise NotFoundError(f"no note {one_line(note, 80)} in this workspace. See `blitz memory list`.")
    return _note(*rows[0])


def _note(note: str, text: str, workspace: str, run: str | None, updated: int) -> Note:
    found = Note(id=note, text=text, workspace=workspace or None, run=run)
    found.updated_at.FromNanoseconds(updated)
    return found
