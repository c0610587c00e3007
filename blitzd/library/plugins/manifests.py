"""A plugin's manifest, and reading the JSON files and paths inside a plugin."""

import os
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from blitz.errors import UsageError
from blitz.text import one_line
from blitzd.library.front_matter import UnreadableError, decode, json_object, read_bytes

MANIFEST = ".claude-plugin/plugin.json"
MARKETPLACE = ".claude-plugin/marketplace.json"

FileOrTable = str | dict[str, Any]
Shape = TypeVar("Shape", bound=BaseModel)


class Manifest(BaseModel):
    model_config = ConfigDict(extra="allow", coerce_numbers_to_str=True)

    name: str = ""
    version: str | None = None
    description: str | None = None
    agents: str | list[str] | None = None
    skills: str | list[str] | None = None
    commands: str | list[str] | dict[str, dict[str, Any]] | None = None
    hooks: FileOrTable | list[FileOrTable] | None = None
    servers: FileOrTable | list[FileOrTable] | None = Field(default=None, alias="mcpServers")


class Entry(Manifest):
    """What a marketplace says of one plugin, which adds to that plugin's own manifest."""

    source: str | dict[str, Any] = "."


def inside(root: Path, written: str) -> Path:
    """Resolve a path written in a plugin's file, and refuse one that leaves `root`. It may not exist."""
    path = Path(os.path.normpath(root / written))
    if "\0" in written or not path.is_relative_to(root):
        raise UsageError(f"{one_line(written, 200)} leads out of the plugin. Keep its paths inside it.")
    return path


def read_json(root: Path, file: str) -> dict[str, Any]:
    """Empty if there is no such file."""
    path = root / file
    refuse_escape(path, root, file)
    return json_object(decode(read_bytes(path), file), file) if os.path.lexists(path) else {}


def read_as(shape: type[Shape], root: Path, file: str) -> Shape:
    return validated_as(shape, read_json(root, file), file)


def validated_as(shape: type[Shape], written: object, file: str) -> Shape:
    try:
        return shape.model_validate(written)
    except ValidationError as error:
        first = error.errors()[0]
        raise UnreadableError(file, None, f"bad {first['loc'][0]}: {first['msg']}. Correct it") from error


def refuse_escape(path: Path, root: Path, written: str) -> None:
    if not Path(os.path.realpath(path)).is_relative_to(root):
        raise UsageError(f"{written} leads out of the plugin by a link. Put a copy there.")
