"""Where a plugin keeps its parts."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from blitz.errors import UsageError
from blitz.text import one_line, sendable
from blitzd.library.front_matter import UnreadableError
from blitzd.library.installed_plugins import ROOT_VARIABLE, Layout
from blitzd.library.plugins.manifests import (
    MANIFEST,
    MARKETPLACE,
    Entry,
    FileOrTable,
    Manifest,
    inside,
    read_json,
)

Item = TypeVar("Item")
_Tables = FileOrTable | list[FileOrTable] | None

# The parts that Blitz does not use: manifest key -> usual path.
_UNUSED = {
    "lspServers": ".lsp.json",
    "outputStyles": "output-styles",
    "monitors": "monitors",
    "themes": "themes",
    "workflows": "workflows",
    "settings": "settings.json",
    "bin": "bin",
    "userConfig": "",
    "channels": "",
    "dependencies": "",
}


def read_layout(root: Path, manifest: Manifest, entry: Entry, *, shared: bool) -> Layout:
    """Find a plugin's parts. `shared`: `root` is a marketplace's, and holds other plugins' skills too."""
    present = {path.name.lower(): path.name for path in root.iterdir()}

    def usual(name: str) -> list[str]:
        return [present[name]] if name in present else []

    warnings: list[str] = []

    def named(*values: str | list[str] | None) -> list[str]:
        return _paths(root, [each for value in values for each in _listed(value)], warnings)

    def named_or_usual(name: str, *values: str | list[str] | None) -> list[str]:
        return usual(name) if all(value is None for value in values) else _outermost(named(*values))

    agents = named_or_usual("agents", manifest.agents, entry.agents)
    commands = named_or_usual("commands", *(_command_paths(each, warnings) for each in (manifest, entry)))
    skills = named(manifest.skills, entry.skills)
    if not (shared and entry.skills):
        skills = [*usual("skills"), *skills]
    if not skills and usual("skill.md"):
        skills = ["."]
    usual_hooks = [
        f"{each}/{path.name}"
        for each in usual("hooks")
        for path in (root / each).glob("*")
        if path.name.lower() == "hooks.json"
    ]
    try:
        hooks = _hooks(_tables(root, usual_hooks, manifest.hooks, entry.hooks, warnings))
    except (UnreadableError, UsageError) as error:
        hooks = {}
        warnings.append(sendable(f"Its hooks are left out: {error}"))
    keys = {*(manifest.model_extra or ()), *(entry.model_extra or ())}
    layout = Layout(
        version=sendable(one_line(manifest.version or entry.version or "", 40)),
        description=sendable(one_line(manifest.description or entry.description or "", 400)),
        agents=agents,
        skills=_outermost(skills),
        servers=_servers(_tables(root, usual(".mcp.json"), manifest.servers, entry.servers, warnings)),
        commands=commands,
        hooks=hooks,
        unused=[key for key, path_name in _UNUSED.items() if key in keys or path_name in present],
    )
    layout.warnings = warnings
    if not (agents or skills or commands or layout.hooks or layout.servers):
        only = f", only {', '.join(layout.unused)}, which Blitz does not use" if layout.unused else ""
        raise UsageError(
            " ".join([f"it has no agents, skills, commands, hooks or MCP servers{only}.", *warnings])
        )
    return layout


def _command_paths(manifest: Manifest, warnings: list[str]) -> str | list[str] | None:
    """A manifest may give its commands as a table by name, each with the `source` of its text."""
    if not isinstance(table := manifest.commands, dict):
        return table
    warnings += [
        sendable(f"Its command {one_line(name, 70)} is left out, since it has no file.")
        for name, command in table.items()
        if "source" not in command
    ]
    return [str(command["source"]) for command in table.values() if "source" in command]


def _listed(value: Item | list[Item] | None) -> Sequence[Item]:
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def _paths(root: Path, written: Iterable[str], warnings: list[str]) -> list[str]:
    """Those that exist, relative to `root`."""
    found = []
    for path in (inside(root, each.replace(ROOT_VARIABLE, ".")) for each in written):
        if os.path.exists(path):  # noqa: PTH110  # Path.exists raises for a name that is too long.
            found.append(str(path.relative_to(root)))
        else:
            warnings.append(sendable(f"Its manifest names {path.relative_to(root)}, which is missing."))
    return found


def _outermost(paths: Sequence[str]) -> list[str]:
    """The paths that lie inside no other, so that no file is loaded twice."""
    named = dict.fromkeys(paths)
    return [path for path in named if not any(str(above) in named for above in Path(path).parents)]


def _tables(
    root: Path, usual: list[str], in_manifest: _Tables, in_entry: _Tables, warnings: list[str]
) -> list[tuple[str, dict[str, Any]]]:
    """Each JSON object, with its file. A manifest has them in place, or names their files."""
    found: list[tuple[str, dict[str, Any]]] = []
    holders: dict[str, _Tables] = {"": [*usual], MANIFEST: in_manifest, MARKETPLACE: in_entry}
    for holder, written in holders.items():
        values = written if isinstance(written, list) else [written] if written else []
        for value in values:
            if isinstance(value, dict):
                found.append((holder, value))
            else:
                files = set(_paths(root, [value], warnings)) - {file for file, _ in found}
                found += [(file, read_json(root, file)) for file in files]
    return found


def _hooks(tables: Sequence[tuple[str, dict[str, Any]]]) -> dict[str, dict[str, Any]]:
    hooks: dict[str, dict[str, Any]] = {}
    for file, table in tables:
        events = table.get("hooks", {key: each for key, each in table.items() if isinstance(each, list)})
        if not isinstance(events, dict):
            raise UsageError(f"{file}: hooks is not an object of events by name. Correct it.")
        for event, groups in events.items():
            hooks.setdefault(file, {}).setdefault(event, []).extend(_listed(groups))
    return hooks


def _servers(tables: Sequence[tuple[str, dict[str, Any]]]) -> dict[str, dict[str, Any]]:
    found: dict[str, tuple[str, object]] = {}
    for file, table in tables:
        entries = table.get("mcpServers", table)
        if not isinstance(entries, dict):
            raise UsageError(f"{file}: mcpServers is not an object of servers by name. Correct it.")
        found |= {name: (file, server) for name, server in entries.items() if name != "$schema"}
    servers: dict[str, dict[str, Any]] = {}
    for name, (file, server) in found.items():
        if not isinstance(server, dict):
            raise UsageError(f"{file}: the server {one_line(name, 70)} is not an object. Correct it.")
        servers.setdefault(file, {})[name] = server
    return servers
