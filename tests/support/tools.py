"""Calling tools with no daemon."""

from types import SimpleNamespace
from unittest.mock import Mock

from blitzd.tools.base import ToolContext


def tool_context(workdir, **services):
    """With only these services, and no language server running."""
    return ToolContext(workdir, SimpleNamespace(lsp=Mock(serves=lambda _: False), **services), Mock())
