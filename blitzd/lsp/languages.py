"""Which server reads which files."""

import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from blitzd.core.errors import ToolError
from blitzd.settings.schema import LanguageServer

_EXTENSIONS = {
    "python": [".py", ".pyi"],
    "typescript": [".ts", ".tsx", ".mts", ".cts", ".js", ".jsx", ".mjs", ".cjs"],
    "go": [".go"],
    "rust": [".rs"],
    "c": [".c", ".h", ".cc", ".cpp", ".cxx", ".hh", ".hpp", ".hxx"],
    "ruby": [".rb"],
    "php": [".php"],
    "lua": [".lua"],
    "zig": [".zig"],
    "shellscript": [".sh", ".bash"],
}
# Language -> server commands, in order of preference.
_SERVERS = {
    "python": [
        "basedpyright-langserver --stdio",
        "pyright-langserver --stdio",
        "pylsp",
        "ty server",
        "jedi-language-server",
    ],
    "typescript": ["typescript-language-server --stdio", "vtsls --stdio"],
    "go": ["gopls"],
    "rust": ["rust-analyzer"],
    "c": ["clangd"],
    "ruby": ["solargraph stdio"],
    "php": ["intelephense --stdio", "phpactor language-server"],
    "lua": ["lua-language-server"],
    "zig": ["zls"],
    "shellscript": ["bash-language-server start"],
}
_LANGUAGE_IDS = {
    ".tsx": "typescriptreact",
    ".jsx": "javascriptreact",
    **dict.fromkeys((".js", ".mjs", ".cjs"), "javascript"),
    **dict.fromkeys((".cc", ".cpp", ".cxx", ".hh", ".hpp", ".hxx"), "cpp"),
}
_OPTIONS = {
    # Its syntax server is off because that answers from one file alone while the project loads.
    "typescript-language-server": {
        "disableAutomaticTypingAcquisition": True,
        "tsserver": {"useSyntaxServer": "never"},
    },
}
_UNSET = LanguageServer()


@dataclass(frozen=True)
class Language:
    name: str
    entry: LanguageServer

    @property
    def extensions(self) -> list[str]:
        extensions = self.entry.extensions or _EXTENSIONS.get(self.name, [])
        return ["." + each.lower().lstrip("*.") for each in extensions]

    def covers(self, path: Path | str) -> bool:
        return str(path).lower().endswith(tuple(self.extensions))

    def id_of(self, path: Path) -> str:
        """The protocol's name for the language of this file."""
        return _LANGUAGE_IDS.get(path.suffix.lower(), self.name)

    def command(self, env: Mapping[str, str], root: Path) -> list[str] | None:
        """The argv of the language's first server that is installed."""
        for program, *args in self._commands:
            if program.startswith("~/"):
                program = env.get("HOME", "~") + program[1:]
            folders = [str(root)] if "/" in program else os.get_exec_path(env)
            for folder in folders:
                # This runs at every prompt, and pathlib would take most of the time.
                found = os.path.join(folder, program)  # noqa: PTH118
                if found.startswith("/") and os.access(found, os.X_OK) and Path(found).is_file():
                    return [found, *(self.entry.args or args)]
        return None

    def options(self, program: str) -> Any:
        try:
            return json.loads(self.entry.options) if self.entry.options else _OPTIONS.get(program, {})
        except ValueError as error:
            raise ToolError(
                f"lsp.{self.name}.options is not JSON: {error}. Ask the user to mend it."
            ) from None

    @property
    def remedy(self) -> str:
        programs = " or ".join(command[0] for command in self._commands)
        setting = f"lsp.{self.name}.command"
        return f"Install {programs}, or set {setting}" if programs else f"Set {setting}"

    @property
    def _commands(self) -> list[list[str]]:
        usual = [each.split() for each in _SERVERS.get(self.name, [])]
        if not (chosen := self.entry.command):
            return usual
        return [[chosen, *next((args for name, *args in usual if name == Path(chosen).name), [])]]


def languages(settings: Mapping[str, LanguageServer]) -> Iterator[Language]:
    """The enabled languages. Those in the settings come first, so they can take over an extension."""
    entries = {name.lower(): entry for name, entry in settings.items()}
    for name in dict.fromkeys([*entries, *_SERVERS]):
        if (entry := entries.get(name, _UNSET)).enabled:
            yield Language(name, entry)
