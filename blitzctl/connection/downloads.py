"""Fetching an artifact part by part, and the file that it goes to. Nothing here touches a channel."""

import hashlib
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from blitz.errors import BlitzError, ConflictError, UsageError
from blitz.v1.artifact_service_pb2 import Artifact, GetArtifactRequest, GetArtifactResponse


class Download:
    def __init__(self, first: GetArtifactResponse, target: BinaryIO) -> None:
        self._artifact, self._target = first.artifact, target
        self._digest = hashlib.sha256()
        self.rest: GetArtifactRequest | None = None
        """The request for the next part, until all have been taken."""
        self._size = 0
        self.take(first)

    def take(self, part: GetArtifactResponse) -> None:
        artifact = self._artifact
        self._digest.update(part.content)
        self._size += len(part.content)
        is_last = self._size >= artifact.size or not part.content
        if is_last and self._digest.hexdigest() != artifact.sha256:
            raise BlitzError(f"the stored copy of {artifact.id} is damaged. Have it published again.")
        self._target.write(part.content)
        self.rest = None if is_last else GetArtifactRequest(id=artifact.id, offset=self._size)


def destination(artifact: Artifact, to: Path) -> Path:
    """`to`, or a file directly in it if it is a folder. An agent chose the name, so it is sanitised."""
    if not to.is_dir():
        return to
    name = "".join(each if each.isprintable() and each != "/" else "_" for each in artifact.name)
    return to / (name if name.strip(".") else artifact.id)


@contextmanager
def new_file(path: Path, *, overwrite: bool, remedy: str) -> Iterator[BinaryIO]:
    """Open `path` for writing. A failure leaves it as it was. A symlink is replaced, never followed."""
    if not path.parent.is_dir():
        raise UsageError(f"{path.parent} is not a folder. Make it, or name another.")
    if path.exists() and not path.is_file():
        raise ConflictError(f"{path} is there already, and is not a regular file. Name another.")
    draft = path.with_name(f".blitz-{secrets.token_hex(6)}.tmp") if overwrite else path
    try:
        file = draft.open("xb")
    except FileExistsError:
        raise ConflictError(f"{path} is there already. {remedy}") from None
    try:
        with file:
            yield file
        draft.replace(path)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise
