"""Completing /commands, their arguments, @agents and @files."""

import re
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document

from blitz.errors import BlitzError
from blitz.paths import find_workspace
from blitzctl.render.text import safe
from blitzctl.slash.choosing import agents_of
from blitzctl.slash.command import Command
from blitzctl.slash.seat import Seat
from blitzctl.slash.skills import skill_commands

Found = TypeVar("Found")

_FRESH_SECONDS = 5
_MOST_OFFERED = 100
_COMMAND = re.compile(r"/([\w-]*)(?: +(.*))?")
_MENTION = re.compile(r'(?<![^\s(\[])@(?:"([^"\n]*)|([^\s"]*))\Z')
_LIST_FILES = ["git", "-c", "core.fsmonitor=false", "ls-files", "-zco", "--exclude-standard"]


class Words(Completer):
    """It blocks, so it is for a thread."""

    def __init__(self, seat: Seat) -> None:
        self.commands: Sequence[Command] = ()
        self._seat = seat
        self._known: dict[str, tuple[float, list[Any]]] = {}

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterable[Completion]:
        typed = document.text_before_cursor
        found: Iterable[Completion] = ()
        if mention := _MENTION.search(typed[-1024:]):
            found = self._mentions(mention[1] or mention[2] or "", len(mention[0]), mention[0] == typed)
        elif command := _COMMAND.fullmatch(typed):
            found = self._commands(command[1].lower(), command[2])
        return islice((each for each in found if each.text.isprintable()), _MOST_OFFERED)

    def _commands(self, name: str, argument: str | None) -> Iterator[Completion]:
        skills = self._recall("skills", lambda seat: skill_commands(seat, self.commands))
        for command in (*self.commands, *skills):
            if argument is None and command.name.startswith(name):
                yield Completion(f"/{command.name}", -len(name) - 1, display_meta=safe(command.about))
            elif argument is not None and command.name == name:
                words = map(str, self._recall(f"/{name}", command.words))
                matches = sorted(
                    (w for w in words if argument in w), key=lambda w: not w.startswith(argument)
                )
                yield from (Completion(word, -len(argument)) for word in matches)

    def _mentions(self, start: str, length: int, leads: bool) -> Iterator[Completion]:
        if leads:
            for name in self._recall("agents", lambda seat: (agent.name for agent in agents_of(seat))):
                if name.startswith(start):
                    yield Completion(f"@{name}", -length, display_meta="agent")
        [folder] = self._recall("folder", lambda seat: [_folder(seat)]) or [Path(self._seat.caller.directory)]
        beside, files = (
            _entries(folder, start),
            self._recall(f"files of {folder}", lambda _: _tracked(folder)),
        )
        anywhere = (path for path in files if start.lower() in path.lower())
        for path in dict.fromkeys([*beside, *sorted(anywhere if start else (), key=len)[:_MOST_OFFERED]]):
            closing = "" if path.endswith("/") else '"'
            yield Completion(f'@"{path}{closing}' if " " in path else f"@{path}", -length, safe(path))

    def _recall(self, key: str, find: Callable[[Seat], Iterable[Found]]) -> list[Found]:
        if key not in self._known or time.monotonic() - self._known[key][0] > _FRESH_SECONDS:
            words = []
            with suppress(BlitzError, OSError, subprocess.TimeoutExpired):
                words = list(find(self._seat))
            self._known[key] = time.monotonic(), words
        return self._known[key][1]


def _folder(seat: Seat) -> Path:
    """Where the daemon looks for a file that is named: in the session's worktree, once it has one."""
    here = Path(seat.caller.directory).resolve()
    worktree = seat.outlook().worktree if seat.session else ""
    if worktree and (there := worktree / here.relative_to(find_workspace(here))).is_dir():
        return there
    return here


def _entries(directory: Path, start: str) -> list[str]:
    folder, slash, name = start.rpartition("/")
    with suppress(OSError, ValueError):
        return sorted(
            f"{folder}{slash}{entry.name}{'/' * entry.is_dir()}"
            for entry in (directory / f"{folder}{slash}").iterdir()
            if entry.name.lower().startswith(name.lower()) and (name or not entry.name.startswith("."))
        )
    return []


def _tracked(folder: Path) -> list[str]:
    listed = subprocess.run(_LIST_FILES, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=5)
    return listed.stdout.decode(errors="surrogateescape").split("\0")[:-1]
