"""Where agent files are kept."""

import os
from collections import deque
from dataclasses import dataclass
from pathlib import Path

from blitz.paths import Home
from blitzd.library.plugins import enabled_plugins
from blitzd.system.workspace import Shell

BUILT_INS = Path(__file__).parent / "builtin"

_MAX_ENTRIES = 20_000
OTHER_PRODUCTS = (".polyglot", ".claude")


@dataclass(frozen=True)
class Folder:
    path: Path
    project: bool = False
    foreign: bool = False
    """Another product's, where an omitted `tools` means `inherit`."""
    plugin: str = ""
    """The plugin that it belongs to, if any."""


def user_folder(home: Home) -> Folder:
    return Folder(home.root / "agents")


def project_folder(shell: Shell) -> Folder:
    return Folder(shell.workspace / ".agents" / "agents", project=True)


def agent_folders(home: Home, shell: Shell) -> list[Folder]:
    """Strongest first."""
    if shell.env.get("BLITZ_NO_AGENTS", "").lower() not in ("", "0", "false", "no", "off"):
        return []
    distinct: dict[str, Folder] = {}
    # A folder with two names, as when the workspace is the home folder, counts under the first.
    for folder in (
        user_folder(home),
        *(Folder(shell.user_home / name / "agents", foreign=True) for name in OTHER_PRODUCTS),
        project_folder(shell),
        *(Folder(shell.workspace / name / "agents", project=True, foreign=True) for name in OTHER_PRODUCTS),
    ):
        distinct.setdefault(os.path.realpath(folder.path), folder)
    plugged = [
        Folder(path, foreign=True, plugin=plugin.name)
        for plugin in enabled_plugins(home)
        for path in plugin.agent_folders
    ]
    return [*plugged, *sorted(distinct.values(), key=lambda folder: not folder.project)]


def markdown_files(root: Path) -> tuple[list[Path], list[str]]:
    """The files at any depth, the shallowest first, and a warning for what could not be searched."""
    # A plugin may name its agents' files one by one.
    if root.suffix.lower() == ".md" and os.path.isfile(root):  # noqa: PTH113  # Path.is_file may raise.
        return [root], []
    return _search(root)


def _search(root: Path) -> tuple[list[Path], list[str]]:
    files: list[Path] = []
    warnings: list[str] = []
    waiting, seen, count = deque([root]), set(), 0
    while waiting:
        folder = waiting.popleft()
        try:
            found = folder.stat()
            if (found.st_dev, found.st_ino) in seen:
                continue
            seen.add((found.st_dev, found.st_ino))
            with os.scandir(folder) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError as error:
            warnings.append(f"{folder}: it can't be searched: {error.strerror}.")
            continue
        for entry in entries:
            if (count := count + 1) > _MAX_ENTRIES:
                return files, [*warnings, f"{root}: only its first {_MAX_ENTRIES:,} entries were searched."]
            if entry.name.startswith(".") or entry.name == "node_modules":
                continue
            if os.path.isdir(entry):  # noqa: PTH112  # DirEntry.is_dir raises at a cycle of links.
                waiting.append(folder / entry.name)
            elif entry.name.lower().endswith(".md"):
                files.append(folder / entry.name)
    return files, warnings


def links_to_other_data(path: Path, workspace: Path) -> bool:
    """A cloned repository could link to a private key, and so have it sent to the model."""
    if not path.is_symlink():
        return False
    target = Path(os.path.realpath(path))
    return target.suffix.lower() != ".md" and not target.is_relative_to(workspace)
