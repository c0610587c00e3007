"""What builds need outside the workspace, wherever the user keeps it. It blocks."""

import os
import re
import stat
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from blitzd.system.git_folders import git_folders
from blitzd.system.paths import inside, kind, real, small_text
from blitzd.system.sandbox.gitconfig import GitConfig, shared_files

_IN_HOME = """
    bin lib lib64 libexec include share opt go/bin go/pkg sdk Android Applications Library snap flutter fvm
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
# These say where the user has been or keeps things, and not where a tool is.
_NOT_A_TOOLS = re.compile(r"_|PATH|(OLD)?PWD|CDPATH|.*_CWD|XDG_\w+_DIR|(DIRENV|BLITZ|VSCODE)_\w+")
_GIT_PATHS = ("core.hookspath", "core.excludesfile", "core.attributesfile", "commit.template")
_MANIFESTS = """
    package.json pnpm-workspace.yaml pyproject.toml setup.py requirements.txt requirements-dev.txt Cargo.toml
    go.mod go.work Gemfile composer.json pubspec.yaml mix.exs Package.swift pom.xml settings.gradle
    settings.gradle.kts CMakeLists.txt
"""
_DECLARED_PATH = re.compile(r"""(?:(?<![\w./])\.\./|(?:file:|link:|=> |path ?= ?")(?=/))([\w@./+-]*)""")
_MAX_DEPENDENCIES = 50
_MAX_ENTRIES = 100


def toolchain_paths(checkouts: Sequence[Path], home: Path, env: Mapping[str, str]) -> Iterator[Path]:
    """They need not exist, and links are not resolved."""
    yield from (home / name for name in _IN_HOME.split())
    yield from (each for each in entries(home) if _is_environment(each))
    yield from _dotfile_links(home)
    # Under WSL it leads to a mounted volume.
    yield Path("/etc/resolv.conf")
    for name, value in env.items():
        if not _NOT_A_TOOLS.fullmatch(name):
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


def entries(folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir())
    except OSError:
        return []


def _has(folder: Path, names: str) -> bool:
    return any(os.access(f"{folder}/{name}", os.F_OK) for name in names.split())


def _is_environment(folder: Path) -> bool:
    return _has(folder, "conda-meta pyvenv.cfg")


def _holds_projects(folder: Path) -> bool:
    return not _has(folder, ".git bin") and any(_has(each, ".git") for each in entries(folder)[:_MAX_ENTRIES])


def _linked_in(checkout: Path) -> Iterator[Path]:
    """A linked `.env`, and the packages of `npm link`. Any other link may have been aimed anywhere."""
    yield from (
        each for each in entries(checkout) if each.name.startswith(".env") and _is_env_file(real(each))
    )
    for each in entries(checkout / "node_modules"):
        packages = entries(each) if each.name.startswith("@") else [each]
        yield from (link for link in filter(os.path.islink, packages) if _has(link, "package.json"))


def _is_env_file(path: Path) -> bool:
    return "env" in path.name and kind(path) == stat.S_IFREG


def _installation(programs: Path) -> Iterator[Path]:
    """A folder of programs, and the one around it that has their libraries."""
    yield programs
    if programs.name in _PROGRAM_FOLDERS:
        yield programs.parent
    yield from (parent for parent in programs.parents if parent.name == "node_modules")


def _dotfile_links(home: Path) -> Iterator[Path]:
    """Dotfile managers link these to a repository such as ~/dotfiles."""
    found = [each for each in entries(home) if each.name.startswith(".")]
    for folder in (
        ".config",
        ".config/git",
        ".config/pip",
        ".config/uv",
        ".local",
        ".cargo",
        ".m2",
        ".gradle",
    ):
        found += entries(home / folder)
    return filter(os.path.islink, found)


def _virtualenv_paths(prefix: Path) -> Iterator[Path]:
    """Its base interpreter, and the packages that are installed in it as editable."""
    if not (base := re.search(r"(?m)^home *= *(/.*)$", small_text(prefix / "pyvenv.cfg"))):
        return
    yield prefix
    for programs in (Path(base[1]), real(prefix / "bin/python").parent):
        if _has(programs, "python python3"):
            yield from _installation(programs)
    for record in prefix.glob("lib/python*/site-packages/*.dist-info/direct_url.json"):
        source = re.search(r'"file://(/[^"]+)"', text := small_text(record))
        if (
            source
            and '"editable"' in text
            and _has(folder := Path(source[1].replace("%20", " ")), _MANIFESTS)
        ):
            yield folder


def _git_paths(checkout: Path, home: Path, env: Mapping[str, str]) -> Iterator[Path]:
    files = shared_files(home, env)
    with suppress(OSError):
        common = git_folders(checkout)[1]
        files.append(common / "config")
        for line in small_text(common / "objects/info/alternates").splitlines():
            if (borrowed := common / "objects" / line).name == "objects" and _has(borrowed, "pack"):
                yield borrowed
    config = GitConfig(files, home)
    yield from config.files
    yield from (path for name in _GIT_PATHS for path in config.paths(name, checkout))


def _path_dependencies(checkout: Path) -> list[Path]:
    """The packages that its manifests name by path, and those that theirs do."""
    packages = [checkout]
    for package in packages:
        for manifest in _MANIFESTS.split():
            for found in _DECLARED_PATH.finditer(small_text(package / manifest)):
                path = real(package / (found[0] if found[0].startswith("..") else found[1]))
                is_new = path not in packages and not inside(path, checkout)
                if is_new and len(packages) <= _MAX_DEPENDENCIES and _has(path, _MANIFESTS):
                    packages.append(path)
    return packages[1:]
