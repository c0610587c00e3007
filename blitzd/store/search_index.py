"""The search index of one workspace: a cache, in a file of its own."""

import os
import sqlite3
import unicodedata
import zlib
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

from blitzd.core.search import SearchKind
from blitzd.store.code_terms import Query, defined_in, index_terms

# Includes the Unicode version, since Python's Unicode tables decide what a word is.
_VERSION = zlib.crc32(f"3 {unicodedata.unidata_version}".encode()) >> 1
_KINDS = list(SearchKind)
_SCHEMA = f"""
    PRAGMA auto_vacuum = FULL;
    PRAGMA journal_mode = WAL;
    BEGIN;
    -- A name is a path, which need not be UTF-8, or for a run or a note a slash and its id.
    CREATE TABLE sources (name BLOB PRIMARY KEY, stamp TEXT NOT NULL) WITHOUT ROWID;
    -- The remainder of an id is its kind, so that ranking needs no join.
    CREATE TABLE passages (
        id INTEGER PRIMARY KEY,
        name BLOB NOT NULL,
        number INTEGER NOT NULL,
        title TEXT NOT NULL,
        text BLOB NOT NULL
    );
    CREATE INDEX passages_by_name ON passages (name, number);
    CREATE VIRTUAL TABLE words USING fts5 (title, defined, text, content = '', tokenize = 'porter ascii');
    PRAGMA user_version = {_VERSION};
    COMMIT;
"""


@dataclass(frozen=True)
class Passage:
    """The unit of ranking: a file, a page, a cell, a prompt, an answer or a note."""

    kind: SearchKind
    number: int
    text: str
    title: str = ""


@dataclass(frozen=True)
class Match:
    kind: SearchKind
    name: str
    number: int


class SearchIndex:
    """Raises sqlite3.Error or zlib.error if the file is damaged."""

    def __init__(self, path: Path) -> None:
        self._db = sqlite3.connect(path)
        if self._db.execute("PRAGMA user_version").fetchone() != (_VERSION,):
            self._db.close()
            discard(path)
            self._db = sqlite3.connect(path)
            self._db.executescript(_SCHEMA)
        self._db.execute("PRAGMA synchronous = NORMAL")

    def commit(self) -> None:
        self._db.commit()

    def close(self) -> None:
        self._db.close()

    def stamps(self, name: str) -> dict[str, str]:
        """Name -> stamp, for this source and all below it. An empty `name` means every file."""
        key = os.fsencode(name)
        if name:
            where, values = "name = ? OR name > ? AND name < ?", [key, key + b"/", key + b"0"]
        else:
            where, values = "name < ? OR name >= ?", [b"/", b"0"]
        rows = self._db.execute(f"SELECT name, stamp FROM sources WHERE {where}", values)
        return {os.fsdecode(found): stamp for found, stamp in rows}

    def put(self, name: str, stamp: str, passages: Iterable[Passage]) -> None:
        self.remove(name)
        key = os.fsencode(name)
        self._db.execute("INSERT INTO sources VALUES (?, ?)", (key, stamp))
        for each in passages:
            (last,) = self._db.execute("SELECT coalesce(max(id), 0) FROM passages").fetchone()
            row = (last // len(_KINDS) + 1) * len(_KINDS) + _KINDS.index(each.kind)
            self._db.execute(
                "INSERT INTO passages VALUES (?, ?, ?, ?, ?)",
                (row, key, each.number, each.title, zlib.compress(each.text.encode(), 1)),
            )
            self._db.execute(
                "INSERT INTO words (rowid, title, defined, text) VALUES (?, ?, ?, ?)",
                (row, *_columns(each.title, each.text)),
            )

    def remove(self, name: str) -> None:
        key = (os.fsencode(name),)
        rows = self._db.execute("SELECT id, title, text FROM passages WHERE name = ?", key).fetchall()
        for row, title, text in rows:
            self._db.execute(
                "INSERT INTO words (words, rowid, title, defined, text) VALUES ('delete', ?, ?, ?, ?)",
                (row, *_columns(title, zlib.decompress(text).decode())),
            )
        if rows:
            self._db.execute("DELETE FROM passages WHERE name = ?", key)
        self._db.execute("DELETE FROM sources WHERE name = ?", key)

    def ranked(self, query: Query, kinds: Collection[SearchKind], limit: int) -> list[Match]:
        """Up to `limit` matches, the best first."""
        remainders = ", ".join(str(_KINDS.index(kind)) for kind in kinds)
        select = f"""
            SELECT id, name, number FROM (
                SELECT rowid AS id, bm25(words, 12, 8, 1) AS score FROM words
                WHERE words MATCH ? AND rowid % {len(_KINDS)} IN ({remainders}) ORDER BY score LIMIT ?
            ) CROSS JOIN passages USING (id) ORDER BY score, name, number
        """
        found: dict[int, Match] = {}
        for tier in query.tiers:
            if len(found) < limit:
                for row, name, number in self._db.execute(select, (tier, limit)):
                    found.setdefault(row, Match(_KINDS[row % len(_KINDS)], os.fsdecode(name), number))
        return list(found.values())[:limit]

    def holds(self, kind: SearchKind) -> bool:
        select = f"SELECT 1 FROM passages WHERE id % {len(_KINDS)} = ?"
        return bool(self._db.execute(select, (_KINDS.index(kind),)).fetchone())

    def text(self, match: Match) -> str | None:
        select = "SELECT text FROM passages WHERE name = ? AND number = ?"
        row = self._db.execute(select, (os.fsencode(match.name), match.number)).fetchone()
        return zlib.decompress(row[0]).decode() if row else None


def _columns(title: str, text: str) -> list[str]:
    return [index_terms(each) for each in (title, defined_in(text), text)]


def discard(path: Path) -> None:
    for suffix in ("-wal", "-shm", ""):
        Path(f"{path}{suffix}").unlink(missing_ok=True)
