"""Where agents and skills are kept, and finding their files there."""

import os
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from blitz.paths import Home
from blitz.text import sendable
from blitzd.core.caller import Caller
from blitzd.fs.paths import inside, real, real_paths
from blitzd.library.cache import BrokenFile
from blitzd.library.installed_plugins import Plugin
from blitzd.library.skills import SKILL_FILE, as_skill_name

BUILT_INS = Path(__file__).parent / "agents/builtin"
OTHER_PRODUCTS = (".polyglot", ".claude")

_MAX_ENTRIES = 20_000
_MAX_FOLDERS = 5000
_MAX_SKILL_DEPTH = 4
_SHARED = (".agents", ".claude")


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
    """Whether it links to a non-Markdown file outside the workspace, as a clone might to a private key."""
    if not path.is_symlink():
        return False
    target = Path(os.path.realpath(path))
    return target.suffix.lower() != ".md" and not target.is_relative_to(workspace)


@dataclass(frozen=True)
class Folder:
    path: Path
    project: bool = False
    foreign: bool = False
    """Whether it is another product's folder, where an omitted `tools` means `inherit`."""
    plugin: str = ""
    """The plugin that it belongs to, if any."""


def user_folder(home: Home) -> Folder:
    return Folder(home.root / "agents")


def project_folder(caller: Caller) -> Folder:
    return Folder(caller.workspace / ".agents" / "agents", project=True)


def only_built_ins(caller: Caller) -> bool:
    return caller.env.get("BLITZ_NO_AGENTS", "").lower() not in ("", "0", "false", "no", "off")


def agent_folders(home: Home, caller: Caller, plugins: Sequence[Plugin]) -> list[Folder]:
    """The folders to search for agents, highest precedence first."""
    if only_built_ins(caller):
        return []
    distinct: dict[str, Folder] = {}
    # A folder with two paths, as when the workspace is the home folder, counts under the first.
    for folder in (
        user_folder(home),
        *(Folder(caller.user_home / name / "agents", foreign=True) for name in OTHER_PRODUCTS),
        project_folder(caller),
        *(Folder(caller.workspace / name / "agents", project=True, foreign=True) for name in OTHER_PRODUCTS),
    ):
        distinct.setdefault(os.path.realpath(folder.path), folder)
    return [
        *(folder for folder in distinct.values() if folder.project),
        *(folder for folder in distinct.values() if not folder.project),
        *(Folder(path, foreign=True, plugin=each.name) for each in plugins for path in each.agent_folders),
    ]


def reserved_names() -> set[str]:
    return {path.stem for path in BUILT_INS.glob("*.md")}


@dataclass(frozen=True)
class SkillFolder:
    """A folder that holds skills, or is itself a skill."""

    path: Path
    within: Path | None = None
    """The workspace or plugin that its links may not leave. None for the user's own folders."""
    plugin: str = ""
    """The plugin that it belongs to, if any."""


def skill_folders(home: Home, caller: Caller, plugins: Sequence[Plugin]) -> list[SkillFolder]:
    """The skill folders that exist, highest precedence first."""
    own = [home.root / "skills", *(caller.user_home / name / "skills" for name in _SHARED)]
    users = [SkillFolder(path) for path in own if os.path.lexists(path)]
    projects = [
        SkillFolder(path, caller.workspace)
        for path in (caller.workspace / name / "skills" for name in _SHARED)
        if os.path.lexists(path) and real(path) not in real_paths(own)
    ]
    plugged = [
        SkillFolder(path, real(plugin.root), plugin.name)
        for plugin in plugins
        for path in plugin.skill_folders
    ]
    return [*projects, *users, *plugged]


def skill_files(top: SkillFolder) -> Iterator[Path | BrokenFile]:
    """Each SKILL.md, the shallowest first. A skill's own subfolders are not searched."""
    waiting, seen = deque([(top.path, 0)]), set()
    while waiting:
        folder, depth = waiting.popleft()
        if (target := real(folder)) in seen:
            continue
        seen.add(target)
        if len(seen) > _MAX_FOLDERS:
            yield _refused(top.path, f"only its first {_MAX_FOLDERS:,} folders were searched")
            return
        if problem := _escape(target, top):
            yield _refused(folder, problem)
            continue
        try:
            with os.scandir(folder) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
        except OSError as error:
            yield _refused(folder, f"it can't be searched: {error.strerror}")
            continue
        if name := next((entry.name for entry in entries if entry.name.lower() == SKILL_FILE), None):
            yield _checked(folder / name, top)
        elif depth < _MAX_SKILL_DEPTH:
            waiting += [(folder / entry.name, depth + 1) for entry in entries if _may_hold_skills(entry)]


def _may_hold_skills(entry: os.DirEntry[str]) -> bool:
    # DirEntry.is_dir raises at a cycle of links.
    return not entry.name.startswith(".") and entry.name != "node_modules" and os.path.isdir(entry)  # noqa: PTH112


def _checked(file: Path, top: SkillFolder) -> Path | BrokenFile:
    if not file.is_symlink():
        return file
    target = real(file)
    if problem := _escape(target, top):
        return _refused(file, problem)
    return file if target.suffix.lower() == ".md" else _refused(file, "it links to no Markdown file")


def _escape(target: Path, top: SkillFolder) -> str | None:
    if top.within is None or inside(target, top.within):
        return None
    return f"it links out of the {'plugin' if top.plugin else 'workspace'}. Copy the skill in"


def _refused(path: Path, why: str) -> BrokenFile:
    folder = path.parent if path.name.lower() == SKILL_FILE else path
    return BrokenFile(as_skill_name(folder.name), path, sendable(f"{path}: {why}."))
