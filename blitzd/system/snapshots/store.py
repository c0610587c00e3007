"""The daemon's snapshots."""

import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from weakref import WeakSet

from blitz.paths import Home
from blitzd.core.locks import KeyedLocks
from blitzd.settings.schema import Undo
from blitzd.system.snapshots.archive import Archive
from blitzd.system.snapshots.recorder import Recorded, Recorder
from blitzd.system.snapshots.undo_log import UndoLog


class Snapshots:
    def __init__(self, home: Home) -> None:
        self.folder = home.root / "snapshots"
        self.archive = Archive(self.folder)
        self.undoing = KeyedLocks()
        """By checkout."""
        self._recorders: WeakSet[Recorder] = WeakSet()
        self._limit = Undo().max_mib * 2**20

    def recorder(self, root: Path, env: Mapping[str, str]) -> Recorder:
        recorder = Recorder(self.archive, self.folder, root, env, self._trim, self._room)
        self._recorders.add(recorder)
        return recorder

    def configure(self, settings: Undo) -> None:
        self._limit = settings.max_mib * 2**20

    def left_unfinished(self) -> Iterator[tuple[str, Recorded]]:
        """What runs had changed, and not yet logged, when the last daemon died. It blocks."""
        # Up to format 4, a cache of each checkout's files was kept here.
        shutil.rmtree(self.folder / "checkouts", ignore_errors=True)
        for log in UndoLog.left_in(self.folder / "logs"):
            if log.header and Path(log.header["root"]).is_dir():
                yield (
                    log.header["run"],
                    self.recorder(Path(log.header["root"]), log.header["env"]).finish(log),
                )
            else:
                log.discard()

    def _room(self) -> int:
        return self._limit - sum(recorder.pinned_bytes for recorder in list(self._recorders))

    def _trim(self) -> None:
        self.archive.trim(self._limit, set().union(*(recorder.needed for recorder in list(self._recorders))))
