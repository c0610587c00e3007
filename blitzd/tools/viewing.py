"""Showing the model what is not text."""

from blitzd.tools.base import Tool

VIEWING: list[type[Tool]] = []
