"""The plugins that are installed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from blitz.paths import Home


@dataclass(frozen=True)
class Plugin:
    name: str
    root: Path
    agent_folders: Sequence[Path] = ()
    skill_folders: Sequence[Path] = ()
    """Each holds skills, or is one."""
    mcp_servers: Sequence[tuple[Path, Mapping[str, object]]] = ()
    """Each file that defines servers, with its entries by name, as under `mcpServers` in .mcp.json."""


def enabled_plugins(home: Home) -> list[Plugin]:
    """By name. It blocks."""
    return []
