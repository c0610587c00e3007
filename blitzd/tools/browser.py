"""A browser."""

from blitzd.tools.base import Tool

BROWSER: list[type[Tool]] = []
