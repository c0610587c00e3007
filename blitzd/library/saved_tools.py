"""The tools that are saved in $BLITZ_HOME/uc_tools, each a folder with a tool.yaml and its scripts."""

import re
import shutil
import tempfile
import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import yaml

from blitz.paths import Home
from blitzd.fs.files import write_atomically
from blitzd.fs.paths import real
from blitzd.library.agents.agent import CustomTool
from blitzd.library.agents.parsing import ToolKeys, custom_tool_of
from blitzd.library.cache import BrokenFile, FileCache
from blitzd.library.front_matter import UnreadableError, by_key, decode, snake_case, validated, yaml_entries

DEFINITION = "tool.yaml"

_NAME = re.compile(r"[a-z][a-z0-9_-]{0,63}")
_VERSIONS = ".versions"
_write_lock = threading.Lock()


def is_tool_name(name: str) -> bool:
    return bool(_NAME.fullmatch(name))


def tools_folder(home: Home) -> Path:
    return home.root / "uc_tools"


def saved_files(home: Home) -> dict[str, Path]:
    """Tool name -> path of its tool.yaml."""
    files = sorted(tools_folder(home).glob(f"*/{DEFINITION}"))
    return {file.parent.name: file for file in files if is_tool_name(file.parent.name)}


def read_saved(home: Home, cache: FileCache[CustomTool | BrokenFile]) -> dict[str, CustomTool | BrokenFile]:
    return {name: cache.load(file, _parse) for name, file in saved_files(home).items()}


def _parse(content: bytes, path: Path) -> CustomTool | BrokenFile:
    name, source = path.parent.name, str(path)
    try:
        entries = yaml_entries(decode(content, source), source, _is_key)
        given = by_key((entry for entry in entries if entry.value is not None), source, snake_case)
        keys = validated(ToolKeys, given, source, name=name)
    except UnreadableError as error:
        return BrokenFile(name, path, str(error))
    return replace(custom_tool_of(keys), folder=str(path.parent))


def _is_key(written: str) -> bool:
    return snake_case(written) in ToolKeys.model_fields


def definition_text(keys: Mapping[str, object]) -> str:
    return yaml.safe_dump(dict(keys), sort_keys=False, allow_unicode=True, width=110)


def write_files(folder: Path, files: Mapping[str, str]) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(folder / name, content.encode(), mode=0o777 if content.startswith("#!") else 0o666)


def save_tool(home: Home, name: str, files: Mapping[str, str]) -> None:
    """Write a new version and switch the tool's link to it. Only a link can be replaced in one step."""
    tool_path = tools_folder(home) / name
    with _write_lock:
        version = _new_version(tool_path)
        try:
            write_files(version, files)
            link = version.with_name(f"{version.name}.link")
            link.symlink_to(version.relative_to(tool_path.parent))
            earlier = _set_aside(tool_path)
            link.replace(tool_path)
        except OSError:
            shutil.rmtree(version, ignore_errors=True)
            raise
        _drop_versions(tool_path, but=[version, earlier])


def delete_tool(home: Home, name: str) -> None:
    tool_path = tools_folder(home) / name
    with _write_lock:
        earlier = _set_aside(tool_path)
        tool_path.unlink(missing_ok=True)
        _drop_versions(tool_path, but=[earlier])


def _new_version(tool_path: Path) -> Path:
    versions = tool_path.parent / _VERSIONS
    versions.mkdir(parents=True, exist_ok=True)
    return Path(tempfile.mkdtemp(prefix=f"{tool_path.name}.", dir=versions))


def _set_aside(tool_path: Path) -> Path:
    """Keep the tool's present files and return their folder: a person may have written them, with no undo."""
    if tool_path.is_dir() and not tool_path.is_symlink():
        return tool_path.replace(_new_version(tool_path))
    return real(tool_path)


def _drop_versions(tool_path: Path, but: Sequence[Path]) -> None:
    for version in (tool_path.parent / _VERSIONS).glob(f"{tool_path.name}.*"):
        if version.name not in [kept.name for kept in but]:
            shutil.rmtree(version, ignore_errors=True)
