"""Where a plugin keeps its parts."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from blitz.errors import UsageError
from blitz.text import one_line, sendable
from blitzd.library.installed_plugins import ROOT_VARIABLE, Layout
from blitzd.library.plugins.manifests import MANIFEST, MARKETPLACE, Entry, Manifest, inside, read_json

Item = TypeVar("Item")

# The parts that Blitz does not use: manifest key -> usual path.
_UNUSED = {
    "commands": "commands",
    "hooks": "hooks",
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

    agents = _paths(root, [*_listed(manifest.agents), *_listed(entry.agents)])
    if manifest.agents is None and entry.agents is None:
        agents = usual("agents")
    skills = _paths(root, [*_listed(manifest.skills), *_listed(entry.skills)])
    if not (shared and entry.skills):
        skills = [*usual("skills"), *skills]
    if not skills and usual("skill.md"):
        skills = ["."]
    keys = {*(manifest.model_extra or ()), *(entry.model_extra or ())}
    layout = Layout(
        version=sendable(one_line(manifest.version or entry.version or "", 40)),
        description=sendable(one_line(manifest.description or entry.description or "", 400)),
        agents=_outermost(agents),
        skills=_outermost(skills),
        servers=_servers(root, usual(".mcp.json"), manifest, entry),
        unused=[key for key, path_name in _UNUSED.items() if key in keys or path_name in present],
    )
    if not (layout.agents or layout.skills or layout.servers):
        only = f", only {', '.join(layout.unused)}, which Blitz does not use" if layout.unused else ""
        raise UsageError(f"it has no agents/, skills/ or MCP servers{only}. Name a plugin that has some.")
    return layout


def _listed(value: Item | list[Item] | None) -> Sequence[Item]:
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def _paths(root: Path, written: Iterable[str]) -> list[str]:
    paths = [inside(root, each.replace(ROOT_VARIABLE, ".")) for each in written]
    for path in paths:
        if not os.path.exists(path):  # noqa: PTH110  # Path.exists raises for a name that is too long.
            raise UsageError(f"its manifest names {path.relative_to(root)}, which is missing. Correct that.")
    return [str(path.relative_to(root)) for path in paths]


def _outermost(paths: Sequence[str]) -> list[str]:
    """The paths that lie inside no other, so that no file is loaded twice."""
    named = dict.fromkeys(paths)
    return [path for path in named if not any(str(above) in named for above in Path(path).parents)]


def _servers(root: Path, usual: list[str], manifest: Manifest, entry: Entry) -> dict[str, dict[str, Any]]:
    found: dict[str, tuple[str, object]] = {}
    for holder, values in (("", usual), (MANIFEST, manifest.servers), (MARKETPLACE, entry.servers)):
        for value in values if isinstance(values, list) else filter(None, [values]):
            if isinstance(value, str):
                [file] = _paths(root, [value])
                written = read_json(root, file)
            else:
                file, written = holder, value
            entries = written.get("mcpServers", written)
            if not isinstance(entries, dict):
                raise UsageError(f"{file}: mcpServers is not an object of servers by name. Correct it.")
            found |= {name: (file, server) for name, server in entries.items() if name != "$schema"}
    servers: dict[str, dict[str, Any]] = {}
    for name, (file, server) in found.items():
        if not isinstance(server, dict):
            raise UsageError(f"{file}: the server {one_line(name, 70)} is not an object. Correct it.")
        servers.setdefault(file, {})[name] = server
    return servers
