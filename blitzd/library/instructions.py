"""AGENTS.md, CLAUDE.md and rule files: what people want every agent to know."""

import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from blitz.text import sendable
from blitzd.core.caller import Caller
from blitzd.core.errors import ToolError
from blitzd.core.unused import Unused
from blitzd.fs.files import digest, open_regular
from blitzd.fs.git_folders import git_folders
from blitzd.fs.globs import GlobPattern
from blitzd.fs.paths import inside, real
from blitzd.library.discovery import links_to_other_data, markdown_files
from blitzd.library.front_matter import UnreadableError, front_and_body, snake_case, yaml_entries
from blitzd.library.imports import split_imports
from blitzd.masking.files import is_secret_file
from blitzd.masking.secrets import Secrets
from blitzd.settings.claude_code import config_folder

MAX_BYTES = 32 * 1024
NAMES = ("agents.override.md", "agents.md", "claude.md", "claude.local.md")

_MAX_TOTAL_BYTES = 256 * 1024
_MAX_HOPS = 5
_PERSONAL = ("agents.override.md", "claude.local.md")
_OTHER_PEOPLES = {".git", "node_modules", "site-packages", ".venv"}
# Not a handle, a decorator or a package such as @types/node.
_MEANT_AS_FILE = re.compile(r"(~|\.\.?)?/.*|.*\.(md|mdc|txt)", re.IGNORECASE)
# People leave globs unquoted, though YAML gives * and { other meanings.
_BARE_GLOB = re.compile(
    r"^(paths: +(?=[*{!]|\[ *[*{!]|([\"']).*?\2 *,)| *- +(?=[*{!]))(.*?)(?: +#.*)?$",
    re.MULTILINE | re.IGNORECASE,
)
_GLOB = re.compile(r"(?:\{[^{}]*\}|[^,])+")


@dataclass(frozen=True)
class Instruction:
    path: Path
    text: str
    paths: tuple[str, ...] = ()
    """The globs of the files that it is for. With none, it is for its whole folder."""
    folder: Path = Path()
    """That folder, which the globs start from, relative to the workspace."""

    @property
    def key(self) -> str:
        """The same for the same words, however they are spaced."""
        return f"instructions {digest(' '.join(self.text.split()).encode())}"

    def covers(self, file: Path) -> bool:
        if not file.is_relative_to(self.folder):
            return False
        names = file.relative_to(self.folder).parts
        steps = ["/".join(names[:n]) for n in range(1, len(names) + 1)]
        is_covered = not self.paths
        for glob in self.paths:
            if any(map(GlobPattern(glob.removeprefix("!")).matches, steps)):
                is_covered = not glob.startswith("!")
        return is_covered

    def tagged(self, shown: object) -> str:
        return sendable(f'<instructions path="{shown}">\n{self.text}\n</instructions>')


@dataclass
class InstructionSet:
    found: list[Instruction] = field(default_factory=list)
    """Outermost first."""
    unused: list[Unused] = field(default_factory=list)
    cuts: list[str] = field(default_factory=list)

    @property
    def always(self) -> list[Instruction]:
        return [each for each in self.found if not each.paths]

    @property
    def warnings(self) -> list[str]:
        return [*(each.warning for each in self.unused if each.warns), *map(sendable, self.cuts)]


@dataclass(frozen=True)
class InstructionReader:
    """Its methods read the disk. Call them in a thread."""

    caller: Caller
    is_private: Callable[[Path], bool]
    """Whether a rule, or Blitz itself, keeps a file from the model."""

    @property
    def first_folders(self) -> list[Path]:
        """From the workspace down to the caller's directory."""
        inner = self.caller.directory.relative_to(self.caller.workspace)
        return [*reversed(inner.parents), inner]

    def at_start(self) -> InstructionSet:
        """The user's own, and those of `first_folders`."""
        reading, caller = _Reading(self), self.caller
        for folder in (caller.user_home / ".agents", config_folder(caller.env)):
            reading.add_files(_files_in(folder), None)
            reading.add_rules(folder / "rules", Path(), None)
        main = _main_checkout(caller.workspace)
        for folder in self.first_folders:
            personal = (
                {name: path for name, path in _files_in(main / folder).items() if name in _PERSONAL}
                if main
                else {}
            )
            reading.add_folder(caller.workspace, folder, personal)
        return reading.result

    def in_folder(self, folder: Path, worktree: Path | None = None) -> InstructionSet:
        """A subfolder's. The user's checkout has the ignored ones too, so it comes before the worktree."""
        reading = _Reading(self, is_nested=True)
        if _OTHER_PEOPLES.isdisjoint(folder.parts):
            reading.add_folder(self.caller.workspace, folder, {})
            if worktree and reading.result == InstructionSet():
                reading.add_folder(worktree, folder, {})
        return reading.result


@dataclass
class _Reading:
    reader: InstructionReader
    is_nested: bool = False
    result: InstructionSet = field(default_factory=InstructionSet)
    _seen: dict[tuple[object, tuple[str, ...]], Path] = field(default_factory=dict)
    """(A file's real path or its text's key, its globs) -> the first file that had that."""
    _bytes: int = 0

    def add_folder(self, root: Path, folder: Path, personal: dict[str, Path]) -> None:
        files = personal | _files_in(root / folder)
        local = files.pop("claude.local.md", None)
        self.add_files(files, root, folder)
        if inside(real(root / folder / ".claude"), root):
            self.add_files(_files_in(root / folder / ".claude"), root, folder)
        else:
            self._skip(root / folder / ".claude", "it links out of the workspace")
        for name in (".agents", ".claude"):
            self.add_rules(root / folder / name / "rules", folder, root)
        if local:
            self._add(Instruction(local, "", folder=folder), root)

    def add_files(self, files: dict[str, Path], root: Path | None, folder: Path = Path()) -> None:
        """`root` is the checkout that they belong to, or None for the user's own."""
        for name in filter(files.__contains__, NAMES):
            count = len(self.result.found)
            self._add(Instruction(files[name], "", folder=folder), root)
            overrides = name == "agents.override.md" and len(self.result.found) > count
            hidden = files.pop("agents.md", None) if overrides else None
            # It counts as seen, since CLAUDE.md is often a link to it, or imports it.
            if hidden and self._seen.setdefault((real(hidden), ()), files[name]) is files[name]:
                self._skip(hidden, f"{files[name].name} takes its place")

    def add_rules(self, top: Path, folder: Path, root: Path | None) -> None:
        if root and not inside(real(top), root):
            self._skip(top, "it links out of the workspace. Link it from ~/.claude/rules instead", warns=True)
            return
        paths, warnings = markdown_files(top)
        self.result.cuts += warnings
        for path in paths:
            if root and not inside(real(path), root) and (real(path), ()) not in self._seen:
                self._skip(
                    path, "it links out of the workspace. Link it from ~/.claude/rules instead", warns=True
                )
            else:
                self._add(Instruction(path, "", folder=folder), root, is_rule=True)

    def _add(self, file: Instruction, root: Path | None, hops: int = 0, *, is_rule: bool = False) -> None:
        """Read `file`, which has no text yet, and then its imports."""
        path, target = file.path, real(file.path)
        if (target, ()) in self._seen or (target, file.paths) in self._seen:
            return
        self._seen[target, file.paths] = path
        try:
            text, globs = self._text(path, root), file.paths
            if is_rule:
                text, globs = _split_rule(text, str(path))
        except (OSError, ValueError, UnreadableError) as error:
            cause = (
                error.strerror if isinstance(error, OSError) else str(error).removeprefix(f"{path}:").strip()
            )
            self._skip(path, str(cause), warns=True)
            return
        if globs != file.paths:
            self._seen[target, globs] = self._seen.pop((target, file.paths))
        text, imports = split_imports(text)
        if hops:
            caller = self.reader.caller
            text = Secrets([caller.workspace], caller.env, workspace=caller.workspace).for_model(text)
        whole = Instruction(path, text, globs, file.folder)
        if self._keep(whole):
            for name in imports:
                self._import(name, whole, root, hops + 1)

    def _keep(self, file: Instruction) -> bool:
        first = self._seen.get((file.key, ())) or self._seen.setdefault((file.key, file.paths), file.path)
        size = 0 if file.paths else len(file.text.encode())
        if not file.text:
            self._skip(file.path, "it is empty")
        elif first != file.path:
            self._skip(file.path, f"{first} has the same text")
        elif self._bytes + size > _MAX_TOTAL_BYTES:
            self._skip(file.path, "the instructions before it take up the limit of 256 KiB", warns=True)
        else:
            self._bytes += size
            self.result.found.append(file)
            return True
        # The same text in another folder imports other files.
        return bool(file.text) and first != file.path

    def _text(self, path: Path, root: Path | None) -> str:
        if root and links_to_other_data(path, root):
            raise ValueError("it links out of the workspace, to no Markdown file")
        if root and (self.is_nested or real(path) != path) and self._is_kept_back(real(path)):
            raise ValueError("a rule keeps it from the model, or it holds secrets")
        with open_regular(path) as file:
            content = file.read(MAX_BYTES + 1)
        text = re.sub(r"\r+\n?", "\n", content[:MAX_BYTES].decode("utf-8-sig", "replace")).strip()
        if "\x00" in text:
            raise ValueError("it is not UTF-8 text. Save it as UTF-8")
        if len(content) > MAX_BYTES:
            self.result.cuts.append(
                f"{path} was cut to its first 32 KiB. Move details to files that it names."
            )
        return text

    def _import(self, name: str, importer: Instruction, root: Path | None, hops: int) -> None:
        start = Caller(importer.path.parent, self.reader.caller.workspace, self.reader.caller.env)
        # A linked file's imports may be written from where the link is, or from where it leads.
        spellings = [real(start.path(name)), real(real(importer.path).parent / name)]
        path = next(filter(os.path.isfile, spellings), None)
        why = ""
        if path is None:
            why = (
                "there is no such file"
                if _MEANT_AS_FILE.fullmatch(name) and not spellings[0].is_dir()
                else ""
            )
        elif root and not inside(path, root) and (path, ()) not in self._seen:
            why = "a project's file can't import from outside the workspace"
        elif self._is_kept_back(path):
            why = "a rule keeps it from the model, or it holds secrets"
        elif hops > _MAX_HOPS:
            why = f"imports go at most {_MAX_HOPS} deep"
        else:
            self._add(Instruction(path, "", importer.paths, importer.folder), root, hops)
        if why:
            self.result.unused.append(
                Unused("instructions", f"the import @{name}", str(importer.path), why, warns=True)
            )

    def _is_kept_back(self, path: Path) -> bool:
        return ".git" in path.parts or is_secret_file(str(path)) or self.reader.is_private(path)

    def _skip(self, path: Path, why: str, *, warns: bool = False) -> None:
        self.result.unused.append(Unused("instructions", path.name, str(path), why, warns))


def _files_in(folder: Path) -> dict[str, Path]:
    """The folder's instruction files, by their names in lower case."""
    with suppress(OSError), os.scandir(folder) as entries:
        names = sorted((each.name for each in entries if each.name.lower() in NAMES), reverse=True)
        return {name.lower(): folder / name for name in names if not (folder / name).is_dir()}
    return {}


def files_above(workspace: Path) -> Iterator[Path]:
    """Instruction files that Claude Code would read and Blitz does not."""
    return (path for folder in workspace.parents for path in _files_in(folder).values())


def _main_checkout(workspace: Path) -> Path | None:
    """If the workspace is a git worktree, the checkout that it was made from."""
    with suppress(OSError, ValueError):
        own, common = map(real, git_folders(workspace))
        # A `.git` file can be forged, so the record must point back.
        if (
            own != common
            and common.name == ".git"
            and real(Path((own / "gitdir").read_text().strip())) == workspace / ".git"
        ):
            return common.parent
    return None


def _quoted(bare: re.Match[str]) -> str:
    globs = bare[3][1:-1] if bare[3].startswith("[") else bare[3]
    return bare[1] + json.dumps(globs, ensure_ascii=False)


def _split_rule(text: str, source: str) -> tuple[str, tuple[str, ...]]:
    """A rule's text, and the globs under its `paths`. Raises UnreadableError or ValueError."""
    front, body = front_and_body("\n".join(map(str.rstrip, text.split("\n"))), source)
    if not re.search(r"^[\"']?[\w-]+[\"']?:", front, re.MULTILINE):
        return text if front.strip() else body, ()  # It opens with a horizontal rule.
    if not re.search(r"^[\"']?paths\b", front, re.MULTILINE | re.IGNORECASE):
        return body, ()
    quoted = _BARE_GLOB.sub(_quoted, front)
    entries = yaml_entries(quoted, source, lambda key: key.lower() == "paths")
    value = next((entry.value for entry in entries if snake_case(entry.key) == "paths"), None)
    written: Sequence[object] = value if isinstance(value, list) else _GLOB.findall(str(value or ""))
    globs = tuple(filter(None, (str(each).strip(" '\"") for each in written if each)))
    try:
        for glob in globs:
            GlobPattern(glob)
    except ToolError:
        raise ValueError("a glob under `paths` has too many {…} alternatives") from None
    return body, globs
