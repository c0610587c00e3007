"""Agents: Markdown files that hold a system prompt and a tool list."""

import re
from dataclasses import dataclass
from pathlib import Path

import yaml

from blitz.errors import UsageError
from blitz.paths import Home
from blitz.text import one_line

_BUILTIN = Path(__file__).parent / "builtin"
_MAX_BYTES = 2**20
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$(.*)", re.DOTALL | re.MULTILINE)


@dataclass(frozen=True)
class Agent:
    name: str
    prompt: str
    tools: tuple[str, ...]


def find_agent(name: str, home: Home) -> Agent:
    """The built-in agent of this name, or else the user's own."""
    files = {
        path.stem.lower(): path for folder in (home.root / "agents", _BUILTIN) for path in folder.glob("*.md")
    }
    if path := files.get(name.lower()):
        return _read(path)
    raise UsageError(f"no agent {one_line(name, 80)}. Choose from: {', '.join(sorted(files))}.")


def _read(path: Path) -> Agent:
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise UsageError(f"{path} is over 1 MiB, the limit for an agent file.")
        text = path.read_text("utf-8-sig")
        parts = _FRONT_MATTER.fullmatch(text)
        front = (yaml.safe_load(parts[1]) or {}) if parts else {}
    except (OSError, UnicodeDecodeError, yaml.YAMLError) as error:
        raise UsageError(f"can't read {path}: {one_line(str(error), 200)}.") from error
    if not isinstance(front, dict):
        raise UsageError(f"{path}: the front matter must be `key: value` lines.")
    tools = front.get("tools") or []
    names = tools if isinstance(tools, list) else str(tools).split(",")
    return Agent(
        name=path.stem.lower(),
        prompt=(parts[2] if parts else text).strip(),
        tools=tuple(str(name).strip() for name in names),
    )
