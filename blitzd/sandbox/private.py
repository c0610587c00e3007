"""The user's other projects and documents, which commands can't read, and the toolchains that they can.

Everything here reads the disk. Call it in a thread.
"""

import os
import re
import stat
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from blitzd.fs.git_folders import GitConfig, git_folders, global_config_files
from blitzd.fs.paths import entries, inside, inside_any, kind, links_on_the_way, real, real_paths, small_text
from blitzd.sandbox.dotfiles import shared_folders, toolchain_dotfiles

_IN_HOME = """
    bin lib lib64 libexec include share opt go/bin go/pkg sdk Android Applications Library flutter fvm
    R perl5 vcpkg emsdk esp google-cloud-sdk homebrew miniconda3 anaconda3 miniforge3 mambaforge micromamba
    venvs envs
"""
# Tools look for these in each folder above a project.
_INHERITED = """
    node_modules package.json tsconfig.json .editorconfig .tool-versions mise.toml .mise.toml .nvmrc
    .node-version .python-version .ruby-version rust-toolchain rust-toolchain.toml .cargo/config.toml
    global.json Directory.Build.props
"""
_PROGRAM_FOLDERS = ("bin", "sbin", "shims", "condabin")
# Variables that say where the user has been or keeps things, and not where a tool is.
_NOT_TOOL_VARIABLE = re.compile(r"_|PATH|(OLD)?PWD|CDPATH|.*_CWD|XDG_\w+_DIR|(DIRENV|BLITZ|VSCODE)_\w+")
_GIT_PATHS = ("core.hookspath", "core.excludesfile", "core.attributesfile", "commit.template")
_MANIFESTS = """
    package.json pnpm-workspace.yaml pyproject.toml setup.py requirements.txt requirements-dev.txt Cargo.toml
    go.mod go.work Gemfile composer.json pubspec.yaml mix.exs Package.swift pom.xml settings.gradle
    settings.gradle.kts CMakeLists.txt
"""
_DECLARED_PATH = re.compile(r"""(?:(?<![\w./])\.\./|(?:file:|link:|=> |path ?= ?")(?=/))([\w@./+-]*)""")
_MAX_DEPENDENCIES = 50
_MAX_ENTRIES = 100

_HOMES_AND_VOLUMES = ("/home", "/Users", "/root", "/mnt", "/media", "/Volumes")
_DOCUMENTS_IN_LIBRARY = (
    "Mobile Documents",
    "CloudStorage",
    "Containers",
    "Group Containers",
    "Application Support",
)
_DOCUMENTS = ("Desktop", "Documents", "Downloads")
# Programs may be installed anywhere under these folders.
_SYSTEM_TREES = """
    /usr /opt /etc /bin /sbin /lib /lib64 /nix /gnu /snap /run /dev /proc /sys /System /Library /Applications
    /private/etc /private/var/folders
"""
_SYSTEM_FOLDERS = "/ /tmp /var /var/lib /var/tmp /private /private/tmp /private/var /private/var/tmp"


def toolchain_paths(checkouts: Sequence[Path], home: Path, env: Mapping[str, str]) -> Iterator[Path]:
    """What builds need outside the workspace. The paths need not exist, and links are not resolved."""
    yield from (home / name for name in _IN_HOME.split())
    yield from (each for each in entries(home) if _is_environment(each))
    yield from toolchain_dotfiles(home, env)
    # Under WSL this is a link into a mounted volume.
    yield Path("/etc/resolv.conf")
    for name, value in env.items():
        if not _NOT_TOOL_VARIABLE.fullmatch(name):
            named = (Path(part) for part in value.split(":") if part.startswith("/"))
            yield from (path for path in named if not _holds_projects(path))
    programs = [Path(part) for part in env.get("PATH", "").split(":") if part.startswith("/")]
    for folder in programs:
        yield from _installation(folder)
        if inside(folder, home) or folder == Path("/usr/local/bin"):
            for link in filter(os.path.islink, entries(folder)):
                yield from (link, *_installation(real(link).parent))
    own = [each for checkout in checkouts for each in entries(checkout)]
    for prefix in (*own, *(folder.parent for folder in programs)):
        yield from _virtualenv_paths(prefix)
    for checkout in checkouts:
        yield from (parent / name for parent in checkout.parents for name in _INHERITED.split())
        yield from _git_paths(checkout, home, env)
        yield from _path_dependencies(checkout)
        yield from _linked_in(checkout)


def _has_any(folder: Path, names: str) -> bool:
    return any(os.access(f"{folder}/{name}", os.F_OK) for name in names.split())


def _is_environment(folder: Path) -> bool:
    return _has_any(folder, "conda-meta pyvenv.cfg")


def _holds_projects(folder: Path) -> bool:
    return not _has_any(folder, ".git bin") and any(
        _has_any(each, ".git") for each in entries(folder)[:_MAX_ENTRIES]
    )


def _linked_in(checkout: Path) -> Iterator[Path]:
    """A linked `.env`, and the packages of `npm link`. Any other link may have been aimed anywhere."""
    yield from (
        each for each in entries(checkout) if each.name.startswith(".env") and _is_env_file(real(each))
    )
    for each in entries(checkout / "node_modules"):
        packages = entries(each) if each.name.startswith("@") else [each]
        yield from (link for link in filter(os.path.islink, packages) if _has_any(link, "package.json"))


def _is_env_file(path: Path) -> bool:
    return "env" in path.name and kind(path) == stat.S_IFREG


def _installation(programs: Path) -> Iterator[Path]:
    """A folder of programs, and the enclosing folders that hold their libraries."""
    yield programs
    if programs.name in _PROGRAM_FOLDERS:
        yield programs.parent
    yield from (parent for parent in programs.parents if parent.name == "node_modules")


def _virtualenv_paths(prefix: Path) -> Iterator[Path]:
    """A virtualenv, its base interpreter, and the sources of its editable packages."""
    if not (base := re.search(r"(?m)^home *= *(/.*)$", small_text(prefix / "pyvenv.cfg"))):
        return
    yield prefix
    for programs in (Path(base[1]), real(prefix / "bin/python").parent):
        if _has_any(programs, "python python3"):
            yield from _installation(programs)
    for record in prefix.glob("lib/python*/site-packages/*.dist-info/direct_url.json"):
        source = re.search(r'"file://(/[^"]+)"', text := small_text(record))
        if (
            source
            and '"editable"' in text
            and _has_any(folder := Path(source[1].replace("%20", " ")), _MANIFESTS)
        ):
            yield folder


def _git_paths(checkout: Path, home: Path, env: Mapping[str, str]) -> Iterator[Path]:
    files = global_config_files(home, env)
    with suppress(OSError):
        common = git_folders(checkout)[1]
        files.append(common / "config")
        for line in small_text(common / "objects/info/alternates").splitlines():
            if (borrowed := common / "objects" / line).name == "objects" and _has_any(borrowed, "pack"):
                yield borrowed
    config = GitConfig(files, home)
    yield from config.files
    yield from (path for name in _GIT_PATHS for path in config.paths(name, checkout))


def _path_dependencies(checkout: Path) -> list[Path]:
    """The packages outside the checkout that its manifests name by path, transitively."""
    packages = [checkout]
    for package in packages:
        for manifest in _MANIFESTS.split():
            for found in _DECLARED_PATH.finditer(small_text(package / manifest)):
                path = real(package / (found[0] if found[0].startswith("..") else found[1]))
                is_new = path not in packages and not inside(path, checkout)
                if is_new and len(packages) <= _MAX_DEPENDENCIES and _has_any(path, _MANIFESTS):
                    packages.append(path)
    return packages[1:]


@dataclass(frozen=True)
class PrivateFolders:
    """Real paths. Where paths nest, the deepest one decides."""

    closed: Sequence[Path] = ()
    opened: Sequence[Path] = ()
    """Toolchains inside the closed folders, and the links that lead to them."""

    def hides(self, path: Path) -> bool:
        nearest = next((up for up in (path, *path.parents) if up in self.closed or up in self.opened), None)
        return nearest in self.closed


def find_private(checkouts: Sequence[Path], user_home: Path, env: Mapping[str, str]) -> PrivateFolders:
    """`checkouts` are the workspace and, if that is a worktree, the user's main checkout."""
    home = real(user_home)
    shared = shared_folders(home, env)
    links = [each for folder in (home, *shared) for each in entries(folder) if each.is_symlink()]
    in_home = _in_home(home, [link for link in links if link.parent == home])
    elsewhere = [path for path in real_paths(map(Path, _HOMES_AND_VOLUMES)) if path != home and entries(path)]
    elsewhere += [path for checkout in checkouts for path in _around(checkout, home)]
    # A variable or a link may name the folder that all projects, or all programs' logins, are in.
    too_wide = {
        home,
        *home.parents,
        *(home / name for name in _DOCUMENTS),
        *real_paths([*shared, home / ".local"]),
    }
    too_wide |= {parent for checkout in checkouts for parent in checkout.parents}
    wanted = [each for each in set(toolchain_paths(checkouts, user_home, env)) if kind(each)]
    needed = {real(path) for path in wanted} - too_wide
    # A link shows nothing by itself, and may lead to a path that the settings open.
    needed |= {link for path in (user_home, *links, *wanted) for link in links_on_the_way(path)}
    if not in_home:
        needed.add(home)
    closed: list[Path] = []
    opened: list[Path] = []
    folders = PrivateFolders(closed, opened)
    for path in sorted({*in_home, *elsewhere, *needed}):
        if not inside_any(path, checkouts) and folders.hides(path) == (path in needed):
            (opened if path in needed else closed).append(path)
    return folders


def _in_home(home: Path, links: Sequence[Path]) -> list[Path]:
    """The paths to close: the home folder, and the documents that are in Library or behind its links."""
    if _is_system(home):
        return []
    documents = real_paths([*links, *(home / "Library" / name for name in _DOCUMENTS_IN_LIBRARY)])
    return [
        home,
        *(path for path in documents if kind(path) and not (_is_system(path) or inside(home, path))),
    ]


def _around(checkout: Path, home: Path) -> Iterator[Path]:
    """The user's outermost folder above the checkout, and other repositories in the folders above that."""
    for parent in reversed(checkout.parents):
        in_dot_folder = inside(parent, home) and str(parent.relative_to(home)).startswith(".")
        if parent == home or (inside(home, parent) and inside(checkout, home)):
            continue
        if not (_is_system(parent) or in_dot_folder):
            yield parent
            return
        # The sandbox has a /tmp of its own, and the checkout may be a worktree in Blitz's hidden home.
        if parent != Path("/tmp"):
            repositories = (each for each in entries(parent) if kind(each / ".git") and not each.is_symlink())
            yield from (each for each in repositories if not (inside(checkout, each) or inside(home, each)))


def _is_system(folder: Path) -> bool:
    return str(folder) in _SYSTEM_FOLDERS.split() or inside_any(folder, map(Path, _SYSTEM_TREES.split()))
