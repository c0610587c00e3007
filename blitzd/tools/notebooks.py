"""Editing notebooks."""

from blitzd.tools.base import Tool

NOTEBOOKS: list[type[Tool]] = []
