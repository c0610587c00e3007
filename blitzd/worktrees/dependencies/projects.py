"""The projects in a repository, each with its package manager. Most of this blocks."""

import json
import re
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any

from blitzd.fs.paths import small_text
from blitzd.process.git import Git


class Ecosystem(StrEnum):
    PYTHON = "python"
    NODE = "node"
    RUST = "rust"
    GO = "go"
    HOOKS = "hooks"


_MANIFESTS = {
    Ecosystem.PYTHON: re.compile(
        r"pyproject\.toml|setup\.py|setup\.cfg|Pipfile|[\w.-]*requirements[\w.-]*\.txt"
    ),
    Ecosystem.NODE: re.compile(r"package\.json"),
    Ecosystem.RUST: re.compile(r"Cargo\.toml"),
    Ecosystem.GO: re.compile(r"go\.mod"),
}
_PATHSPECS = (
    "*.toml",
    "*setup.py",
    "*setup.cfg",
    "*Pipfile",
    "*requirements*.txt",
    "*package.json",
    "*go.mod",
)
# Where a folder has several lock files, the first decides, unless the manifest names a manager.
_LOCKS = {
    Ecosystem.PYTHON: {"uv.lock": "uv", "poetry.lock": "poetry"},
    Ecosystem.NODE: {
        "pnpm-lock.yaml": "pnpm",
        "bun.lock": "bun",
        "bun.lockb": "bun",
        "yarn.lock": "yarn",
        "npm-shrinkwrap.json": "npm",
        "package-lock.json": "npm",
    },
    Ecosystem.RUST: {"Cargo.lock": "cargo"},
    Ecosystem.GO: {"go.sum": "go"},
}
_WITHOUT_LOCK = {Ecosystem.PYTHON: "pip", Ecosystem.NODE: "npm", Ecosystem.RUST: "cargo", Ecosystem.GO: "go"}
_PROGRAMS = {
    Ecosystem.PYTHON: r"uv|poetry|pytest|python[\d.]*|tox|nox|\.?venv",
    Ecosystem.NODE: r"npm|npx|pnpm|yarn|bunx?|node|node_modules",
    Ecosystem.RUST: "cargo",
    Ecosystem.GO: "go|gotestsum",
    Ecosystem.HOOKS: "pre-commit",
}
_AUXILIARY = re.compile(
    r"\..+|_*(tests?|fixtures?|mocks?)_*|testdata|e2e|(example|sample|demo|template|playground|doc|script|tool)s?"
    r"|bench(es|marks?)?|fuzz|vendor|third[_-]party|node_modules|website",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Project:
    ecosystem: Ecosystem
    manager: str
    folder: Path
    """Relative to the repository's top."""
    lock: str | None
    members: Sequence[Path] = ()
    """The packages below `folder` that have no lock file of their own."""

    @property
    def is_auxiliary(self) -> bool:
        """An example, a fixture or the like, which work on the repository rarely needs installed."""
        return any(map(_AUXILIARY.fullmatch, self.folder.parts))

    def is_used_by(self, command: str) -> bool:
        names_program = re.search(rf"(?<![\w.-])({_PROGRAMS[self.ecosystem]})(?![\w.-])", command)
        return bool(names_program and (not self.folder.parts or str(self.folder) in command))


async def manifests_of(git: Git) -> list[Path]:
    listed = map(Path, await git.paths("ls-files", "--", *_PATHSPECS))
    return [path for path in listed if any(pattern.fullmatch(path.name) for pattern in _MANIFESTS.values())]


def find_projects(manifests: Iterable[Path], checkouts: Sequence[Path]) -> list[Project]:
    """The projects, outermost first. The first checkout has the manifests. Any may have a lock file."""
    manifests = sorted(manifests, key=lambda path: (len(path.parts), path))
    found = [
        project
        for ecosystem, pattern in _MANIFESTS.items()
        for project in _grouped(
            ecosystem, [p.parent for p in manifests if pattern.fullmatch(p.name)], checkouts
        )
    ]
    return sorted(found, key=lambda project: len(project.folder.parts))


def read_json(path: Path) -> dict[str, Any]:
    """Empty for a file that is missing or broken, which its package manager will report."""
    try:
        value = json.loads(small_text(path).removeprefix("\ufeff"))
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(small_text(path).removeprefix("\ufeff"))
    except (ValueError, RecursionError):
        return {}


def table(document: dict[str, Any], *keys: str) -> dict[str, Any]:
    for key in keys:
        value = document.get(key)
        document = value if isinstance(value, dict) else {}
    return document


def _grouped(ecosystem: Ecosystem, folders: Sequence[Path], checkouts: Sequence[Path]) -> Iterator[Project]:
    members: dict[Path, list[Path]] = {}
    for folder in dict.fromkeys(folders):
        manager, lock = _manager(ecosystem, folder, checkouts)
        above = next((parent for parent in folder.parents if parent in members), None)
        if above is None or lock or ecosystem is Ecosystem.GO:
            members[folder] = []
            yield Project(ecosystem, manager, folder, lock, members[folder])
        else:
            members[above].append(folder)


def _manager(ecosystem: Ecosystem, folder: Path, checkouts: Sequence[Path]) -> tuple[str, str | None]:
    """A folder's package manager, and the name of its lock file."""
    declared = ""
    if ecosystem is Ecosystem.NODE:
        declared = str(read_json(checkouts[0] / folder / "package.json").get("packageManager", ""))
        declared = (
            declared.partition("@")[0] if declared.startswith(("npm@", "pnpm@", "yarn@", "bun@")) else ""
        )
    elif ecosystem is Ecosystem.PYTHON:
        tools = table(read_toml(checkouts[0] / folder / "pyproject.toml"), "tool")
        declared = next((name for name in ("uv", "poetry") if name in tools), "")
    locks = sorted(_LOCKS[ecosystem].items(), key=lambda entry: entry[1] != declared)
    for checkout in checkouts:
        for lock, manager in locks:
            if (checkout / folder / lock).is_file():
                return manager, lock
    return declared or _WITHOUT_LOCK[ecosystem], None
