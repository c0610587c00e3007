"""The names of MCP servers and tools, and the patterns by which agents are given them."""

import hashlib
import re
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase
from itertools import product

PREFIX = "mcp__"
EVERY_TOOL = "mcp__*"

_MAX_NAME = 64
_MAX_SERVER = 32


def server_name(written: str) -> str:
    """A server's name as used in tool names. It never holds `__`, so a full name splits in only one way."""
    name = re.sub(r"[^A-Za-z0-9-]+", "_", written).strip("_")
    return name if 0 < len(name) <= _MAX_SERVER else _hashed(name, written, _MAX_SERVER)


def is_same_server(one: str, other: str) -> bool:
    return server_name(one).lower() == server_name(other).lower()


def full_name(server: str, tool: str, taken: Collection[str] = ()) -> str:
    """A tool's `mcp__SERVER__TOOL` name, as providers accept it. `taken` is in lower case, as rules are."""
    name = f"{PREFIX}{server}__{re.sub(r'[^A-Za-z0-9_-]', '_', tool)}"
    is_fit = len(name) <= _MAX_NAME and name.lower() not in taken
    return name if is_fit else _hashed(name, tool, _MAX_NAME)


def resource_name(server: str, tool: str) -> str:
    """The name by which patterns match a resource tool on one server. No real tool's name holds a colon."""
    return f"{PREFIX}{server}__:{tool}"


def common(these: Iterable[str], those: Collection[str]) -> list[str]:
    """The intersection of two lists of patterns. Names that are not MCP names are ignored."""
    found = []
    for (server, tool), (other_server, other_tool) in product(_parts_of_each(these), _parts_of_each(those)):
        parts = _narrower(server, other_server), _narrower(tool, other_tool)
        if all(parts):
            found.append(PREFIX + "__".join(parts))
    return list(dict.fromkeys(found))


def covers(patterns: Iterable[str], name: str) -> bool:
    server, tool = _parts(name)
    return any(_fits(server, servers) and _fits(tool, tools) for servers, tools in _parts_of_each(patterns))


def with_server_renamed(pattern: str, old: str, new: str) -> str:
    server, tool = _parts(pattern)
    return f"{PREFIX}{new}__{tool}" if server.lower() == old.lower() else pattern


def is_mcp(name: str) -> bool:
    return name.startswith(PREFIX)


def _parts(pattern: str) -> tuple[str, str]:
    server, _, tool = pattern.removeprefix(PREFIX).partition("__")
    return server, tool or "*"


def _parts_of_each(names: Iterable[str]) -> list[tuple[str, str]]:
    return [_parts(name) for name in names if is_mcp(name)]


def _narrower(one: str, other: str) -> str:
    """The pattern that the other pattern covers. Empty if neither covers the other."""
    if _fits(one, other):
        return one
    return other if _fits(other, one) else ""


def _fits(text: str, pattern: str) -> bool:
    """Only `*` is a wildcard, so a pattern that matches another pattern covers all that the other does."""
    return fnmatchcase(text.lower(), re.sub(r"[?[]", r"[\g<0>]", pattern.lower()))


def _hashed(name: str, original: str, width: int) -> str:
    mark = hashlib.sha256(original.encode(errors="replace")).hexdigest()[:6]
    return f"{name[: width - len(mark) - 1]}-{mark}"
