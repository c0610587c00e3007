"""What a checkout has installed for a project, and where. This blocks."""

import base64
import hashlib
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from blitzd.fs.paths import real
from blitzd.sandbox.caches import cache_folder
from blitzd.worktrees.dependencies.projects import Ecosystem, Project, read_toml, table

_PLUG_AND_PLAY = (".pnp.cjs", ".pnp.loader.mjs", ".yarn/cache", ".yarn/unplugged", ".yarn/install-state.gz")
# Each manager writes one of these as it finishes.
_INSTALL_MARKERS = (".package-lock.json", ".modules.yaml", ".yarn-integrity", ".yarn-state.yml")
_SAME_INSTALL_SECONDS = 1


@dataclass(frozen=True)
class Installed:
    source: Path
    """A real path, perhaps outside the checkout."""
    name: Path
    """Where the copy belongs, relative to the repository's top."""

    @property
    def is_virtualenv(self) -> bool:
        return (self.source / "pyvenv.cfg").is_file()


def installed_in(checkout: Path, project: Project) -> list[Installed]:
    found = []
    for name in _candidates(checkout, project):
        source = real(checkout / name)
        each = Installed(source, name)
        # An agent could have aimed a link at the user's keys.
        if source.exists() and (
            source == checkout / name or each.is_virtualenv or source.name == "node_modules"
        ):
            found.append(each)
    return found


def virtualenv_elsewhere(checkout: Path, project: Project, env: Mapping[str, str]) -> list[Installed]:
    """At most one virtualenv outside the checkout that the project uses: Poetry's, uv's or the active one."""
    named = [env.get("UV_PROJECT_ENVIRONMENT", "") if project.manager == "uv" else env.get("VIRTUAL_ENV", "")]
    candidates = [Path(name) for name in named if name.startswith("/")]
    if project.manager == "poetry":
        candidates += _poetry_virtualenvs(checkout / project.folder, env)
    found = (Installed(real(path), project.folder / ".venv") for path in candidates)
    return [each for each in found if each.is_virtualenv and not each.source.is_relative_to(checkout)][:1]


def is_behind(installed: list[Installed], lock: Path) -> bool:
    """Whether the lock file has been written since the install, as by a pull or a merge."""
    folders = [each.source for each in installed]
    markers = [folder / name for folder in folders for name in _INSTALL_MARKERS if (folder / name).exists()]
    markers += [site for folder in folders for site in folder.glob("lib/*/site-packages")]
    last = max(path.stat().st_mtime for path in markers or folders)
    return lock.exists() and lock.stat().st_mtime > last + _SAME_INSTALL_SECONDS


def _candidates(checkout: Path, project: Project) -> Iterator[Path]:
    folders = (project.folder, *project.members)
    match project.ecosystem:
        case Ecosystem.PYTHON:
            for folder in folders:
                configs = sorted((checkout / folder).glob("*/pyvenv.cfg"))
                yield from (folder / config.parent.name for config in configs)
        case Ecosystem.NODE:
            yield from (folder / "node_modules" for folder in folders)
            if (checkout / project.folder / ".pnp.cjs").exists():
                yield from (project.folder / name for name in _PLUG_AND_PLAY)
        case Ecosystem.RUST | Ecosystem.GO:
            yield project.folder / "vendor"


def _poetry_virtualenvs(folder: Path, env: Mapping[str, str]) -> list[Path]:
    """Poetry's virtualenvs for a project, the newest first. Their names hold a hash of the project's path."""
    home = Path(env.get("HOME") or Path.home())
    digest = base64.urlsafe_b64encode(hashlib.sha256(os.fsencode(folder)).digest()).decode()[:8]
    configs = [folder / "poetry.toml", home / ".config/pypoetry/config.toml"]
    configs.append(home / "Library/Application Support/pypoetry/config.toml")
    chosen = [
        env.get("POETRY_VIRTUALENVS_PATH"),
        *(table(read_toml(c), "virtualenvs").get("path") for c in configs),
    ]
    cache = Path(env.get("POETRY_CACHE_DIR") or cache_folder(home, env) / "pypoetry")
    parents = [*(Path(str(path)) for path in chosen if path), cache / "virtualenvs"]
    found = [path for parent in parents for path in parent.glob(f"*-{digest}-py*")]
    return sorted(found, key=lambda path: -path.stat().st_mtime)
