"""AGENTS.md files: what people want every agent to know."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from blitz.text import sendable
from blitzd.core.caller import Caller
from blitzd.fs.files import open_regular
from blitzd.library.discovery import links_to_other_data

MAX_BYTES = 32 * 1024


@dataclass(frozen=True)
class Instruction:
    path: Path
    text: str


def read_instructions(caller: Caller) -> tuple[list[Instruction], list[str]]:
    """The files that apply, outermost first, and a warning for each that was cut or skipped."""
    found: dict[Path, Instruction] = {}
    warnings: list[str] = []
    for folder in _folders(caller):
        try:
            path = _file_in(folder)
            if path is None or (target := path.resolve()) in found:
                continue
            if links_to_other_data(path, caller.workspace):
                warnings.append(f"{path} was skipped: it links out of the workspace, to no Markdown file.")
                continue
            with open_regular(path) as file:
                content = file.read(MAX_BYTES + 1)
        except OSError as error:
            warnings.append(f"{error.filename} was skipped: {error.strerror}.")
            continue
        if len(content) > MAX_BYTES:
            warnings.append(f"{path} was cut to its first 32 KiB. Move details to files that it names.")
        text = content[:MAX_BYTES].decode("utf-8-sig", "replace").replace("\r\n", "\n").strip()
        if "\x00" in text:
            warnings.append(f"{path} was skipped: it is not UTF-8 text. Save it as UTF-8.")
        elif text:
            found[target] = Instruction(path, text)
    return list(found.values()), [sendable(warning) for warning in warnings]


def _folders(caller: Caller) -> Iterator[Path]:
    yield caller.user_home / ".agents"
    folder = caller.workspace
    yield folder
    for part in caller.directory.relative_to(caller.workspace).parts:
        folder /= part
        yield folder


def _file_in(folder: Path) -> Path | None:
    if not folder.is_dir():
        return None
    for pattern in ("[Aa][Gg][Ee][Nn][Tt][Ss].[Mm][Dd]", "[Cc][Ll][Aa][Uu][Dd][Ee].[Mm][Dd]"):
        if files := [path for path in folder.glob(pattern) if path.is_file()]:
            return min(files)
    return None
