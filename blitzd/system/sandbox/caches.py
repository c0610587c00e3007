"""The caches of package managers, which an install must be able to write."""

import contextlib
import os
import stat
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from blitzd.system import nofollow
from blitzd.system.paths import inside, kind, path_of, real

USES_PNPM = "pnpm_config_package_import_method"
"""Set in a worktree that has a pnpm project, wherever that is."""


@dataclass(frozen=True)
class _Cache:
    variable: str
    default: str
    parts: tuple[str, ...] = (".",)
    """Only these are opened, where the folder also holds programs or settings."""
    locks: tuple[str, ...] = ()
    """Files beside them. A tool that can't open these goes on without, and races with itself."""


_CACHES = (
    _Cache("PIP_CACHE_DIR", "{cache}/pip"),
    _Cache("UV_CACHE_DIR", "{xdg_cache}/uv"),
    _Cache("POETRY_CACHE_DIR", "{cache}/pypoetry", ("cache", "artifacts")),
    _Cache("npm_config_cache", "{home}/.npm", ("_cacache", "_logs", "_npx")),
    _Cache("pnpm_config_store_dir", "{pnpm}/store"),
    _Cache("YARN_GLOBAL_FOLDER", "{home}/.yarn/berry"),
    _Cache("BUN_INSTALL_CACHE_DIR", "{home}/.bun/install/cache"),
    _Cache("DENO_DIR", "{cache}/deno"),
    _Cache("CARGO_HOME", "{home}/.cargo", ("registry", "git"), (".package-cache", ".package-cache-mutate")),
    _Cache("GOCACHE", "{cache}/go-build"),
    _Cache("GOPATH", "{home}/go", ("pkg/mod", "pkg/sumdb")),
    _Cache("GRADLE_USER_HOME", "{home}/.gradle", ("caches", "wrapper", "daemon", "native", ".tmp")),
    _Cache("COMPOSER_CACHE_DIR", "{cache}/composer"),
    _Cache("NUGET_PACKAGES", "{home}/.nuget/packages"),
    _Cache("CCACHE_DIR", "{cache}/ccache"),
)


def package_caches(
    workspace: Path, home: Path, env: Mapping[str, str], spare: Path, allowed: Callable[[Path], bool]
) -> tuple[list[Path], dict[str, str]]:
    """The folders to open, and the variables that send the tools which have none to `spare`."""

    def usable(folder: Path) -> bool:
        if not folder.is_absolute() or not kind(folder):
            return False
        target = real(folder)
        return kind(target) == stat.S_IFDIR and not inside(real(home), target) and allowed(target)

    bases = _bases(home, env)
    folders, variables = [], {}
    for cache in _CACHES:
        names = (cache.variable, cache.variable.replace("pnpm_", "npm_"))
        chosen = next(filter(None, (env.get(name) or env.get(name.upper()) for name in names)), None)
        root = path_of(chosen or cache.default.format_map(bases))
        if not root.is_absolute() or (chosen and inside(root, workspace)):
            continue
        # Cargo's folder may hold its settings before it has any crate.
        if usable(path_of(root, cache.parts[0])) or (cache.variable == "CARGO_HOME" and usable(root)):
            folders += [_made(root / part) for part in cache.parts]
            folders += [_made(root / lock, is_file=True) for lock in cache.locks]
        else:
            root = path_of(spare, cache.variable.lower())
        variables[cache.variable] = str(root)
    # Before version 11, pnpm goes by this name, which npm warns about.
    has_pnpm = USES_PNPM in env or (workspace / "pnpm-lock.yaml").exists()
    if has_pnpm and "pnpm_config_store_dir" in variables:
        variables["npm_config_store_dir"] = variables["pnpm_config_store_dir"]
    maven = path_of(home, ".m2/repository")
    if not usable(maven):
        variables["MAVEN_OPTS"] = f"-Dmaven.repo.local={spare}/maven {env.get('MAVEN_OPTS', '')}".rstrip()
    # Yarn 1 turns to the temp folder by itself, and Go follows GOPATH.
    yarn = path_of("/usr/local/share/.cache") if os.geteuid() == 0 else bases["cache"]
    others = [
        maven,
        path_of(yarn, "yarn"),
        *(path_of(env.get(name, "")) for name in ("YARN_CACHE_FOLDER", "GOMODCACHE")),
    ]
    return [*folders, *filter(usable, others)], variables


def holding_packages(folders: Sequence[Path], variables: Mapping[str, str]) -> list[Path]:
    """Those of the opened folders, or their parts, that are not a tool's own working space."""
    gradle, ccache = (Path(variables.get(name, "/-")) for name in ("GRADLE_USER_HOME", "CCACHE_DIR"))
    kept = [each for each in folders if each.name not in ("_logs", "_npx") and gradle != each.parent]
    if gradle / "caches" in folders:
        kept += [gradle / "caches/modules-2/files-2.1", gradle / "wrapper"]
    return [real(each) for each in kept if each != ccache]


def cache_folder(home: Path, env: Mapping[str, str]) -> Path:
    return _bases(home, env)["cache"]


def pre_commit_database(env: Mapping[str, str]) -> Path:
    """The pre-commit framework's list of the hooks that it has fetched, by their absolute paths."""
    default = _bases(Path(env.get("HOME") or Path.home()), env)["xdg_cache"] / "pre-commit"
    return Path(env.get("PRE_COMMIT_HOME") or default, "db.db")


def seed_pre_commit(env: Mapping[str, str], folder: Path) -> None:
    """Start a home for pre-commit from which it finds the user's hooks.

    Theirs stays read-only, since it holds programs that their own commits run outside the sandbox.
    """
    with contextlib.suppress(OSError):
        if not kind(folder / "db.db"):
            nofollow.write(folder / "db.db", pre_commit_database(env).read_bytes())


def _bases(home: Path, env: Mapping[str, str]) -> dict[str, Path]:
    xdg_cache = Path(env.get("XDG_CACHE_HOME") or home / ".cache")
    cache, data = xdg_cache, Path(env.get("XDG_DATA_HOME") or home / ".local/share")
    if sys.platform == "darwin":
        cache, data = home / "Library/Caches", home / "Library"
    pnpm = Path(env.get("PNPM_HOME") or data / "pnpm")
    return {"home": home, "xdg_cache": xdg_cache, "cache": cache, "pnpm": pnpm}


def _made(part: Path, *, is_file: bool = False) -> Path:
    # The tool would make it beside the part that it has, but can't from inside.
    with contextlib.suppress(OSError):
        part.touch(exist_ok=False) if is_file else part.mkdir()
    return part
