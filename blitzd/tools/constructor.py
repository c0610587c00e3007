"""Making tools."""

from blitzd.tools.base import Tool

CONSTRUCTION: list[type[Tool]] = []
