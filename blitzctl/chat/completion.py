"""Completing /commands, their arguments, @agents and @files."""

import asyncio
import re
import subprocess
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document

from blitz.errors import BlitzError
from blitz.paths import find_workspace
from blitzctl.render.text import safe
from blitzctl.session import SessionHandle
from blitzctl.slash.command import Command
from blitzctl.slash.skills import own_commands

Item = TypeVar("Item")

_CACHE_SECONDS = 5
_MAX_OFFERED = 100
_COMMAND = re.compile(r"/([\w.:-]*)(?: +(.*))?")
_MENTION = re.compile(r'(?<![^\s(\[])@(?:"([^"\n]*)|([^\s"]*))\Z')
_LIST_FILES = ["git", "-c", "core.fsmonitor=false", "ls-files", "-zco", "--exclude-standard"]


class ChatCompleter(Completer):
    def __init__(self, session: SessionHandle, commands: Sequence[Command]) -> None:
        self._session = session
        self._commands = commands
        self._cache: dict[str, tuple[float, Sequence[Any]]] = {}

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterable[Completion]:
        """Abstract in Completer, though a Buffer calls only `get_completions_async`."""
        return ()

    async def get_completions_async(
        self, document: Document, complete_event: CompleteEvent
    ) -> AsyncGenerator[Completion]:
        typed = document.text_before_cursor
        found: list[Completion] = []
        if mention := _MENTION.search(typed[-1024:]):
            start, length = mention[1] or mention[2] or "", len(mention[0])
            if mention[0] == typed:
                found += await self._agents(start, length)
            found += await self._files(start, length)
        elif command := _COMMAND.fullmatch(typed):
            found = await self._command(command[1].lower(), command[2])
        for completion in islice((each for each in found if each.text.isprintable()), _MAX_OFFERED):
            yield completion

    async def _command(self, name: str, argument: str | None) -> list[Completion]:
        own = await self._cached("own", lambda session: own_commands(session, self._commands))
        commands = {command.name: command for command in (*self._commands, *own)}
        if argument is None:
            return [
                Completion(f"/{command.name}", -len(name) - 1, display_meta=safe(command.about))
                for command in commands.values()
                if command.name.startswith(name) or f":{name}" in command.name
            ]
        words = commands[name].completions if name in commands else ()
        if callable(words):
            words = await self._cached(f"/{name}", words)
        matches = sorted((str(w) for w in words if argument in w), key=lambda w: not w.startswith(argument))
        return [Completion(word, -len(argument)) for word in matches]

    async def _agents(self, start: str, length: int) -> list[Completion]:
        names = await self._cached("agents", SessionHandle.agent_names)
        return [Completion(f"@{n}", -length, display_meta="agent") for n in names if n.startswith(start)]

    async def _files(self, start: str, length: int) -> list[Completion]:
        [folder] = await self._cached("folder", _folder) or [Path(self._session.caller.directory)]
        files = await self._cached(f"files of {folder}", lambda _: asyncio.to_thread(_git_files, folder))
        paths = await asyncio.to_thread(_matching_paths, folder, files, start)
        return [Completion(_mention_of(path), -length, safe(path)) for path in paths]

    async def _cached(
        self, key: str, find: Callable[[SessionHandle], Awaitable[Sequence[Item]]]
    ) -> Sequence[Item]:
        """The result of `find`, cached for a few seconds. Empty if it fails."""
        if key not in self._cache or time.monotonic() - self._cache[key][0] > _CACHE_SECONDS:
            found: Sequence[Item] = ()
            with suppress(BlitzError, OSError, subprocess.TimeoutExpired):
                found = await find(self._session)
            self._cache[key] = time.monotonic(), found
        return self._cache[key][1]


async def _folder(session: SessionHandle) -> list[Path]:
    """The folder that the daemon resolves @files in: inside the session's worktree, once it has one."""
    here = Path(session.caller.directory).resolve()
    worktree = (await session.outlook()).worktree if session.id else ""
    if worktree and (there := worktree / here.relative_to(find_workspace(here))).is_dir():
        return [there]
    return [here]


def _matching_paths(folder: Path, files: Sequence[str], start: str) -> list[str]:
    """The paths that begin with `start`, and then the shortest that contain it."""
    anywhere = [path for path in files if start.lower() in path.lower()] if start else []
    paths = dict.fromkeys([*_entries(folder, start), *sorted(anywhere, key=len)[:_MAX_OFFERED]])
    return list(paths)[:_MAX_OFFERED]


def _mention_of(path: str) -> str:
    if " " not in path:
        return f"@{path}"
    # A folder's quote stays open, since more of the path is to come.
    return f'@"{path}' if path.endswith("/") else f'@"{path}"'


def _entries(directory: Path, start: str) -> list[str]:
    folder, slash, name = start.rpartition("/")
    with suppress(OSError, ValueError):
        return sorted(
            f"{folder}{slash}{entry.name}{'/' if entry.is_dir() else ''}"
            for entry in (directory / f"{folder}{slash}").iterdir()
            if entry.name.lower().startswith(name.lower()) and (name or not entry.name.startswith("."))
        )
    return []


def _git_files(folder: Path) -> list[str]:
    listed = subprocess.run(_LIST_FILES, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=5)
    return listed.stdout.decode(errors="surrogateescape").split("\0")[:-1]
