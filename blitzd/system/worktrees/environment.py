"""The caller's environment, turned from the main checkout to a worktree. It blocks.

Python is never run to ask it: its virtualenv may be one that an agent could write.
"""

import ast
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from blitz.errors import ConflictError
from blitzd.system.sandbox.paths import real, small_text
from blitzd.system.worktrees.git import LOCATING_VARIABLES

_SETUPTOOLS_MAPPING = re.compile(r"^MAPPING\b.*?= *(\{.*\})$", re.MULTILINE)


@dataclass(frozen=True)
class _Move:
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

    def first(self, search_path: str) -> list[str]:
        """The originals stay behind, for what git does not carry, such as installed tools."""
        entries = search_path.split(":") if search_path else []
        return [str(each) for entry in entries for each in (self.of(entry), entry) if each is not None]


def environment_for(workspace: Path, tree: Path, env: Mapping[str, str]) -> dict[str, str]:
    move = _Move(real(workspace), real(tree))
    turned = {name: value for name, value in env.items() if name not in LOCATING_VARIABLES}
    turned["PWD"] = str(tree)
    own_virtualenv = move.of(env.get("VIRTUAL_ENV", ""))
    if own_virtualenv and (own_virtualenv / "pyvenv.cfg").exists():
        turned["VIRTUAL_ENV"], editable = str(own_virtualenv), []
    else:
        editable = [str(root) for site in _site_folders(env) for root in _editable_roots(site, move)]
        editable += _inactive_roots(move)
    for name, more in (("PATH", []), ("NODE_PATH", []), ("PYTHONPATH", editable)):
        if entries := _ahead_of_originals(move.first(env.get(name, "")), more, move):
            turned[name] = ":".join(entries)
    return turned


def _ahead_of_originals(entries: list[str], more: list[str], move: _Move) -> list[str]:
    at = next((n for n, entry in enumerate(entries) if move.of(entry)), len(entries))
    return list(dict.fromkeys([*entries[:at], *more, *entries[at:]]))


def _site_folders(env: Mapping[str, str]) -> list[Path]:
    pythons = (shutil.which(name, path=env.get("PATH", "")) for name in ("python", "python3"))
    prefixes = [Path(python).parent.parent for python in pythons if python]
    prefixes += [Path(env[name]) for name in ("VIRTUAL_ENV", "CONDA_PREFIX") if env.get(name)]
    if "HOME" in env:
        prefixes.append(Path(env["HOME"], ".local"))
    patterns = ("lib/python*/*-packages", "local/lib/python*/*-packages")
    return [site for prefix in dict.fromkeys(prefixes) for each in patterns for site in prefix.glob(each)]


def _inactive_roots(move: _Move) -> list[str]:
    """A command may name a virtualenv of the main checkout by its path. Most never do, so none is refused."""
    roots: list[str] = []
    for config in sorted(move.workspace.glob("*/pyvenv.cfg")):
        for site in config.parent.glob("lib/python*/site-packages"):
            with suppress(ConflictError):
                roots += map(str, _editable_roots(site, move))
    return roots


def _editable_roots(site: Path, move: _Move) -> Iterator[Path]:
    for file in sorted(site.glob("*.pth")):
        yield from filter(None, map(move.of, small_text(file).splitlines()))
    for finder in sorted(site.glob("_*editable*.py")):
        text = small_text(finder)
        if not re.search(re.escape(str(move.workspace)) + r"""[/'"]""", text):
            continue
        mapping = _SETUPTOOLS_MAPPING.search(text)
        if not mapping:
            raise _unmovable(finder, move)
        for module, location in ast.literal_eval(mapping[1]).items():
            if moved := move.of(location):
                names = tuple(module.split("."))
                if moved.with_suffix("").parts[-len(names) :] != names:
                    raise _unmovable(finder, move)
                yield moved.parents[len(names) - 1]


def _unmovable(finder: Path, move: _Move) -> ConflictError:
    return ConflictError(
        f"your Python imports this project from {move.workspace} through {finder}, so commands in the "
        "worktree would test the wrong code. Deactivate that environment, and have `[worktrees] setup` "
        "make one in the worktree."
    )
