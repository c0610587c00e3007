"""Searching."""

from blitz.paths import Home
from blitzd.store.log import Store


class Searcher:
    def __init__(self, home: Home, store: Store) -> None:
        self._home = home
        self._store = store

    async def close(self) -> None:
        pass
