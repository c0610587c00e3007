"""Publishing files."""

from blitzd.tools.base import Tool

ARTIFACTS: list[type[Tool]] = []
