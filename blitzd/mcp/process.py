"""How a stdio server becomes a process."""

from dataclasses import replace
from pathlib import Path

from blitz.words import Access
from blitzd.mcp.server import Server
from blitzd.mcp.site import Site
from blitzd.system.command import Launch, Unconfined
from blitzd.system.piped import Ends, plumbed
from blitzd.system.sandbox.confined import Confined
from blitzd.system.sandbox.enclosure import Enclosure
from blitzd.system.sandbox.sandbox import Sandbox
from blitzd.system.workspace import Shell


def launch(server: Server, site: Site, enclosure: Enclosure, pipes: Ends) -> Launch:
    entry, env, path = server.entry, site.env, Shell(site.root, site.root, site.env).path
    if server.plugin_root:
        env["CLAUDE_PLUGIN_ROOT"] = server.plugin_root
    command = str(path(entry.command)) if entry.command.startswith("~/") else entry.command
    argv = plumbed([command, *entry.args], path(entry.cwd), pipes, env, site.root)
    if not (site.backend and site.confines(server)):
        return Unconfined(argv, site.root, {**env, **entry.env}, pipes)
    # uvx takes a lock in this folder, which is read-only where it usually is.
    env["UV_TOOL_DIR"] = str(site.backend.temp_inside(enclosure.temp) / "uv-tools")
    plugin = [Path(server.plugin_root)] if server.plugin_root else []
    sandbox = Sandbox(site.backend, replace(site.walls, readable=[*site.walls.readable, *plugin]), enclosure)
    return Confined(sandbox, argv, {**env, **entry.env}, Access.NETWORK, read_only=False, keep=pipes)
