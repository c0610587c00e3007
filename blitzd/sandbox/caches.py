"""The caches of package managers. A command may add to them, and may not change what they hold."""

import contextlib
import ctypes
import os
import re
import stat
import struct
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from blitzd.fs import paths
from blitzd.fs.paths import inside, kind, path_of, real
from blitzd.sandbox.traps import FileOp, RefusedWriteError, WriteObserver

USES_PNPM = "pnpm_config_package_import_method"
"""Set in a worktree that has a pnpm project, wherever that is."""

_CLOCK_OF_FILES = 5
"""Linux's CLOCK_REALTIME_COARSE."""
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _STATX_BTIME = -100, 0x100, 0x800
_STATX = struct.Struct("=I76xqI164x")

# The patterns below are matched against a path relative to its cache, with a leading slash.
_UNPACKED = re.compile(r"^/((src|checkouts)/[^/]+/[^/]+|archive-v\d+/[^/]+|.*?[^/]@v\d[^/]*)(?=/)")
"""A package's own folder, where even a new file would change what is built."""
_HARMLESS = re.compile(r"/\.lock$|/__pycache__(/|$)")
_SCRATCH = re.compile(
    r"lock$|\.(lck|tmp|part|partial|log|lastUpdated)$|/(\.?te?mp|\.tmp[^/]*|\.locks|[^/]*-SNAPSHOT)/"
    r"|^/(db|cache/vcs|gen|v\d+/(projects|links)|(builds|environments|git|sdists)-v\d+)/|-(wal|shm|journal)$"
)
_BOOKKEEPING = re.compile(
    r"^/((?!content)[a-z-]+-v\d+|(v\d+/)?index|http|selfcheck|repositories|repo|metadata)/"
    r"|/(list|latest|trim\.txt|testexpire\.txt|README|CACHEDIR\.TAG|\w+_cache_v\d|[0-9a-f]{64}-a)$"
    r"|/(maven-metadata[^/]*|_remote\.repositories|resolver-status\.properties)$"
    r"|(index|registry|telemetry|metadata)\.(json|db)$|\.npm$"
)
"""Indexes and metadata, which a package manager rewrites as it goes."""


@dataclass(frozen=True)
class _Cache:
    variable: str
    default: str
    parts: tuple[str, ...] = (".",)
    """The subfolders to make writable, where the folder also holds programs or settings."""
    locks: tuple[str, ...] = ()
    """Lock files beside the parts. A tool that can't open them goes on unlocked, and races with itself."""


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
    """The cache folders to make writable, and variables that send a tool with no usable cache to `spare`."""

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
    # Before version 11, pnpm reads npm_config_store_dir, which npm warns about.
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


def package_folders(folders: Sequence[Path], variables: Mapping[str, str]) -> list[Path]:
    """The cache folders, or their parts, that hold packages and are not a tool's own working space."""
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
    """Seed `folder` as a pre-commit home that finds the hooks that the user has fetched.

    The user's own pre-commit home stays read-only: their commits run its programs outside the sandbox.
    """
    with contextlib.suppress(OSError):
        if not kind(folder / "db.db"):
            paths.write(folder / "db.db", pre_commit_database(env).read_bytes())


def _bases(home: Path, env: Mapping[str, str]) -> dict[str, Path]:
    xdg_cache = Path(env.get("XDG_CACHE_HOME") or home / ".cache")
    cache, data = xdg_cache, Path(env.get("XDG_DATA_HOME") or home / ".local/share")
    if sys.platform == "darwin":
        cache, data = home / "Library/Caches", home / "Library"
    pnpm = Path(env.get("PNPM_HOME") or data / "pnpm")
    return {"home": home, "xdg_cache": xdg_cache, "cache": cache, "pnpm": pnpm}


def _made(part: Path, *, is_file: bool = False) -> Path:
    # The tool would create this part on first need, but can't from inside the sandbox.
    with contextlib.suppress(OSError):
        part.touch(exist_ok=False) if is_file else part.mkdir()
    return part


@dataclass(frozen=True)
class CacheGuard:
    """Refuses one command's changes to cached packages. It passes what it allows on to `rest`."""

    folders: Sequence[str]
    rest: WriteObserver | None
    _since: int = field(default_factory=lambda: time.clock_gettime_ns(_CLOCK_OF_FILES))

    def before(self, act: FileOp, path: str, target: str = "") -> None:
        self._check(act, path)
        if target:
            self._check(act if act is FileOp.EXCHANGE else FileOp.WRITE, target)
        if self.rest:
            self.rest.before(act, path, target)

    def settle(self) -> bool:
        return self.rest is not None and self.rest.settle()

    def _check(self, act: FileOp, path: str) -> None:
        folder = next((each for each in self.folders if path.startswith(f"{each}/")), None)
        if folder and self._would_change(act, folder, path):
            raise RefusedWriteError(
                f"{path} is in a package cache that all of the user's projects share. A command can add "
                "packages there, and can't change or delete any. To patch one, copy it into the project."
            )

    def _would_change(self, act: FileOp, folder: str, path: str) -> bool:
        name, found = path[len(folder) :], _stat(path)
        if _HARMLESS.search(name) or (found and act in (FileOp.LINK, FileOp.MKDIR)):
            return False
        if package := _UNPACKED.search(name):
            return self._is_old(folder + package[0]) or self._is_old(path)
        if _SCRATCH.search(name) or (act in (FileOp.WRITE, FileOp.CHMOD) and _BOOKKEEPING.search(name)):
            return False
        if found and stat.S_ISDIR(found.st_mode):
            return act in (FileOp.MOVE, FileOp.EXCHANGE) and any(
                self._would_change(act, folder, str(each)) for each in Path(path).iterdir()
            )
        return self._is_old(path)

    def _is_old(self, path: str) -> bool:
        # Birth time is preferred, because ctime also moves with a `touch` or a new link.
        return (found := _stat(path)) is not None and (_birth_ns(path) or found.st_ctime_ns) < self._since


def _birth_ns(path: str) -> int:
    """0 where the C library or the file system does not tell."""
    found = ctypes.create_string_buffer(_STATX.size)
    statx = getattr(ctypes.CDLL(None), "statx", None)
    if not statx or statx(_AT_FDCWD, os.fsencode(path), _AT_SYMLINK_NOFOLLOW, _STATX_BTIME, found):
        return 0
    known, seconds, nanoseconds = _STATX.unpack(found.raw)
    return seconds * 10**9 + nanoseconds if known & _STATX_BTIME else 0


def _stat(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except OSError:
        return None
