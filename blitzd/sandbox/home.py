"""Which of the home's dotfiles belong to toolchains. Any other may hold a login, and stays closed.

Everything here reads the disk. Call it in a thread.
"""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from blitzd.fs.paths import entries

_TOOLS = """
    git gitconfig gitignore gitattributes gitmessage husky pre-commit prek lefthook editorconfig
    asdf tool-versions mise rtx proto pkgx nix nixpkgs guix linuxbrew homebrew devbox flox hermit spack
    python pip pipx pipenv pyenv uv rye pdm hatch pypoetry poetry virtualenv virtualenvs venv venvs tox nox
    conda miniconda miniconda3 anaconda3 miniforge3 mamba micromamba pixi rattler pydistutils
    ruff black flake8 pylint isort mypy pyright pycodestyle matplotlib huggingface torch keras tiktoken nltk
    node nodejs npm nvm fnm n volta nodenv nodebrew corepack yarn pnpm bun bunfig deno typescript eslint
    prettier biome ms-playwright playwright puppeteer cypress selenium electron electron-builder prisma
    esbuild meteor mongodb-binaries
    cargo rustup rustfmt sccache wasm-pack go goenv gvm golangci-lint gopls staticcheck
    java jdks jenv jabba sdkman m2 gradle ivy2 sbt coursier mill scalacli lein clojure gitlibs konan kotlin
    jbang android pub-cache dart flutter fvm swiftpm swiftly cocoapods mint dotnet nuget mono
    ruby rbenv rvm rubies gem bundle rubocop composer phpenv phpbrew herd-lite perlbrew plenv cpan cpanm
    mix hex kerl kiex rebar3 gleam ghc ghcup cabal stack opam dune elan elm julia juliaup r rprofile renv
    zig zvm nim nimble choosenim luarocks dub cmake conan conan2 vcpkg ccache bazel bazelisk buck xmake clang
    emscripten platformio espressif arduino15 foundry svm wasmtime wasmer buf tfenv tflint
    texlive texmf tinytex tectonic typst pandoc fonts fontconfig terminfo ripgrep ignore shellcheck
"""
# As in .bazelrc, .gitignore_global, go-build, .texlive2025 and .ruff.toml, but not .python-gitlab.cfg.
_KINDS = "build cache config defexpr global gyp home multishells packages profile state store version"
_TOOLS_OWN = re.compile(
    rf"\.?({'|'.join(_TOOLS.split())})(rc|\d{{4}}|[_-]({'|'.join(_KINDS.split())}))?"
    r"(\.(d|local|cfg|conf|ini|[cm]?js|json|toml|ya?ml))?",
    re.IGNORECASE,
)

# Folders in which every program keeps a folder of its own.
_SHARED = (".config", ".cache", ".local/share", ".local/state", "snap", "Library/Application Support")
_SHARED_VARIABLES = ("XDG_CONFIG_HOME", "XDG_CACHE_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME")

_OTHERS = """
    .profile .bash_profile .bashrc .bash_aliases .zshenv .zprofile .zshrc .bin .agents
    .local/bin .local/lib .local/lib64 .local/libexec .local/include .local/opt .local/pipx
    .local/share/jupyter/kernels .docker/cli-plugins .terraform.d/plugin-cache .terraform.d/plugins
    .claude/bin .claude/commands .claude/hooks .claude/scripts .claude/skills .codex/skills
"""
_SIGNS_OF_PROGRAMS = ("bin", "toolchains", "versions")
_PARTS_OF_INSTALLATION = (*_SIGNS_OF_PROGRAMS, "include", "lib", "lib64", "libexec", "share", "shims")
# Dotfile managers link single files in these to a repository such as ~/dotfiles.
_WITH_LINKED_SETTINGS = (".config/git", ".config/pip", ".config/uv", ".cargo", ".m2", ".gradle")


def shared_folders(home: Path, env: Mapping[str, str]) -> list[Path]:
    named = (Path(env.get(name, "")) for name in _SHARED_VARIABLES)
    return [*(home / name for name in _SHARED), *(path for path in named if path.is_absolute())]


def toolchain_dotfiles(home: Path, env: Mapping[str, str]) -> Iterator[Path]:
    """The paths need not exist, and links are not resolved."""
    yield from (home / name for name in _OTHERS.split())
    dotfiles = [each for each in entries(home) if each.name.startswith(".")]
    for path in (*dotfiles, *(each for folder in shared_folders(home, env) for each in entries(folder))):
        if _TOOLS_OWN.fullmatch(path.name):
            yield path
        elif path.name != ".local" and any(
            os.access(f"{path}/{sign}", os.F_OK) for sign in _SIGNS_OF_PROGRAMS
        ):
            yield from (path / part for part in _PARTS_OF_INSTALLATION)
    for folder in _WITH_LINKED_SETTINGS:
        yield from filter(os.path.islink, entries(home / folder))
