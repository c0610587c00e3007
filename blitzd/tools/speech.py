"""Speech from text."""

from blitzd.tools.base import Tool

SPEECH: list[type[Tool]] = []
