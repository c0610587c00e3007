"""What the daemon and an indexer say to each other."""

import asyncio
import pickle
from dataclasses import dataclass
from typing import Any

from blitzd.core.search import SearchKind
from blitzd.store.search_index import Match

_SIZE_BYTES = 8


@dataclass(frozen=True)
class RankRequest:
    """Answered with a Ranking."""

    query: str
    kinds: list[SearchKind]
    most: int
    deadline: float
    """Until when, by the monotonic clock, to wait for the index to be up to date."""


@dataclass(frozen=True)
class Ranking:
    matches: list[Match]
    warnings: list[str]
    is_complete: bool
    is_exhausted: bool
    """A higher limit would bring no more matches."""


@dataclass(frozen=True)
class SnippetRequest:
    """Answered with a line's number and text for each match, or None for one that is gone."""

    query: str
    matches: list[Match]


def send(writer: asyncio.StreamWriter, message: object) -> None:
    content = pickle.dumps(message)
    writer.write(len(content).to_bytes(_SIZE_BYTES) + content)


async def receive(reader: asyncio.StreamReader) -> Any:
    size = int.from_bytes(await reader.readexactly(_SIZE_BYTES))
    return pickle.loads(await reader.readexactly(size))
