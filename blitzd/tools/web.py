"""Fetching and searching the web."""

from blitzd.tools.base import Tool

WEB: list[type[Tool]] = []
