"""Files that runs have published. Each is on disk for as long as its row is."""

import asyncio
import errno
import hashlib
import json
import os
import secrets
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from blitz.errors import BlitzError, NotFoundError, UsageError
from blitz.paths import Home
from blitz.text import one_line
from blitz.v1.artifact_service_pb2 import Artifact
from blitz.v1.types_pb2 import Run
from blitzd.fs.files import open_regular
from blitzd.store.store import Store

MAX_MEGABYTES = 100

_CHUNK_BYTES = 2**20
_DRAFT = "draft-"
# Short enough to fit a file name along with its prefix, even at four bytes a character.
_NAME_CHARS = 50
_OF_RUNS = """WITH wanted AS (SELECT value FROM json_each(?))
    SELECT record FROM artifacts WHERE run IN wanted OR root IN wanted ORDER BY position"""


@dataclass(frozen=True)
class Publisher:
    home: Home
    store: Store
    run: Run

    async def publish(self, files: Mapping[str, Path]) -> list[Artifact]:
        """Publish `files` (shown path -> real path): all, or none with an OSError. Don't cancel it."""
        copies = await asyncio.to_thread(_copy_all, files, _folder(self.home))
        for artifact in copies.values():
            artifact.id = self.store.new_id("art")
            artifact.run, artifact.workspace = self.run.id, self.run.workspace
            artifact.created_at.GetCurrentTime()
        rows = [
            (artifact.id, artifact.run, self.run.root or self.run.id, file, artifact.SerializeToString())
            for file, artifact in copies.items()
        ]
        await self.store.database.write(
            *(("INSERT INTO artifacts VALUES (NULL, ?, ?, ?, ?, ?)", row) for row in rows)
        )
        return list(copies.values())


@dataclass(frozen=True)
class Artifacts:
    home: Home
    store: Store

    async def of(self, reference: str | None) -> AsyncIterator[Artifact]:
        """The artifacts of a run and its tasks, or all if `reference` is None. Oldest first."""
        read = self.store.database.read
        if reference is None:
            rows = await read("SELECT record FROM artifacts ORDER BY position")
        else:
            try:
                run = await self.store.queries.run(reference)
                rows = await read(_OF_RUNS, json.dumps([run.id, *run.tasks]))
            except NotFoundError:
                if not (rows := await read(_OF_RUNS, json.dumps([reference]))):
                    raise
        for (record,) in rows:
            yield Artifact.FromString(record)

    async def part(self, artifact_id: str, offset: int) -> tuple[Artifact, bytes]:
        artifact, file = self._find(artifact_id)
        if not 0 <= offset <= artifact.size:
            raise UsageError(f"the offset must be from 0 to {artifact.size}, the size of {artifact.id}.")
        try:
            return artifact, await asyncio.to_thread(_read_part, file, offset)
        except OSError as error:
            raise BlitzError(
                f"can't read {artifact.id} from {file}: {error.strerror}. "
                f"Restore that file, or `blitz artifacts rm {artifact.id}`."
            ) from error

    async def delete(self, ids: Sequence[str]) -> list[Artifact]:
        """Delete all of the artifacts, or none if an id is unknown."""
        deleted = [self._find(each) for each in dict.fromkeys(ids)]
        await self.store.database.write(*(("DELETE FROM artifacts WHERE id = ?", (each,)) for each in ids))
        for _, file in deleted:
            await asyncio.to_thread(file.unlink, missing_ok=True)
        return [artifact for artifact, _ in deleted]

    def _find(self, artifact_id: str) -> tuple[Artifact, Path]:
        rows = self.store.database.peek("SELECT record, file FROM artifacts WHERE id = ?", artifact_id)
        if not rows:
            raise NotFoundError(f"no artifact {one_line(artifact_id, 80)}. See `blitz artifacts list`.")
        return Artifact.FromString(rows[0][0]), _folder(self.home) / rows[0][1]


def _folder(home: Home) -> Path:
    return home.root / "artifacts"


def _copy_all(files: Mapping[str, Path], folder: Path) -> dict[str, Artifact]:
    """File name -> artifact. Copies aren't named by id, since a restored database would reuse ids."""
    copies = {}
    with ExitStack() as opened, ExitStack() as undo:
        sources = {path: opened.enter_context(open_regular(real)) for path, real in files.items()}
        for path, source in sources.items():
            _check_size(path, os.fstat(source.fileno()).st_size)
        folder.mkdir(mode=0o700, exist_ok=True)
        drafts = f"{_DRAFT}{os.getpid()}-"
        _delete_drafts(folder, but=drafts)
        for path, source in sources.items():
            name = f"{secrets.token_hex(8)}-{Path(path).name[-_NAME_CHARS:]}"
            undo.callback((folder / f"{drafts}{name}").unlink, missing_ok=True)
            copies[name] = _copy(path, source, folder / f"{drafts}{name}")
        for name in copies:
            undo.callback((folder / name).unlink, missing_ok=True)
            (folder / f"{drafts}{name}").rename(folder / name)
        for each in (folder, folder.parent):
            descriptor = os.open(each, os.O_RDONLY)
            opened.callback(os.close, descriptor)
            os.fsync(descriptor)
        undo.pop_all()
    return copies


def _delete_drafts(folder: Path, *, but: str) -> None:
    """Delete the partial copies left by a daemon that was killed while copying."""
    for draft in folder.glob(f"{_DRAFT}*"):
        if not draft.name.startswith(but):
            draft.unlink(missing_ok=True)


def _copy(path: str, source: BinaryIO, copy: Path) -> Artifact:
    digest = hashlib.sha256()
    with copy.open("xb") as target:
        while part := source.read(_CHUNK_BYTES):
            # The source may still be growing.
            _check_size(path, target.tell() + len(part))
            digest.update(part)
            target.write(part)
        target.flush()
        os.fsync(target.fileno())
        return Artifact(name=Path(path).name, path=path, size=target.tell(), sha256=digest.hexdigest())


def _check_size(path: str, size: int) -> None:
    if size > MAX_MEGABYTES * 10**6:
        raise OSError(errno.EFBIG, f"Over the limit of {MAX_MEGABYTES} MB; compress or split it", path)


def _read_part(file: Path, offset: int) -> bytes:
    with open_regular(file) as source:
        source.seek(offset)
        return source.read(_CHUNK_BYTES)
