"""`mcp`."""

import click


@click.group()
def mcp() -> None:
    """MCP servers."""
