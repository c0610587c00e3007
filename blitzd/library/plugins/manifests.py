"""The JSON files of a plugin, and of a marketplace that lists several."""

import json
import os
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from blitz.errors import UsageError
from blitz.text import one_line
from blitzd.library.front_matter import UnreadableError, decode, json_object, read_bytes

MANIFEST = ".claude-plugin/plugin.json"
MARKETPLACE = ".claude-plugin/marketplace.json"

_MAX_LISTED = 1400

Servers = str | dict[str, Any]
Shape = TypeVar("Shape", bound=BaseModel)


class Manifest(BaseModel):
    model_config = ConfigDict(extra="allow", coerce_numbers_to_str=True)

    name: str = ""
    version: str | None = None
    description: str | None = None
    agents: str | list[str] | None = None
    skills: str | list[str] | None = None
    servers: Servers | list[Servers] | None = Field(default=None, alias="mcpServers")


class Entry(Manifest):
    """What a marketplace says of one plugin, which adds to that plugin's own manifest."""

    source: str | dict[str, Any] = "."


class _Metadata(BaseModel):
    base: str = Field(default=".", alias="pluginRoot")


class _Marketplace(BaseModel):
    metadata: _Metadata = _Metadata()
    plugins: list[Entry]


def inside(root: Path, written: str) -> Path:
    """Resolve a path written in a plugin's file, and refuse one that leaves `root`. It may not exist."""
    path = Path(os.path.normpath(root / written))
    if "\0" in written or not path.is_relative_to(root):
        raise UsageError(f"{one_line(written, 200)} leads out of the plugin. Keep its paths inside it.")
    return path


def read_json(root: Path, file: str) -> dict[str, Any]:
    """Empty if there is no such file."""
    path = root / file
    _refuse_escape(path, root, file)
    return json_object(decode(read_bytes(path), file), file) if os.path.lexists(path) else {}


def read_as(shape: type[Shape], root: Path, file: str) -> Shape:
    try:
        return shape.model_validate(read_json(root, file))
    except ValidationError as error:
        first = error.errors()[0]
        raise UnreadableError(file, None, f"bad {first['loc'][0]}: {first['msg']}. Correct it") from error


def choose(top: Path, wanted: str) -> tuple[Path, Entry]:
    """The folder of the wanted plugin, and its entry if `top` is a marketplace."""
    if not os.path.lexists(top / MARKETPLACE):
        if wanted:
            raise UsageError(f"it has no {MARKETPLACE}, so there is nothing to pick. Leave out --plugin.")
        return top, Entry()
    market = read_as(_Marketplace, top, MARKETPLACE)
    matching = [entry for entry in market.plugins if wanted.lower() in ("", entry.name.lower())]
    if len(matching) != 1:
        names = one_line(", ".join(entry.name for entry in market.plugins), _MAX_LISTED) or "nothing"
        cause = f"has no one plugin {one_line(wanted, 70)}" if wanted else "is not one plugin"
        raise UsageError(f"it {cause}: it is a marketplace of {names}. Pick one with --plugin NAME.")
    [entry] = matching
    if not isinstance(entry.source, str) or "://" in entry.source:
        where = one_line(json.dumps(entry.source), 400)
        raise UsageError(f"{entry.name} is kept elsewhere: {where}. Install it from there.")
    # Marketplaces with a pluginRoot differ on whether their sources repeat it, so try both.
    candidates = (inside(top, str(Path(base, entry.source))) for base in (market.metadata.base, "."))
    if not (root := next(filter(os.path.isdir, candidates), None)):
        raise UsageError(
            f"{MARKETPLACE} puts {entry.name} in {entry.source}, which is no folder. Correct it."
        )
    _refuse_escape(root, top, entry.source)
    return root.resolve(), entry


def _refuse_escape(path: Path, root: Path, written: str) -> None:
    if not Path(os.path.realpath(path)).is_relative_to(root):
        raise UsageError(f"{written} leads out of the plugin by a link. Put a copy there.")
