"""The installed plugins. Each has a JSON record, which names a copy of the plugin's files."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from blitz.errors import ConflictError
from blitz.paths import Home
from blitz.text import sendable
from blitzd.core.unused import Unused
from blitzd.fs.files import open_regular
from blitzd.settings.hooks import Hook, parse_hooks

ROOT_VARIABLE = "${CLAUDE_PLUGIN_ROOT}"


@dataclass(frozen=True)
class Plugin:
    name: str
    root: Path
    agent_folders: Sequence[Path] = ()
    """Each is a folder of agent files, or a single agent file."""
    skill_folders: Sequence[Path] = ()
    """Each is a folder of skills, or a single skill's folder."""
    mcp_servers: Sequence[tuple[Path, Mapping[str, object]]] = ()
    """Each file that defines servers, with its entries by name, as under `mcpServers` in .mcp.json."""
    command_folders: Sequence[Path] = ()
    """Each is a folder of commands, or a single command's file."""
    hooks: Sequence[tuple[Path, Mapping[str, object]]] = ()
    """Each file that defines hooks, with what it has under `hooks`."""

    def parsed_hooks(self) -> Iterator[Hook | Unused]:
        for path, table in self.hooks:
            yield from parse_hooks(table, sendable(str(path)), "plugin", str(self.root))


class Layout(BaseModel):
    """What a plugin's files said when it was installed. Paths are relative to its root."""

    version: str = ""
    description: str = ""
    agents: list[str] = []
    skills: list[str] = []
    servers: dict[str, dict[str, Any]] = {}
    """The defining file -> server name -> MCP server definition."""
    commands: list[str] = []
    hooks: dict[str, dict[str, Any]] = {}
    """The defining file -> event -> its groups of hooks."""
    unused: list[str] = []
    warnings: list[str] = []
    """About the parts that were left out."""


class Record(BaseModel):
    """A plugin's stored state. Writing it is the one step that installs, updates, enables or disables."""

    enabled: bool = False
    source: str
    ref: str = ""
    commit: str = ""
    marketplace: str = ""
    """The name of the marketplace at `source`, if that is one."""
    entry: str = ""
    """Its name in that marketplace."""
    repository: str = ""
    """Where its entry points, if that is another repository. `commit` is then of that."""
    fingerprint: str
    """A hash of the files and the layout, to recognise an update that changes nothing."""
    current: str = Field(pattern=r"^[0-9a-f]+$")
    previous: str = ""
    """The copy before the last update, which a live run may still be using."""
    layout: Layout


class DamagedError(ConflictError):
    def __init__(self, name: str, cause: str) -> None:
        remedy = f"Install it again, or remove it: blitz plugins rm {name}"
        super().__init__(sendable(f"the plugin {name} is not used, since {cause}. {remedy}"))


def read_plugins(home: Home) -> tuple[list[Plugin], list[str]]:
    """The enabled plugins, sorted by name, and a warning for each damaged one. Call it in a thread."""
    plugins, warnings = [], []
    for name in installed_names(home):
        try:
            if (record := read_record(home, name)).enabled:
                plugins.append(plugin_of(home, name, record))
        except DamagedError as error:
            warnings.append(str(error))
    return plugins, warnings


def enabled_plugins(home: Home) -> list[Plugin]:
    return read_plugins(home)[0]


def installed_names(home: Home) -> list[str]:
    return sorted(path.stem for path in (home.root / "plugins").glob("*.json"))


def record_path(home: Home, name: str) -> Path:
    return home.root / "plugins" / f"{name}.json"


def copies_folder(home: Home) -> Path:
    return home.root / "plugins" / "copies"


def read_record(home: Home, name: str) -> Record:
    try:
        with open_regular(record_path(home, name)) as file:
            return Record.model_validate_json(file.read())
    except (OSError, ValueError) as error:
        raise DamagedError(name, f"{record_path(home, name)} can't be read") from error


def plugin_of(home: Home, name: str, record: Record) -> Plugin:
    root, layout = copies_folder(home) / record.current / name, record.layout
    agents, skills = [root / path for path in layout.agents], [root / path for path in layout.skills]
    commands = [root / path for path in layout.commands]
    for path in (root, *agents, *skills, *commands):
        try:
            path.stat()
        except (OSError, ValueError) as error:
            raise DamagedError(name, f"{path} can't be read") from error
    # Replaced in the JSON text, which reaches every string at any depth.
    escaped_root = json.dumps(str(root))[1:-1]
    servers = json.loads(json.dumps(layout.servers).replace(ROOT_VARIABLE, escaped_root))
    return Plugin(
        name,
        root,
        agents,
        skills,
        [(root / file, entries) for file, entries in servers.items()],
        commands,
        [(root / file, table) for file, table in layout.hooks.items()],
    )
