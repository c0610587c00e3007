"""The daemon's snapshots."""

from collections.abc import Mapping
from pathlib import Path

from blitz.paths import Home
from blitzd.core.locks import KeyedLocks
from blitzd.settings.schema import Undo
from blitzd.system.snapshots.recorder import Recorder, Snapshot
from blitzd.system.snapshots.storage import Storage


class Snapshots:
    def __init__(self, home: Home) -> None:
        self._storage = Storage(home.root / "snapshots")
        self._under_way: dict[Snapshot, Path] = {}
        self.archive = self._storage.archive
        self.undoing = KeyedLocks()
        """By checkout."""

    def forget_checkouts(self) -> None:
        """Only while no run is live."""
        self._storage.forget_shadows()

    def of(self, root: Path, env: Mapping[str, str], settings: Undo) -> Recorder:
        return Recorder(self._storage, self._under_way, root, env, settings.enabled, settings.max_mib * 2**20)
