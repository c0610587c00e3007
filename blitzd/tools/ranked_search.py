"""Ranked search."""

from blitzd.tools.base import Tool

RANKED_SEARCH: list[type[Tool]] = []
