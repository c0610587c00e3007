"""Code intelligence."""

from blitzd.tools.base import Tool

LSP: list[type[Tool]] = []
