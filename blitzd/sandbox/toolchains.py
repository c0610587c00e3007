"""What a project's builds need outside it, as the environment and the project's own files tell.

Everything here reads the disk. Call it in a thread.
"""

import os
import re
import stat
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from blitzd.fs.git_folders import GitConfig, git_folders, global_config_files
from blitzd.fs.paths import entries, has_any, inside, is_on_windows, kind, real, small_text

# Tools look for these in each folder above a project.
_INHERITED = """
    node_modules package.json tsconfig.json .editorconfig .tool-versions mise.toml .mise.toml .nvmrc
    .node-version .python-version .ruby-version rust-toolchain rust-toolchain.toml .cargo/config.toml
    global.json Directory.Build.props
"""
_PROGRAM_FOLDERS = ("bin", "sbin", "shims", "condabin")
# Variables that say where the user has been or keeps things, and not where a tool is.
_NOT_TOOL_VARIABLE = re.compile(
    r"_|PATH|(OLD)?PWD|CDPATH|ZDOTDIR|.*_CWD|XDG_\w+_DIR|(DIRENV|BLITZ|VSCODE)_\w+"
)
_GIT_PATHS = """
    core.hookspath core.excludesfile core.attributesfile commit.template init.templatedir http.sslcainfo
    http.sslcapath
"""
_NAMING_CERTIFICATES = """
    .npmrc .yarnrc .yarnrc.yml .config/pip/pip.conf .pip/pip.conf .cargo/config.toml .condarc .gemrc
"""
_CERTIFICATE = re.compile(
    r"""(?im)^\W*(?:cafile|cainfo|cert|httpsCaFilePath|ssl_(?:verify|ca_cert))[\s=:"']+([~/][^"'\r\n]+)"""
)
MANIFESTS = """
    package.json pnpm-workspace.yaml pyproject.toml setup.py requirements.txt requirements-dev.txt Cargo.toml
    go.mod go.work Gemfile composer.json pubspec.yaml mix.exs Package.swift pom.xml settings.gradle
    settings.gradle.kts CMakeLists.txt
"""
_DECLARED_PATH = re.compile(r"""(?:(?<![\w./])\.\./|(?:file:|link:|=> |path ?= ?")(?=/))([\w@./+-]*)""")
_MAX_DEPENDENCIES = 50
_MAX_ENTRIES = 100


def toolchain_paths(checkouts: Sequence[Path], home: Path, env: Mapping[str, str]) -> Iterator[Path]:
    """What builds need besides what is on PATH. The paths need not exist, and links are not resolved."""
    yield from _certificates(home)
    # Under WSL this is a link into a mounted volume.
    yield Path("/etc/resolv.conf")
    for name, value in env.items():
        if not _NOT_TOOL_VARIABLE.fullmatch(name):
            named = (Path(part) for part in value.split(":") if part.startswith("/"))
            yield from (path for path in named if not _holds_projects(path))
    own = [each for checkout in checkouts for each in entries(checkout)]
    for prefix in (*own, *(folder.parent for folder in _on_path(env))):
        yield from _virtualenv_paths(prefix)
    for checkout in checkouts:
        yield from (parent / name for parent in checkout.parents for name in _INHERITED.split())
        yield from _git_paths(checkout, home, env)
        yield from _path_dependencies(checkout)
        yield from _linked_in(checkout)


def installations_on_path(home: Path, env: Mapping[str, str]) -> Iterator[Path]:
    """With those that the links on PATH lead to. The paths need not exist, and links are not resolved."""
    for folder in _on_path(env):
        yield from _installation(folder)
        if inside(folder, home) or folder == Path("/usr/local/bin"):
            for link in filter(os.path.islink, entries(folder)):
                yield from (link, *_installation(real(link).parent))


def _on_path(env: Mapping[str, str]) -> list[Path]:
    """Without the Windows programs that WSL adds: a search for their logins would be too slow."""
    folders = (Path(part) for part in env.get("PATH", "").split(":") if part.startswith("/"))
    return [folder for folder in folders if not is_on_windows(folder)]


def _certificates(home: Path) -> Iterator[Path]:
    """Those of a company's proxy, which package managers are told to trust."""
    for name in _NAMING_CERTIFICATES.split():
        for path in _CERTIFICATE.findall(small_text(home / name)):
            yield home / path.strip().removeprefix("~/")


def _holds_projects(folder: Path) -> bool:
    return not has_any(folder, ".git bin") and any(
        has_any(each, ".git") for each in entries(folder)[:_MAX_ENTRIES]
    )


def _linked_in(checkout: Path) -> Iterator[Path]:
    """A linked `.env`, and the packages of `npm link`. Any other link may have been aimed anywhere."""
    yield from (
        each for each in entries(checkout) if each.name.startswith(".env") and _is_env_file(real(each))
    )
    for each in entries(checkout / "node_modules"):
        packages = entries(each) if each.name.startswith("@") else [each]
        yield from (link for link in filter(os.path.islink, packages) if has_any(link, "package.json"))


def _is_env_file(path: Path) -> bool:
    return "env" in path.name and kind(path) == stat.S_IFREG


def _installation(programs: Path) -> Iterator[Path]:
    """A folder of programs, and the enclosing folders that hold their libraries."""
    yield programs
    if "dotfiles" in programs.parent.name:
        # The rest of such a repository is the settings of every tool.
        yield from (programs.parent / name for name in ("lib", "libexec"))
    elif programs.name in _PROGRAM_FOLDERS:
        yield programs.parent
    yield from (parent for parent in programs.parents if parent.name == "node_modules")


def _virtualenv_paths(prefix: Path) -> Iterator[Path]:
    """A virtualenv, its base interpreter, and the sources of its editable packages."""
    if not (base := re.search(r"(?m)^home *= *(/.*)$", small_text(prefix / "pyvenv.cfg"))):
        return
    yield prefix
    for programs in (Path(base[1]), real(prefix / "bin/python").parent):
        if has_any(programs, "python python3"):
            yield from _installation(programs)
    for record in prefix.glob("lib/python*/site-packages/*.dist-info/direct_url.json"):
        source = re.search(r'"file://(/[^"]+)"', text := small_text(record))
        if (
            source
            and '"editable"' in text
            and has_any(folder := Path(source[1].replace("%20", " ")), MANIFESTS)
        ):
            yield folder


def _git_paths(checkout: Path, home: Path, env: Mapping[str, str]) -> Iterator[Path]:
    files = global_config_files(home, env)
    with suppress(OSError):
        common = git_folders(checkout)[1]
        files.append(common / "config")
        for line in small_text(common / "objects/info/alternates").splitlines():
            if (borrowed := common / "objects" / line).name == "objects" and has_any(borrowed, "pack"):
                yield borrowed
    config = GitConfig(files, home)
    yield from config.files
    yield from (path for name in _GIT_PATHS.split() for path in config.paths(name, checkout))


def _path_dependencies(checkout: Path) -> list[Path]:
    """The packages outside the checkout that its manifests name by path, transitively."""
    packages = [checkout]
    for package in packages:
        for manifest in MANIFESTS.split():
            for found in _DECLARED_PATH.finditer(small_text(package / manifest)):
                path = real(package / (found[0] if found[0].startswith("..") else found[1]))
                is_new = path not in packages and not inside(path, checkout)
                if is_new and len(packages) <= _MAX_DEPENDENCIES and has_any(path, MANIFESTS):
                    packages.append(path)
    return packages[1:]
