"""How a stdio server becomes a process."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from blitz.words import Access
from blitzd.core.caller import Caller
from blitzd.mcp.context import ServerContext
from blitzd.mcp.server import PLUGIN_DATA, PROJECT_DIR, Server
from blitzd.process.command import Launch, PlainLaunch
from blitzd.sandbox.sandbox import Sandbox, SandboxedLaunch, SandboxSession
from blitzd.sandbox.servers import PipeFds, with_pipes

_OWN_FOLDER = "mcp-server"


def launch(server: Server, context: ServerContext, sandbox_session: SandboxSession, pipes: PipeFds) -> Launch:
    """Make the server's temp folders and build its command line. Call it in a thread."""
    backend = context.backend if context.confines(server) else None
    temp = backend.temp_inside(sandbox_session.temp) if backend else sandbox_session.temp
    sandbox_session.temp.mkdir(mode=0o700, parents=True, exist_ok=True)
    (sandbox_session.temp / _OWN_FOLDER).mkdir(exist_ok=True)

    variables = {PROJECT_DIR: str(context.root)}
    if server.plugin_root:
        variables |= {"CLAUDE_PLUGIN_ROOT": server.plugin_root, PLUGIN_DATA: str(temp / _OWN_FOLDER)}
    entry = server.entry.mapped(partial(_filled, variables))
    env = context.env | variables
    path = Caller(Path(server.plugin_root or context.root), context.root, env).path
    command = str(path(entry.command)) if entry.command.startswith("~/") else entry.command
    # Not in the checkout by default: `npx` and `python -m` would run its code with the server's secrets.
    cwd = path(entry.cwd) if entry.cwd else temp / _OWN_FOLDER
    argv = with_pipes([command, *entry.args], cwd, pipes, env, context.root)
    if not backend:
        return PlainLaunch(argv, context.root, {**env, **entry.env}, pipes)

    # uvx takes a lock in its tool folder, whose usual location is read-only in the sandbox.
    env["UV_TOOL_DIR"] = str(temp / "uv-tools")
    plugin = [Path(server.plugin_root)] if server.plugin_root else []
    sandbox = Sandbox(
        backend,
        replace(context.server_policy, readable=[*context.sandbox_policy.readable, *plugin]),
        sandbox_session,
    )
    return SandboxedLaunch(sandbox, argv, {**env, **entry.env}, Access.NETWORK, read_only=False, keep=pipes)


def _filled(variables: Mapping[str, str], text: str) -> str:
    for name, value in variables.items():
        text = text.replace(f"${{{name}}}", value)
    return text
