"""A lock for each of many things."""

import asyncio
from weakref import WeakValueDictionary


class KeyedLocks:
    """`async with locks[key]`. A lock exists only while someone holds it or waits for it."""

    def __init__(self) -> None:
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def __getitem__(self, key: str) -> asyncio.Lock:
        return self._locks.setdefault(key, asyncio.Lock())
