"""The write-ahead log of a session's changes, from which a snapshot is made."""

import json
import os
import secrets
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from blitzd.undo.archive import Signature
from blitzd.undo.changes import (
    Change,
    GitChange,
    State,
    decode_state,
    encode_state,
)


@dataclass
class TouchedFile:
    before: State | None
    signature: Signature = None
    """The file's signature just before the latest write or, once `is_settled`, after that write."""
    at: float = 0
    """When the latest write began, by the monotonic clock."""
    is_settled: bool = False
    after: State | None = None


@dataclass
class UndoLog:
    """A write-ahead log of what a session has replaced since its last snapshot. Its methods block.

    The fields are a fold over the log's file, so that the next daemon can finish the snapshot.
    """

    folder: Path
    header: dict[str, Any]
    """The run, its checkout, and what git needs of the environment."""
    touched: dict[str, TouchedFile] = field(default_factory=dict)
    closed: list[Change] = field(default_factory=list)
    """Changes to files that someone else has edited since, and the command then touched again."""
    folders: dict[str, int] = field(default_factory=dict)
    refs: dict[str, str] | None = None
    """The refs as they were before the changes to `touched_refs`."""
    touched_refs: set[str] = field(default_factory=set)
    """The ref files that the command has touched, by their names in the git directory."""
    settled_refs: list[GitChange] = field(default_factory=list)
    """Earlier changes to refs, noted as soon as git had made them."""
    index: list[State | None] = field(default_factory=list)
    """Git's index before a change, then after it, and so on. The last change may have no end yet."""
    scan: str = ""
    """The archive's blob with every file's state, for work that no trap follows."""
    path: Path | None = None
    _descriptor: int | None = None

    @classmethod
    def left_in(cls, folder: Path) -> Iterator["UndoLog"]:
        for path in sorted(folder.glob("*"), key=lambda each: each.stat().st_mtime_ns):
            log = cls(folder, {}, path=path)
            # The last line may be cut off, and then its change was never made.
            with suppress(ValueError):
                for line in path.read_bytes().splitlines():
                    log._apply(*json.loads(line))
            yield log

    def add(self, kind: str, *values: Any) -> None:
        """Raises OSError."""
        if self._descriptor is None:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.path = self.folder / secrets.token_hex(8)
            self._descriptor = os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
            self._write("header", self.header)
        values = tuple(encode_state(value) if isinstance(value, State) else value for value in values)
        self._write(kind, *values)
        self._apply(kind, *values)

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def discard(self) -> None:
        """Delete the log's file. Call it once the snapshot is in the session's log."""
        self.close()
        if self.path:
            self.path.unlink(missing_ok=True)

    def _write(self, *values: Any) -> None:
        assert self._descriptor is not None
        line = f"{json.dumps(values)}\n".encode()
        while line:
            line = line[os.write(self._descriptor, line) :]

    def _apply(self, kind: str, *values: Any) -> None:
        if kind in ("header", "refs", "scan"):
            setattr(self, kind, values[0])
        elif kind == "before":
            name, state = values
            if earlier := self.touched.get(name):
                self.closed.append(Change(name, earlier.before, earlier.after, is_shared=True))
            self.touched[name] = TouchedFile(decode_state(state))
        elif kind == "after":
            touched = self.touched[values[0]]
            touched.is_settled, touched.after = True, decode_state(values[1])
        elif kind == "again":
            self.touched[values[0]].is_settled = False
        elif kind == "folder":
            self.folders.setdefault(*values)
        elif kind == "ref":
            self.touched_refs.add(values[0])
        elif kind == "index":
            state = decode_state(values[0])
            # The same state twice in a row is no change, or a change that continues the previous one.
            self.index = self.index[:-1] if self.index[-1:] == [state] else [*self.index, state]
        elif kind == "settled refs":
            changes = [GitChange(*each) for each in values[0]]
            self.settled_refs += changes
            refs = (self.refs or {}) | {change.name: change.after for change in changes}
            self.refs = {name: value for name, value in refs.items() if value}
            self.touched_refs.clear()
