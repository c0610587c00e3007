"""Files that runs have published."""

from dataclasses import dataclass

from blitz.paths import Home
from blitz.v1.types_pb2 import Run
from blitzd.store.log import Store


@dataclass(frozen=True)
class Publisher:
    home: Home
    store: Store
    run: Run
