"""The `mcp` commands, which list, add and remove MCP servers, and log in to them."""

import json
import threading
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import click

from blitz.v1 import mcp_service_pb2 as pb
from blitz.v1.types_pb2 import Caller
from blitzctl.commands.common import completer, connect, dir_option, examples, json_option, layer_option
from blitzctl.connection.caller import this_caller
from blitzctl.render.json import print_json, report
from blitzctl.render.table import Cell, print_table
from blitzctl.render.text import Style, hint, out, safe, warn
from blitzctl.web.browser import open_browser

if TYPE_CHECKING:
    from blitzctl.connection.client import Client

_STYLES: dict[str, Style] = {"running": "green", "failed": "red", "invalid": "red", "untrusted": "yellow"}
_ADD_EXAMPLES = (
    "blitz mcp add browser -- npx -y @playwright/mcp",
    "blitz mcp add docs https://mcp.example.com/mcp -H 'Authorization: Bearer ${DOCS_TOKEN}'",
)


@completer
def _complete_servers(client: "Client") -> Iterable[tuple[str, str]]:
    found = client.call(client.mcp.ListMcpServers, pb.ListMcpServersRequest(caller=this_caller()))
    return ((server.name, server.target) for server in found.servers)


@click.group(epilog=examples(*_ADD_EXAMPLES, "blitz mcp list --check"))
def mcp() -> None:
    """Give agents the tools of MCP servers.

    A server starts with the first run that needs it. Changes apply from the next prompt.
    """


@mcp.command(
    "list", epilog=examples("blitz mcp list", "blitz mcp list --check", "blitz mcp list docs --check")
)
@click.argument("name", required=False, shell_complete=_complete_servers)
@click.option("--check", is_flag=True, help="Start each server and show its tools. Exit 1 if one fails.")
@dir_option
@json_option
def list_(name: str | None, check: bool, caller: Caller, as_json: bool) -> int:
    """List the servers that runs here can use."""
    client = connect()
    request = pb.ListMcpServersRequest(caller=caller, name=name, check=check)
    found = client.call(client.mcp.ListMcpServers, request)
    warn(*found.warnings)
    if as_json:
        print_json(found.servers)
    elif found.servers:
        _print(found.servers)
    else:
        out("No MCP servers. To add one: blitz mcp add NAME -- COMMAND")
    return int(check and any(server.error for server in found.servers))


@mcp.command(epilog=examples(*_ADD_EXAMPLES))
@click.argument("name")
@click.argument("target", metavar="(URL | -- COMMAND [ARG]...)", nargs=-1, required=True)
@click.option("-e", "--env", multiple=True, metavar="NAME=VALUE", help="A variable for the command.")
@click.option(
    "-H", "--header", "headers", multiple=True, metavar="'NAME: VALUE'", help="A header for the URL."
)
@click.option("--agent", "agents", multiple=True, help="Limit it to this agent. Repeatable.")
@click.option("--sse", is_flag=True, help="The URL speaks the older SSE transport.")
@click.option("--no-sandbox", is_flag=True, help="Run the command with all your rights.")
@layer_option
@dir_option
@json_option
def add(
    name: str,
    target: Sequence[str],
    env: Sequence[str],
    headers: Sequence[str],
    agents: Sequence[str],
    sse: bool,
    no_sandbox: bool,
    layer: str | None,
    caller: Caller,
    as_json: bool,
) -> None:
    """Write a server, by default to config.toml. The file's comments stay.

    To keep a secret out of the file, write '${VARIABLE}' in single quotes.
    """
    is_url = "://" in target[0]
    for_command, for_url = target[1:] or env or no_sandbox, headers or sse
    if (is_url and for_command) or (for_url and not is_url):
        raise click.UsageError(
            "arguments, --env and --no-sandbox go with a command; --header and --sse with a URL."
        )
    entry = {
        "type": "sse" if sse else None,
        "url" if is_url else "command": target[0],
        "args": target[1:],
        "env": _pairs(env, "=", "--env NAME=VALUE"),
        "headers": _pairs(headers, ":", "--header 'NAME: VALUE'"),
        "agents": agents,
    }
    definition: dict[str, object] = {key: value for key, value in entry.items() if value}
    if no_sandbox:
        definition["sandbox"] = False
    client = connect()
    request = pb.AddMcpServerRequest(
        caller=caller, name=name, definition=json.dumps(definition), layer=layer or ""
    )
    added = client.call(client.mcp.AddMcpServer, request)
    warn(*added.warnings)
    report(added, f"Added {name} to {added.source}. To try it: blitz mcp list {name} --check", as_json)


@mcp.command(epilog=examples("blitz mcp rm browser"))
@click.argument("name", shell_complete=_complete_servers)
@layer_option
@dir_option
@json_option
def rm(name: str, layer: str | None, caller: Caller, as_json: bool) -> None:
    """Remove a server from each settings file that has it."""
    client = connect()
    request = pb.DeleteMcpServerRequest(caller=caller, name=name, layer=layer or "")
    removed = client.call(client.mcp.DeleteMcpServer, request)
    report(removed, f"Removed {name} from {', '.join(removed.sources)}.", as_json)


@mcp.command(epilog=examples("blitz mcp login linear"))
@click.argument("name", shell_complete=_complete_servers)
@click.option("--no-browser", is_flag=True, help="Only print the address to open.")
@dir_option
@json_option
def login(name: str, no_browser: bool, caller: Caller, as_json: bool) -> None:
    """Log in to a remote server, in your browser.

    The tokens are stored as keys are, and the daemon refreshes them. Runs that wait for this login go on.
    """
    client = connect()
    for step in client.stream(client.mcp.LoginMcpServer, pb.LoginMcpServerRequest(caller=caller, name=name)):
        port = urlsplit(step.url).port
        hint(f"Open this, and agree: {step.url}")
        hint(f"From another machine, forward the port first: ssh -L {port}:127.0.0.1:{port} HOST")
        if not no_browser:
            threading.Thread(target=open_browser, args=[step.url], daemon=True).start()
    report({"name": name}, f"Logged in to {name}.", as_json)


@mcp.command(epilog=examples("blitz mcp logout linear"))
@click.argument("name", shell_complete=_complete_servers)
@dir_option
@json_option
def logout(name: str, caller: Caller, as_json: bool) -> None:
    """Forget a server's tokens, and ask it to revoke them."""
    client = connect()
    done = client.call(client.mcp.LogoutMcpServer, pb.LogoutMcpServerRequest(caller=caller, name=name))
    report(done, f"Logged out of {done.name}.", as_json)


def _pairs(typed: Sequence[str], mark: str, form: str) -> dict[str, str]:
    parts = [each.partition(mark) for each in typed]
    if not all(name.strip() and found for name, found, _ in parts):
        raise click.UsageError(f"write it as {form}.")
    return {name.strip(): value.strip() for name, _, value in parts}


def _row(server: pb.McpServer) -> list[Cell]:
    state: Cell = server.state + (", logged in" if server.logged_in else ""), _STYLES.get(server.state, "dim")
    return [server.name, state, ", ".join(server.agents) or "-", server.source, server.target or "-"]


def _print(servers: Sequence[pb.McpServer]) -> None:
    print_table(["NAME", "STATE", "AGENTS", "FROM", "SERVER"], map(_row, servers), ["FROM", "AGENTS"])
    if tools := [tool for server in servers for tool in server.tools]:
        out()
        rows = ([tool.name, "yes" if tool.read_only else "no", tool.description] for tool in tools)
        print_table(["TOOL", "READ-ONLY", "DESCRIPTION"], rows)
    for server in servers:
        if server.state == "failed":
            out(f"\n{safe(server.error)}")
