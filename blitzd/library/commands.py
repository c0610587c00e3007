"""Commands: Markdown files that a person sends as a prompt by typing /NAME."""

import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from blitz.paths import Home
from blitz.text import one_line, sendable
from blitz.v1.permission_service_pb2 import Grant
from blitzd.core.caller import Caller
from blitzd.core.unused import Unused
from blitzd.fs.paths import inside, real
from blitzd.library.agents.grants import is_scripted
from blitzd.library.cache import BrokenFile, FileCache
from blitzd.library.discovery import Folder, markdown_files
from blitzd.library.front_matter import Entry, UnreadableError, by_key, decode, snake_case, split
from blitzd.library.installed_plugins import Plugin
from blitzd.library.names import prefixed
from blitzd.library.skills import argument_hint, argument_names
from blitzd.library.templates import Template
from blitzd.library.tool_rules import allow_rules, deny_rules
from blitzd.settings.claude_code import config_folder
from blitzd.settings.trust import TrustFile, grant_of

_USED_KEYS = ("description", "argument_hint", "arguments", "allowed_tools", "disallowed_tools", "model")
# These would change how the command runs, so `blitz context` says that they don't.
_UNUSED_KEYS = ("context", "agent", "hooks", "effort", "shell")
_OTHER_KEYS = ("name", "disable_model_invocation", "user_invocable", "version", "author", "tags")


@dataclass(frozen=True)
class Command:
    name: str
    path: Path
    template: Template = field(repr=False)
    description: str = ""
    argument_hint: str = ""
    model: str = ""
    allow: tuple[str, ...] = ()
    """Rules that hold for the run that it is sent to."""
    deny: tuple[str, ...] = ()
    unused: tuple[Unused, ...] = ()
    reach: Path | None = None
    """The folder outside the workspace that its @paths may name."""

    def grant(self, source: str) -> Grant:
        return grant_of(source, "allowed-tools", self.allow)


@dataclass
class CommandSet:
    by_name: dict[str, Command] = field(default_factory=dict)
    skipped: list[BrokenFile] = field(default_factory=list)
    unused: list[Unused] = field(default_factory=list)
    grants: dict[str, Grant] = field(default_factory=dict)
    """Command name -> its allowed-tools, for each of the project's commands that has some."""


def command_folders(home: Home, caller: Caller, plugins: Sequence[Plugin]) -> list[Folder]:
    """Highest precedence first."""
    own = [
        home.root / "commands",
        caller.user_home / ".agents/commands",
        config_folder(caller.env) / "commands",
    ]
    projects = [caller.workspace / name / "commands" for name in (".agents", ".claude")]
    return [
        *(Folder(path, project=True) for path in projects if path not in own),
        *map(Folder, own),
        *(Folder(path, plugin=each.name) for each in plugins for path in each.command_folders),
    ]


def read_commands(
    home: Home, caller: Caller, plugins: Sequence[Plugin], cache: FileCache[Command | BrokenFile]
) -> CommandSet:
    """Reads the commands from disk. Call it in a thread."""
    found, holders = CommandSet(), dict[str, Path]()
    roots = {plugin.name: plugin.root for plugin in plugins}
    for folder in command_folders(home, caller, plugins):
        reach = None if folder.project else roots.get(folder.plugin, Path("/"))
        for parsed in commands_in(folder, cache, caller.workspace if folder.project else None):
            # A broken file keeps its name too, or a typo would bring in a lower folder's command instead.
            first = holders.setdefault(parsed.name, parsed.path)
            if first != parsed.path:
                if real(first) != real(parsed.path):
                    found.unused.append(
                        Unused("command", parsed.name, str(parsed.path), f"{first} has that name")
                    )
            elif isinstance(parsed, BrokenFile):
                found.skipped.append(parsed)
            else:
                found.by_name[parsed.name] = replace(parsed, reach=reach)
                found.unused += parsed.unused
                if folder.project and parsed.allow:
                    found.grants[parsed.name] = parsed.grant(str(parsed.path))
    TrustFile(home, caller.workspace).mark_each(list(found.grants.values()))
    for name in (name for name, grant in found.grants.items() if not grant.trusted):
        found.by_name[name] = replace(found.by_name[name], allow=())
    return found


def commands_in(
    folder: Folder, cache: FileCache[Command | BrokenFile], within: Path | None = None
) -> Iterator[Command | BrokenFile]:
    """A subfolder is a prefix: `db/reset.md` is `db:reset`. No link may leave `within`."""
    if within and not inside(real(folder.path), within):
        yield BrokenFile("", folder.path, sendable(f"{folder.path}: it links out of the workspace."))
        return
    paths, warnings = markdown_files(folder.path)
    yield from (BrokenFile("", folder.path, sendable(warning)) for warning in warnings[:1])
    for path in paths:
        steps = (path.relative_to(folder.path).parent.parts if path != folder.path else ()) + (path.stem,)
        name = prefixed(folder.plugin, ":".join(map(_as_word, steps)))
        if within and not inside(real(path), within):
            yield BrokenFile(name, path, sendable(f"{path}: it links out of the workspace. Copy it in."))
        else:
            yield replace(cache.load(path, parse_command), name=name)


def parse_command(content: bytes, path: Path) -> Command | BrokenFile:
    """The result has no name yet, since that depends on the folder."""
    source = sendable(str(path))
    try:
        entries, body = split(decode(content, source), source, _is_key)
        read = (each for each in entries if snake_case(each.key) in _USED_KEYS and each.value is not None)
        keys = by_key(read, source, snake_case)
        if not body:
            raise UnreadableError(
                source, None, "it has no text to send. Write the prompt below any front matter"
            )
        allow, unused = allow_rules(keys.get("allowed_tools"), source)
        deny = deny_rules(keys.get("disallowed_tools"), source)
    except UnreadableError as error:
        return BrokenFile("", path, str(error))
    unused += [
        Unused("setting", each.key, source, "Blitz does not use this key of a command")
        for each in entries
        if snake_case(each.key) in _UNUSED_KEYS
    ]
    model = _text(keys, "model")
    return Command(
        "",
        path,
        Template(body, argument_names(keys.get("arguments"))),
        one_line(_text(keys, "description") or body.lstrip("# ").partition("\n")[0], 200),
        argument_hint(keys.get("argument_hint")),
        "" if is_scripted(model) or model.lower() == "inherit" else model,
        tuple(allow),
        tuple(deny),
        tuple(unused),
    )


def _is_key(written: str) -> bool:
    return snake_case(written) in (*_USED_KEYS, *_UNUSED_KEYS, *_OTHER_KEYS)


def _as_word(written: str) -> str:
    return "-".join(re.findall(r"[\w.-]+", unicodedata.normalize("NFC", sendable(written)).lower()))


def _text(keys: Mapping[str, Entry], key: str) -> str:
    value = keys[key].value if key in keys else ""
    return sendable(" ".join(map(str, value)) if isinstance(value, list) else str(value)).strip()
