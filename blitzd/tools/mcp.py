"""What MCP servers offer."""

from blitzd.tools.base import Tool

MCP_RESOURCES: list[type[Tool]] = []
