"""The caller's environment, with paths in the main checkout relocated to a worktree. Everything here blocks.

Python is never run to ask for its paths, since an agent may be able to write to its virtualenv.
"""

import ast
import os
import re
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from blitz.errors import ConflictError
from blitzd.fs import paths
from blitzd.fs.paths import real, small_text
from blitzd.process.git import LOCATING_VARIABLES
from blitzd.worktrees.agent_repository import AgentRepository

_ACTIVATION = "activation.json"
_SETUPTOOLS_MAPPING = re.compile(r"^MAPPING\b.*?= *(\{.*\})$", re.MULTILINE)


class Activation(BaseModel):
    """The environment that a worktree's dependencies need. It is stored in git's record of the worktree."""

    virtualenv: str = ""
    """The virtualenv whose programs come first on PATH."""
    variables: dict[str, str] = {}

    @classmethod
    def load(cls, record: Path) -> Self:
        return cls.model_validate_json(small_text(record / _ACTIVATION) or "{}")

    def save(self, record: Path) -> None:
        paths.write(record / _ACTIVATION, self.model_dump_json().encode())


@dataclass(frozen=True)
class _Relocation:
    workspace: Path
    tree: Path

    def of(self, path: str) -> Path | None:
        """Where a path in the main checkout, or in another of its worktrees, lies in this one."""
        if not path.startswith("/"):
            return None
        found, siblings = real(Path(path)), self.tree.parent
        if found.is_relative_to(siblings):
            return self.tree.joinpath(*found.relative_to(siblings).parts[1:])
        return self.tree / found.relative_to(self.workspace) if found.is_relative_to(self.workspace) else None

    def search_path(self, original: str) -> list[str]:
        """Each entry follows its relocated twin, to find what git lacks, such as installed tools."""
        entries = original.split(":") if original else []
        return [str(each) for entry in entries for each in (self.of(entry), entry) if each is not None]


def environment_for(agents: AgentRepository, env: Mapping[str, str]) -> dict[str, str]:
    tree, activation = agents.git.tree, Activation.load(agents.record)
    relocation = _Relocation(real(agents.repository.tree), real(tree))
    env = {**env, **activation.variables}
    if activation.virtualenv:
        env["PATH"] = f"{activation.virtualenv}/bin:{env.get('PATH', os.defpath)}"
    changed = {name: value for name, value in env.items() if name not in LOCATING_VARIABLES}
    # A hard link from uv's cache would share its inode with the user's installed copy too.
    changed |= {"PWD": str(tree), "UV_LINK_MODE": "clone" if sys.platform == "darwin" else "copy"}
    if _shares_cargo_builds(env):
        changed["CARGO_TARGET_DIR"] = str(agents.folder / "cargo-target")
    own_virtualenv = relocation.of(env.get("VIRTUAL_ENV", ""))
    if own_virtualenv and (own_virtualenv / "pyvenv.cfg").exists():
        changed["VIRTUAL_ENV"], editable = str(own_virtualenv), []
    else:
        sites = [] if activation.virtualenv else _site_folders(env)
        editable = [str(root) for site in sites for root in _editable_roots(site, relocation)]
        editable += _inactive_roots(relocation)
    for name, more in (("PATH", []), ("NODE_PATH", []), ("PYTHONPATH", editable)):
        if entries := _ahead_of_originals(relocation.search_path(env.get(name, "")), more, relocation):
            changed[name] = ":".join(entries)
    return changed


def _shares_cargo_builds(env: Mapping[str, str]) -> bool:
    """Whether Cargo has one target folder for all builds. It is read-only, and holds the checkout's code."""
    config = Path(env.get("CARGO_HOME") or f"{env.get('HOME', '')}/.cargo", "config.toml")
    named = env.get("CARGO_TARGET_DIR") or env.get("CARGO_BUILD_TARGET_DIR") or ""
    return named.startswith("/") or bool(re.search(r"(?m)^\s*(build\.)?target-dir\s*=", small_text(config)))


def _ahead_of_originals(entries: list[str], more: list[str], relocation: _Relocation) -> list[str]:
    at = next((n for n, entry in enumerate(entries) if relocation.of(entry)), len(entries))
    return list(dict.fromkeys([*entries[:at], *more, *entries[at:]]))


def _site_folders(env: Mapping[str, str]) -> list[Path]:
    pythons = (shutil.which(name, path=env.get("PATH", "")) for name in ("python", "python3"))
    prefixes = [Path(python).parent.parent for python in pythons if python]
    prefixes += [Path(env[name]) for name in ("VIRTUAL_ENV", "CONDA_PREFIX") if env.get(name)]
    if "HOME" in env:
        prefixes.append(Path(env["HOME"], ".local"))
    patterns = ("lib/python*/*-packages", "local/lib/python*/*-packages")
    return [site for prefix in dict.fromkeys(prefixes) for each in patterns for site in prefix.glob(each)]


def _inactive_roots(relocation: _Relocation) -> list[str]:
    """Editable roots of the checkout's inactive virtualenvs. Few commands use one, so errors are ignored."""
    roots: list[str] = []
    for config in sorted(relocation.workspace.glob("*/pyvenv.cfg")):
        for site in config.parent.glob("lib/python*/site-packages"):
            with suppress(ConflictError):
                roots += map(str, _editable_roots(site, relocation))
    return roots


def _editable_roots(site: Path, relocation: _Relocation) -> Iterator[Path]:
    for file in sorted(site.glob("*.pth")):
        yield from filter(None, map(relocation.of, small_text(file).splitlines()))
    for finder in sorted(site.glob("_*editable*.py")):
        text = small_text(finder)
        if not re.search(re.escape(str(relocation.workspace)) + r"""[/'"]""", text):
            continue
        mapping = _SETUPTOOLS_MAPPING.search(text)
        if not mapping:
            raise _cannot_relocate(finder, relocation)
        for module, location in ast.literal_eval(mapping[1]).items():
            if moved := relocation.of(location):
                names = tuple(module.split("."))
                if moved.with_suffix("").parts[-len(names) :] != names:
                    raise _cannot_relocate(finder, relocation)
                yield moved.parents[len(names) - 1]


def _cannot_relocate(finder: Path, relocation: _Relocation) -> ConflictError:
    return ConflictError(
        f"your Python imports this project from {relocation.workspace} through {finder}, so commands in the "
        "worktree would test the wrong code. Deactivate that environment, and have `[worktrees] setup` "
        "make one in the worktree."
    )
