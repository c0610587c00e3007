"""Notes that outlast a session."""

from blitzd.tools.base import Tool

MEMORY: list[type[Tool]] = []
