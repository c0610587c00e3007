"""Finding and using skills."""

from blitzd.tools.base import Tool

SKILLS: list[type[Tool]] = []
