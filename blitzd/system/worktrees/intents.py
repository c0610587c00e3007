"""A note on disk for each piece of git work that takes several steps, kept for as long as it takes."""

import asyncio
import os
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from blitz.errors import BlitzError
from blitzd.system.git_folders import CONFIG_VARIABLES
from blitzd.system.waiting import to_the_end
from blitzd.system.worktrees.interrupted import Before
from blitzd.system.worktrees.merge_records import MergeRecord
from blitzd.system.worktrees.worktree import Worktree


class Step(BaseModel):
    kind: Literal["make", "rebuild", "commit", "check", "merge", "hand over", "remove"]
    cuts_branch: bool = False
    target: str = ""
    """The user's branch."""
    head: str = ""
    """Where that stood."""
    tip: str = ""
    """The commit of the worktree's work, on top of which conflicts are handed over."""
    merge_record: MergeRecord | None = None
    before: Before = Before()


class Intent(BaseModel):
    step: Step
    checkout: dict[str, str]
    repository: str
    """The checkout that it was done from."""
    env: dict[str, str]


class Intents:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def left(self) -> list[Path]:
        return sorted(self._folder.glob("*"), key=lambda note: note.stat().st_mtime_ns, reverse=True)

    @asynccontextmanager
    async def during(self, worktree: Worktree, step: Step) -> AsyncIterator[None]:
        git, note = worktree.repository, self._folder / f"{secrets.token_hex(8)}.json"
        intent = Intent(
            step=step,
            checkout={field.name: value for field, value in worktree.checkout.ListFields()},
            repository=str(git.tree),
            env={name: git.env[name] for name in ("PATH", *CONFIG_VARIABLES) if name in git.env},
        )
        try:
            await to_the_end(asyncio.to_thread(_write, note, intent))
            yield
        finally:
            note.unlink(missing_ok=True)
            # A note that came back after a power cut would take back work that was done since.
            await to_the_end(asyncio.to_thread(_sync, self._folder))


def _write(note: Path, intent: Intent) -> None:
    try:
        note.parent.mkdir(parents=True, exist_ok=True)
        note.write_text(intent.model_dump_json(), "utf-8")
        _sync(note)
    except OSError as error:
        raise BlitzError(
            f"can't write in {note.parent}: {error.strerror}. Mend that, then try again."
        ) from error


def _sync(path: Path) -> None:
    if path.exists():
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
