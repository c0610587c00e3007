"""Ranked search of a checkout, with the sessions and notes of its workspace."""

import asyncio
import os
import time
from collections.abc import Callable, Sequence
from itertools import islice
from pathlib import Path

from blitz.errors import UsageError
from blitz.paths import Home
from blitz.text import sendable
from blitz.v1.search_service_pb2 import Hit, SearchResponse
from blitzd.core.search import SearchKind
from blitzd.fs.paths import real_paths
from blitzd.sandbox.policy import credential_paths
from blitzd.search import folders
from blitzd.search.indexer_client import IndexerClient
from blitzd.search.messages import Ranking, RankRequest, SnippetRequest
from blitzd.search.updater import Coverage
from blitzd.store.code_terms import Query
from blitzd.store.notes import Notes
from blitzd.store.search_history import HISTORY_PREFIX, PROMPT, SearchHistory, ids_in
from blitzd.store.search_index import Match
from blitzd.store.store import Store

DEFAULT_HITS = 10
MAX_HITS = 200
_INDEX_WAIT_SECONDS = 10

_MAX_QUERY_CHARS = 1000


class Searcher:
    def __init__(self, home: Home, store: Store) -> None:
        self._home = home
        self._store = store
        self._indexes = home.root / "search"
        self._indexers: dict[Path, IndexerClient] = {}

    async def search(
        self,
        root: Path,
        query: str,
        is_private: Callable[[Path], bool],
        kinds: Sequence[SearchKind] = (),
        limit: int = DEFAULT_HITS,
    ) -> SearchResponse:
        """Empty `kinds` means every kind. Raises BlitzError."""
        _check(query, limit)
        indexer, deadline = self._indexer(root), time.monotonic() + _INDEX_WAIT_SECONDS

        def may_show(match: Match) -> bool:
            if match.name.startswith(HISTORY_PREFIX):
                return True
            # An index that is still catching up may hold a file that is gone.
            return os.path.lexists(path := root / match.name) and not is_private(path)

        wanted = limit
        while True:
            ranking: Ranking = await indexer.ask(
                RankRequest(query, list(kinds or SearchKind), wanted, deadline)
            )
            shown = await asyncio.to_thread(list, islice(filter(may_show, ranking.matches), limit))
            if len(shown) == limit or ranking.is_exhausted:
                break
            wanted *= 16
        snippets = await indexer.ask(SnippetRequest(query, shown))
        hits = [_hit(match, *snippet) for match, snippet in zip(shown, snippets, strict=True) if snippet]
        return SearchResponse(hits=hits, complete=ranking.is_complete, warnings=ranking.warnings)

    async def close(self) -> None:
        await asyncio.gather(*(indexer.close() for indexer in self._indexers.values()))
        await asyncio.to_thread(folders.sweep, self._indexes)

    def _indexer(self, root: Path) -> IndexerClient:
        if root not in self._indexers:
            history = SearchHistory(self._store.database.path, Notes.of(self._store, str(root)).workspace)
            secret_paths = real_paths([self._home.root, *credential_paths(Path.home(), os.environ)])
            excluded = frozenset(
                str(path.relative_to(root)) for path in secret_paths if path.is_relative_to(root)
            )
            folder = self._indexes / self._home.workspace(root).name
            self._indexers[root] = IndexerClient(folder, Coverage(root, history, excluded))
        return self._indexers[root]


def _check(query: str, limit: int) -> None:
    if len(query) > _MAX_QUERY_CHARS:
        raise UsageError(f"a query holds at most {_MAX_QUERY_CHARS:,} characters. Give a few words.")
    if not Query.of(query).words:
        raise UsageError("the query has no word in it. Give some words, or use grep for punctuation.")
    if not 1 <= limit <= MAX_HITS:
        raise UsageError(f"the limit can't be {limit}. Give one from 1 to {MAX_HITS}.")


def _hit(match: Match, line: int, snippet: str) -> Hit:
    hit, path = Hit(kind=match.kind, snippet=snippet), sendable(match.name)
    match match.kind:
        case SearchKind.NOTE:
            hit.location = hit.note = ids_in(match.name)[0]
        case SearchKind.SESSION:
            hit.session, hit.run = ids_in(match.name)
            hit.location = f"{hit.session} {hit.run} {'prompt' if match.number == PROMPT else 'answer'}"
        case _ if not snippet:
            hit.location = hit.path = path
        case SearchKind.FILE:
            hit.path, hit.line, hit.location = path, line, f"{path}:{line}"
        case SearchKind.PDF:
            hit.path, hit.page, hit.location = path, match.number, f"{path} page {match.number}"
        case SearchKind.NOTEBOOK:
            hit.path, hit.cell, hit.line = path, match.number, line
            hit.location = f"{path} cell {match.number}"
    return hit
