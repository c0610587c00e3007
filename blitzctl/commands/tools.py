"""The `tools` command, which lists an agent's tools."""

import re

import click

from blitz.v1.tool_service_pb2 import ListToolsRequest, Tool
from blitz.v1.types_pb2 import Caller
from blitzctl.commands.common import connect, dir_option, examples, json_option
from blitzctl.render.json import print_json
from blitzctl.render.table import Cell, print_table
from blitzctl.render.text import out, safe


@click.command(epilog=examples("blitz tools", "blitz tools --agent web-retriever"))
@click.option("--agent", metavar="NAME", help="Show this agent's, not the default agent's.")
@dir_option
@json_option
def tools(agent: str | None, caller: Caller, as_json: bool) -> None:
    """List the tools, and how to get those that are missing.

    For the tools of MCP servers, see `blitz mcp list --check`.
    """
    client = connect()
    listed = client.call(client.tools.ListTools, ListToolsRequest(caller=caller, agent=agent))
    if as_json:
        print_json(listed.tools)
        return
    print_table(
        ["TOOL", f"FOR AGENT {listed.agent}", "DOES"],
        (
            [tool.name, _state(tool), re.split(r"[.:] ", tool.description)[0].rstrip(".")]
            for tool in listed.tools
        ),
    )
    lacking: dict[str, list[str]] = {}
    for tool in listed.tools:
        if tool.missing:
            lacking.setdefault(tool.missing, []).append(tool.name)
    for missing, names in lacking.items():
        out(safe(f"\n{', '.join(names)}: {missing}"))


def _state(tool: Tool) -> Cell:
    if not tool.available:
        return "missing", "yellow"
    return ("yes", "green") if tool.held else ("no", "dim")
