"""Documents from Markdown."""

from blitzd.tools.base import Tool

EXPORTS: list[type[Tool]] = []
