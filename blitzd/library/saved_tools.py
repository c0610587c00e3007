"""The tools that are saved in $BLITZ_HOME/uc_tools, each a folder with a tool.yaml and its scripts."""

import os
import re
import shutil
import tempfile
import threading
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import yaml
from pydantic import ValidationError

from blitz.paths import Home
from blitz.text import one_line
from blitzd.core.files import write_atomically
from blitzd.library.agents import CustomTool, UnreadableError
from blitzd.library.cache import Broken, FileCache
from blitzd.library.definition import custom_tool_of
from blitzd.library.front_matter import decode, yaml_entries
from blitzd.library.keys import ToolKeys, cause_of

DEFINITION = "tool.yaml"

_NAME = re.compile(r"[a-z][a-z0-9_-]{0,63}")
_VERSIONS = ".versions"
_changing = threading.Lock()


def is_tool_name(name: str) -> bool:
    return bool(_NAME.fullmatch(name))


def tools_folder(home: Home) -> Path:
    return home.root / "uc_tools"


def saved_files(home: Home) -> dict[str, Path]:
    """The definition of each tool, by name."""
    files = sorted(tools_folder(home).glob(f"*/{DEFINITION}"))
    return {file.parent.name: file for file in files if is_tool_name(file.parent.name)}


def read_saved(home: Home, cache: FileCache[CustomTool | Broken]) -> dict[str, CustomTool | Broken]:
    return {name: cache.load(file, _parse) for name, file in saved_files(home).items()}


def _parse(content: bytes, path: Path) -> CustomTool | Broken:
    name, source = path.parent.name, str(path)
    try:
        entries = yaml_entries(decode(content, source), source, lambda key: key in ToolKeys.model_fields)
        values = {entry.key: entry.value for entry in entries if entry.value is not None}
        try:
            keys = ToolKeys.model_validate({**values, "name": name})
        except ValidationError as error:
            line = next((e.line for e in entries if e.key == error.errors()[0]["loc"][0]), None)
            raise UnreadableError(source, line, one_line(cause_of(error), 300)) from error
    except UnreadableError as error:
        return Broken(name, path, str(error))
    return replace(custom_tool_of(keys), folder=str(path.parent))


def definition_text(keys: Mapping[str, object]) -> str:
    return yaml.safe_dump(dict(keys), sort_keys=False, allow_unicode=True, width=110)


def write_files(folder: Path, files: Mapping[str, str]) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(folder / name, content.encode(), mode=0o777 if content.startswith("#!") else 0o666)


def save_tool(home: Home, name: str, files: Mapping[str, str]) -> None:
    """A tool's folder is a link, since only a link can be replaced in one step."""
    place, versions = tools_folder(home) / name, tools_folder(home) / _VERSIONS
    with _changing:
        versions.mkdir(parents=True, exist_ok=True)
        version = Path(tempfile.mkdtemp(prefix=f"{name}.", dir=versions))
        try:
            write_files(version, files)
            link = version.with_name(f"{version.name}.link")
            link.symlink_to(version.relative_to(place.parent))
            if place.is_dir() and not place.is_symlink():
                place.rename(version.with_name(f"{version.name}.old"))
            link.replace(place)
        except OSError:
            shutil.rmtree(version, ignore_errors=True)
            raise
        _drop_versions(place, but=version)


def delete_tool(home: Home, name: str) -> None:
    place = tools_folder(home) / name
    with _changing:
        (os.unlink if place.is_symlink() else shutil.rmtree)(place)
        _drop_versions(place)


def _drop_versions(place: Path, but: Path | None = None) -> None:
    for version in (place.parent / _VERSIONS).glob(f"{place.name}.*"):
        if version != but:
            shutil.rmtree(version, ignore_errors=True)
