"""Skills, in the open Agent Skills format: parsing them, and presenting them to a model."""

import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from blitz.text import one_line, sendable
from blitz.v1.events_pb2 import InvocationPart
from blitzd.library.cache import BrokenFile
from blitzd.library.front_matter import Entry, UnreadableError, by_key, decode, snake_case, split
from blitzd.library.templates import Template
from blitzd.library.tool_rules import deny_rules

SKILL_FILE = "skill.md"

_MAX_NAME = 64
_MAX_DESCRIPTION = 1024
_WELL_FORMED_NAME = re.compile(r"[^\W_]+(-[^\W_]+)*")
_FLAG = TypeAdapter(bool)
_USED_KEYS = (
    "name",
    "description",
    "argument_hint",
    "arguments",
    "disable_model_invocation",
    "user_invocable",
    "disallowed_tools",
)
# These would change how the skill runs, so `blitz context` says that they don't.
_UNUSED_KEYS = ("allowed_tools", "model", "context", "agent", "hooks", "effort", "paths", "shell")
_OTHER_KEYS = (
    "license",
    "compatibility",
    "metadata",
    "version",
    "author",
    "tags",
    "when_to_use",
    "background",
)
_ROSTER_BYTES = 5000
_MAX_FILES = 50
_MAX_FOLDERS = 200
_UNLISTED = ("node_modules", "__pycache__")


@dataclass(frozen=True)
class Skill:
    name: str
    description: str
    path: Path
    """Its SKILL.md, with links unresolved."""
    body: str = field(repr=False)
    body_line: int
    argument_hint: str = ""
    argument_names: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()
    """Rules that hold for a run that starts it with /NAME."""
    unused_keys: tuple[str, ...] = ()
    for_model: bool = True
    for_user: bool = True
    warnings: tuple[str, ...] = ()
    folder: Path = Path()
    """Its folder, with links resolved."""
    opens: Path | None = None
    """The folder to make readable for it, often shared by many skills. None if that would expose too much."""
    plugin_root: Path | None = None


def parse_skill(content: bytes, path: Path) -> Skill | BrokenFile:
    try:
        return _parse(content, path, sendable(str(path)))
    except UnreadableError as error:
        return BrokenFile(as_skill_name(path.parent.name), path, str(error))


def as_skill_name(written: str) -> str:
    """The name as one word that can be typed after a slash."""
    return "-".join(re.findall(r"[\w-]+", unicodedata.normalize("NFC", written).lower()))


def typed_skill_name(typed: str) -> str:
    """As `as_skill_name`, but keeping a plugin's prefix."""
    plugin, colon, name = typed[:200].rpartition(":")
    return f"{plugin.strip().lower()}{colon}{as_skill_name(name)}"


def standing_key(name: str) -> str:
    """What a loaded skill is known by in the context, so that loading it again replaces it."""
    return f"skill {name}"


def _is_key(written: str) -> bool:
    return snake_case(written) in (*_USED_KEYS, *_UNUSED_KEYS, *_OTHER_KEYS)


def _parse(content: bytes, path: Path, source: str) -> Skill:
    text = decode(content, source)
    entries, body = split(text, source, _is_key)
    read = (entry for entry in entries if snake_case(entry.key) in _USED_KEYS and entry.value is not None)
    found = by_key(read, source, snake_case)
    name, name_warnings = _name(found.get("name"), path, source)
    description, warnings = _description(found.get("description"), body, source)
    return Skill(
        name=name,
        description=description,
        path=path,
        body=body,
        body_line=text.rstrip().count("\n") - body.count("\n") + 1,
        argument_hint=argument_hint(found.get("argument_hint")),
        argument_names=argument_names(found.get("arguments")),
        deny=tuple(deny_rules(found.get("disallowed_tools"), source)),
        unused_keys=tuple(entry.key for entry in entries if snake_case(entry.key) in _UNUSED_KEYS),
        for_model=not _flag(found.get("disable_model_invocation"), source, otherwise=False),
        for_user=_flag(found.get("user_invocable"), source, otherwise=True),
        warnings=(*name_warnings, *warnings),
    )


def _name(entry: Entry | None, path: Path, source: str) -> tuple[str, list[str]]:
    folder = unicodedata.normalize("NFC", sendable(path.parent.name))
    written = unicodedata.normalize("NFC", _text(entry, source)) or folder
    name, line = as_skill_name(written), entry.line if entry else 1
    if not 0 < len(name) <= _MAX_NAME:
        raise UnreadableError(source, line, "bad name: write 1 to 64 lower-case letters, digits and hyphens")
    if entry is None:
        return name, [f"{source}:1: it has no name, so it goes by its folder's."]
    if name != folder:
        return name, [f"{source}:{line}: its name, {name}, is not its folder's. Make them the same."]
    if name != written:
        return name, [f"{source}:{line}: its name is read as {name}. Write it so."]
    if not _WELL_FORMED_NAME.fullmatch(name):
        return name, [f"{source}:{line}: other products may refuse its name. Part words by single hyphens."]
    return name, []


def _description(entry: Entry | None, body: str, source: str) -> tuple[str, list[str]]:
    written, line = " ".join(_text(entry, source).split()), entry.line if entry else 1
    if len(written) > _MAX_DESCRIPTION:
        warning = f"{source}:{line}: the description is cut to 1,024 characters. Shorten it."
        return one_line(written, _MAX_DESCRIPTION), [warning]
    if written:
        return written, []
    if not body:
        raise UnreadableError(source, line, "it has no description and no instructions. Write both")
    warning = f"{source}:{line}: it has no description, so its first line stands in. Say when to use it."
    return one_line(body.lstrip("# ").partition("\n")[0], 200), [warning]


def _text(entry: Entry | None, source: str) -> str:
    if entry and not isinstance(entry.value, str):
        raise UnreadableError(source, entry.line, f"{entry.key} must be text. Put it in quotes")
    return str(entry.value).strip() if entry else ""


def argument_names(entry: Entry | None) -> tuple[str, ...]:
    listed = entry.value if entry and isinstance(entry.value, list) else [entry.value] if entry else []
    return tuple(
        re.findall(
            r"\w+", " ".join(str(each.get("name") if isinstance(each, dict) else each) for each in listed)
        )
    )


def argument_hint(entry: Entry | None) -> str:
    value = entry.value if entry else ""
    # YAML takes the usual `[file]` for a list.
    hint = f"[{', '.join(map(str, value))}]" if isinstance(value, list) else str(value)
    return one_line(sendable(hint), 80)


def _flag(entry: Entry | None, source: str, *, otherwise: bool) -> bool:
    if entry is None:
        return otherwise
    try:
        return _FLAG.validate_python(entry.value)
    except ValidationError:
        raise UnreadableError(source, entry.line, f"{entry.key} must be true or false") from None


def roster_lines(skills: Sequence[Skill]) -> list[str]:
    """A line for each skill until the size limit, so that the prompt stays small however many there are."""
    lines, size = [], 0
    for skill in skills:
        line = f"- {skill.name}: {one_line(skill.description, 400)}"
        size += len(line.encode()) + 1
        if size > _ROSTER_BYTES:
            break
        lines.append(line)
    return lines


def files_of(folder: Path) -> tuple[list[str], bool]:
    """The first of a skill's files besides SKILL.md, and whether there are more. Call it in a thread."""
    files = list(islice(_files(folder), _MAX_FILES + 1))
    return files[:_MAX_FILES], len(files) > _MAX_FILES


def heading(skill: Skill, folder: Path) -> str:
    files, more = files_of(folder)
    lines = [f"# The skill {skill.name}", f"Its folder, which its paths are relative to: {folder}"]
    if files:
        names = ", ".join(one_line(name, 100) for name in files)
        lines.append(f"Its files: {names}, and more" if more else f"Its files: {names}")
    return sendable("\n".join(lines))


def instructions(skill: Skill, folder: Path) -> str:
    return sendable(skill.body.replace("${CLAUDE_SKILL_DIR}", str(folder)))


def invocation_parts(skill: Skill, arguments: str) -> list[InvocationPart]:
    """What follows a person's `/NAME ARGUMENTS` message. Call it in a thread."""
    top = f"Follow this skill, which is already loaded.\n\n{heading(skill, skill.folder)}\n\n"
    template = Template(instructions(skill, skill.folder), skill.argument_names)
    return [InvocationPart(text=top), *template.parts(arguments)]


def _files(top: Path) -> Iterator[str]:
    for folder, folders, files in islice(os.walk(top), _MAX_FOLDERS):
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name not in _UNLISTED)
        for name in sorted(files):
            path = str(Path(folder, name).relative_to(top))
            if not name.startswith(".") and path.lower() != SKILL_FILE:
                yield sendable(path)
