"""What in the user's home belongs to toolchains. Anything else may be a document or a login.

Everything here reads the disk. Call it in a thread.
"""

import os
import re
import stat
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from blitzd.fs.paths import entries, has_any, kind, path_of, real

_TOOLS = """
    git gitconfig gitignore gitattributes gitmessage githooks husky pre-commit prek lefthook editorconfig
    asdf tool-versions mise rtx proto pkgx nix nixpkgs guix linuxbrew homebrew devbox flox hermit spack
    python pip pipx pipenv pyenv uv rye pdm hatch pypoetry poetry virtualenv virtualenvs venv venvs tox nox
    conda miniconda miniconda3 anaconda3 miniforge3 mamba micromamba pixi rattler pydistutils
    ruff black flake8 pylint isort mypy pyright pycodestyle matplotlib huggingface torch keras tiktoken nltk
    node nodejs npm nvm fnm n volta nodenv nodebrew corepack yarn pnpm bun bunfig deno typescript eslint
    prettier biome ms-playwright playwright puppeteer cypress selenium electron electron-builder prisma
    esbuild meteor mongodb-binaries
    cargo rustup rustfmt sccache wasm-pack go goenv gvm golangci-lint gopls staticcheck
    java jdk jdks jenv jabba sdkman m2 gradle ivy2 sbt coursier mill scalacli lein clojure gitlibs konan
    kotlin jbang android pub-cache dart flutter fvm swiftpm swiftly cocoapods mint dotnet nuget mono
    ruby rbenv rvm rubies gem bundle rubocop composer phpenv phpbrew herd-lite perlbrew plenv cpan cpanm
    mix hex kerl kiex rebar3 gleam ghc ghcup cabal stack opam dune elan elm julia juliaup r rprofile renv
    zig zvm nim nimble choosenim luarocks dub cmake conan conan2 vcpkg ccache bazel bazelisk buck xmake clang
    emscripten platformio espressif arduino15 foundry svm wasmtime wasmer buf tfenv tflint
    aclocal autoconf automake libtool pkgconfig aquaproj-aqua version-fox tenv mavenrc sbtopts renviron
    talisman ms-playwright-go solc-select wdm
    texlive texmf tinytex tectonic typst pandoc fonts fontconfig terminfo ripgrep ignore shellcheck
"""
# As in .bazelrc, .gitignore_global, go-build, cmake-4.1 and .ruff.toml, but not .python-gitlab.cfg.
_SUFFIXES = """
    build cache config defexpr global gyp home hooks multishells packages profile state store templates?
    version
"""
_TOOLS_OWN = re.compile(
    rf"\.?({'|'.join(_TOOLS.split())})(rc|[.-]?\d+(\.\d+)*|[_-]({'|'.join(_SUFFIXES.split())}))?"
    r"(\.(d|local|cfg|conf|ini|[cm]?js|json|toml|ya?ml))?",
    re.IGNORECASE,
)

# Folders in which every program keeps a folder of its own.
_SHARED = """
    .config, .cache, .local/share, .local/state, snap, Library/Application Support, Library/Preferences
"""
_SETTINGS_FOLDERS = (".config", "config", "Application Support", "Preferences")
_SHARED_VARIABLES = ("XDG_CONFIG_HOME", "XDG_CACHE_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME")

_USUAL_PLACES = """
    bin lib lib64 libexec include share opt go/bin go/pkg sdk Android Applications Library flutter fvm
    R perl5 vcpkg emsdk esp google-cloud-sdk homebrew miniconda3 anaconda3 miniforge3 mambaforge micromamba
    venvs envs .bin .local/bin .local/lib .local/lib64 .local/libexec .local/include .local/opt .local/pipx
"""
_SHELL_FILES = ".profile .bash_profile .bashrc .bash_aliases .zshenv .zprofile .zshrc"
_BESIDE_LOGINS = """
    .local/share/jupyter/kernels .local/share/jupyter/nbconvert .docker/cli-plugins .terraform.d/plugin-cache
    .terraform.d/plugins .pulumi/plugins .cache/firebase/emulators .cache/hardhat-nodejs
    .duckdb/extensions
    .agents .claude/bin .claude/commands .claude/hooks .claude/scripts .claude/skills .claude/plugins/cache
    .codex/skills
"""
SIGNS_OF_ENVIRONMENT = "conda-meta pyvenv.cfg"
_SIGNS_OF_PROGRAMS = "bin toolchains versions"
PARTS_OF_INSTALLATION = f"{_SIGNS_OF_PROGRAMS} include lib lib64 libexec share shims"
# Dotfile managers link single files in these to a repository such as ~/dotfiles.
_WITH_LINKED_SETTINGS = (".config/git", ".config/pip", ".config/uv", ".cargo", ".m2", ".gradle")


@dataclass(frozen=True)
class UserHome:
    path: Path
    shared: tuple[Path, ...]
    """The folders, such as `~/.config`, in which every program keeps its own."""

    @classmethod
    def of(cls, path: Path, env: Mapping[str, str]) -> Self:
        usual = (path_of(path, name.strip()) for name in _SHARED.split(","))
        named = (path_of(env[name]) for name in _SHARED_VARIABLES if env.get(name, "").startswith("/"))
        return cls(path, (*usual, *named))

    def toolchains(self) -> Iterator[Path]:
        """The paths need not exist, and links are not resolved."""
        yield from (self.path / name for name in f"{_USUAL_PLACES} {_SHELL_FILES} {_BESIDE_LOGINS}".split())
        for path in self._entries():
            if has_any(path, SIGNS_OF_ENVIRONMENT):
                yield path
            elif path.parent == self.path and (path.name == ".local" or not path.name.startswith(".")):
                continue
            elif belongs_to_toolchain(path):
                yield path
            elif has_any(path, _SIGNS_OF_PROGRAMS):
                yield from (path / part for part in PARTS_OF_INSTALLATION.split())
        for folder in _WITH_LINKED_SETTINGS:
            yield from filter(os.path.islink, entries(self.path / folder))

    def installations(self) -> Iterator[Path]:
        """The toolchains' folders, without their settings, which may hold a login."""
        for path in self.toolchains():
            if kind(path) == stat.S_IFDIR and not any(part in _SETTINGS_FOLDERS for part in path.parts[-2:]):
                yield path

    def other_programs(self) -> Iterator[Path]:
        """The real dot-folders, and entries of shared folders, that are of no known toolchain."""
        for path in self._entries():
            if (path.name.startswith(".") or path.parent != self.path) and not belongs_to_toolchain(path):
                yield real(path)

    def parts_of_other_programs(self) -> Iterator[Path]:
        """The real paths of those that `toolchains` gives, whether the program is on PATH or not."""
        for path in self.other_programs():
            if path.name != ".local" and has_any(path, _SIGNS_OF_PROGRAMS):
                parts = (part for part in PARTS_OF_INSTALLATION.split() if has_any(path, part))
                yield from (real(path / part) for part in parts)

    def links(self) -> list[Path]:
        return list(filter(os.path.islink, self._entries()))

    def stamp(self) -> tuple[int, ...]:
        """Changes when a program makes its folder."""
        times = []
        for folder in (self.path, path_of(self.path, ".local"), path_of(self.path, "go"), *self.shared):
            with suppress(OSError):
                times.append(folder.stat().st_mtime_ns)
        return tuple(times)

    def _entries(self) -> list[Path]:
        return [each for folder in (self.path, *self.shared) for each in entries(folder)]


def belongs_to_toolchain(path: Path) -> bool:
    """Whether a dotfile, or an entry of a shared folder, has the name of a toolchain's."""
    return path.name != ".git" and bool(_TOOLS_OWN.fullmatch(path.name))
