"""Finding the agent files that a person asks to have checked, and watching them for changes."""

import asyncio
import os
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing
from pathlib import Path

from blitz.errors import UsageError
from blitz.paths import Home
from blitz.text import sendable
from blitzd.core.caller import Caller
from blitzd.library.agents.agent import BUILT_IN, Agent
from blitzd.library.agents.parsing import parse_file
from blitzd.library.cache import BrokenFile
from blitzd.library.catalogue import Catalogue
from blitzd.library.discovery import BUILT_INS, OTHER_PRODUCTS, agent_folders, markdown_files, reserved_names
from blitzd.library.front_matter import UnreadableError, read_bytes
from blitzd.library.installed_plugins import enabled_plugins

# Poll too: no file event reports a folder yet to be made, a link's target, or a change of trust.
_POLL_MS = 2000


def examine(catalogue: Catalogue, targets: Sequence[str]) -> list[Agent | BrokenFile]:
    """Load the targets: agent names, files or folders. With no target, every agent but the built-ins."""
    if not targets:
        return [*(each for each in catalogue.agents.values() if each.source != BUILT_IN), *catalogue.skipped]
    found = (each for target in targets for each in _examine(catalogue, target))
    return [catalogue.completed(each) if isinstance(each, Agent) else each for each in found]


async def changes(home: Home, caller: Caller, targets: Sequence[str]) -> AsyncGenerator[None, None]:
    """Yields at once, and then whenever a file may have changed."""
    # Slow to import, and seldom needed.
    from watchfiles import awatch

    def watched() -> list[Path]:
        folders = agent_folders(home, caller, enabled_plugins(home))
        paths = [*(folder.path for folder in folders), *map(caller.path, targets)]
        return [BUILT_INS, *filter(os.path.exists, paths)]

    yield
    while True:
        paths = watched()
        events = awatch(*paths, watch_filter=None, rust_timeout=_POLL_MS, yield_on_timeout=True)
        try:
            async with aclosing(events):
                async for _ in events:
                    yield
                    if watched() != paths:
                        break
        except (OSError, RuntimeError, ExceptionGroup):
            # A folder has gone, or the system has no watches left.
            await asyncio.sleep(_POLL_MS / 1000)
            yield


def _examine(catalogue: Catalogue, target: str) -> Iterator[Agent | BrokenFile]:
    name, path = catalogue.agent_name(target), catalogue.caller.path(sendable(target))
    skipped = catalogue.skipped_as(name)
    if name in catalogue.agents or skipped:
        yield from filter(None, [catalogue.agents.get(name), *skipped])
    elif os.path.isdir(path):  # noqa: PTH112  # Path.is_dir raises for a name that is too long.
        yield from filter(None, map(_read_file, markdown_files(path)[0]))
    elif os.path.lexists(path) or "/" in name or name.endswith(".md"):
        yield from filter(None, [_read_file(path)])
    else:
        yield catalogue.require(target)


def _read_file(path: Path) -> Agent | BrokenFile | None:
    try:
        found = parse_file(read_bytes(path), path, foreign=bool(set(OTHER_PRODUCTS) & set(path.parts)))
    except UnreadableError as error:
        return BrokenFile(sendable(path.stem), path, str(error))
    if isinstance(found, Agent) and found.name in reserved_names() and path.parent != BUILT_INS:
        return BrokenFile(found.name, path, f"{found.source}: {found.name} is a built-in agent. Rename it.")
    return found


def persona_warnings(catalogue: Catalogue, agent: Agent) -> list[str]:
    try:
        if agent.persona:
            catalogue.persona(agent.persona)
    except UsageError as error:
        return [f"{agent.source}: {error}"]
    return []
