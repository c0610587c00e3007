"""Reading one caller's MCP servers from settings, .mcp.json, plugins and the editor."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import ValidationError

from blitz.errors import UsageError
from blitz.paths import Home
from blitz.text import one_line, sendable
from blitz.v1.permission_service_pb2 import Grant
from blitz.words import MCP_SERVERS_VARIABLE, Layer
from blitzd.core.caller import Caller
from blitzd.library.front_matter import json_object
from blitzd.library.installed_plugins import enabled_plugins
from blitzd.mcp.names import server_name
from blitzd.mcp.server import PLUGIN_DATA, PROJECT_DIR, Entry, Server, target_of
from blitzd.settings.files import SERVERS, normalize_name, read_text
from blitzd.settings.layers import LayeredSettings
from blitzd.settings.trust import UNTRUSTED_REASON, TrustFile, grant_of

EDITOR = "the editor"

_MAX_SERVERS = 50
# Claude Code's `timeout` is in milliseconds, and at least 1000. Other products' is in seconds.
_MILLISECONDS = re.compile(r"[1-9]\d{3,}(\.\d+)?")
_WRAPPER_KEY = re.compile(r"(mcp_?)?servers")


@dataclass(frozen=True)
class _RawDefinition:
    """A definition that has not been checked."""

    name: str
    source: str
    value: object
    line: int | None = None
    is_own: bool = False
    """Whether it is in the user's own settings."""
    is_local: bool = False
    """Whether it was written, or trusted, for this workspace alone."""
    is_json: bool = True
    plugin_root: str = ""


@dataclass(frozen=True)
class UnusedServer:
    name: str
    source: str
    status: str
    """disabled, untrusted, invalid or hidden."""
    why: str = ""


@dataclass
class Definitions:
    servers: list[Server] = field(default_factory=list)
    """The servers that can be started, sorted by name."""
    unused: list[UnusedServer] = field(default_factory=list)
    hidden: list[UnusedServer] = field(default_factory=list)
    """Those whose names a stronger definition has."""
    warnings: list[str] = field(default_factory=list)

    def add(self, written: _RawDefinition, env: Mapping[str, str]) -> None:
        name = server_name(written.name)
        where = f"{written.source}:{written.line}" if written.line else written.source
        try:
            if len(self.servers) >= _MAX_SERVERS:
                raise ValueError(f"there can be at most {_MAX_SERVERS} servers")
            entry, unknown = _entry(written.value, is_json=written.is_json)
            # Files that are shared with other products hold those products' keys too.
            if written.is_own:
                self.warnings += [
                    f"{where}: the MCP server {name} has an unknown key, {key}." for key in unknown
                ]
            if not entry.is_on:
                self.unused.append(UnusedServer(name, written.source, "disabled"))
                return
            if not (entry.sandbox or written.is_own):
                entry = entry.model_copy(update={"sandbox": True})
                self.warnings.append(
                    f"{where}: {name} stays in the sandbox; only your own settings lift that."
                )
            self.servers.append(_server(name, written, entry, env))
        except ValueError as error:
            self.unused.append(UnusedServer(name, written.source, "invalid", str(error)))
            self.warnings.append(f"{where}: skipped the MCP server {name}: {error}.")


def read_definitions(home: Home, caller: Caller, layered: LayeredSettings) -> Definitions:
    """Reads the definitions from disk. Call it in a thread. A bad definition becomes a warning."""
    found = Definitions()
    try:
        project = _from_project(caller.workspace)
    except UsageError as error:
        project = []
        found.warnings.append(str(error))
    trust = TrustFile(home, caller.workspace)
    withheld = [each for each in project if not _grant(each, trust).trusted]
    settings = list(_from_settings(layered))
    weakest_first = [
        *_from_plugins(home),
        *_from_editor(caller.env, found.warnings),
        *(each for each in settings if not each.is_local),
        *(each for each in project if each not in withheld),
        *(each for each in settings if each.is_local),
    ]
    strongest = {server_name(each.name).lower(): each for each in weakest_first}
    for name in sorted(strongest):
        found.add(strongest[name], caller.env)
    for each in weakest_first:
        winner = strongest[server_name(each.name).lower()]
        if winner.value != each.value:
            found.hidden.append(
                UnusedServer(server_name(each.name), each.source, "hidden", f"{winner.source} has that name")
            )
    found.unused += [UnusedServer(server_name(each.name), each.source, "untrusted") for each in withheld]
    if withheld:
        names = one_line(", ".join(each.name for each in withheld), 200)
        found.warnings.append(f"{withheld[0].source}: skipped {names}, {UNTRUSTED_REASON}")
    return found


def server_grants(home: Home, caller: Caller) -> list[Grant]:
    """The grants that the project's .mcp.json needs. Call it in a thread."""
    try:
        return [_grant(each, TrustFile(home, caller.workspace)) for each in _from_project(caller.workspace)]
    except UsageError:
        # An unreadable file grants nothing, and each run warns of it.
        return []


def check_entry(value: object) -> None:
    """Raises ValueError if the value is not a valid server definition."""
    entry, unknown = _entry(value)
    if unknown:
        raise ValueError(f"it has an unknown key, {unknown[0]}")
    if "${" not in entry.url:
        _check_url(entry.url)


def _entry(value: object, *, is_json: bool = False) -> tuple[Entry, list[str]]:
    """The entry, and its unknown keys. Raises ValueError."""
    if not isinstance(value, dict):
        raise ValueError("it must be a table with a command or a url")
    fields = {normalize_name(key): each for key, each in value.items() if each is not None}
    if is_json and _MILLISECONDS.fullmatch(timeout := str(fields.get("timeout"))):
        fields["timeout"] = float(timeout) / 1000
    try:
        entry = Entry.model_validate(fields)
    except ValidationError as error:
        raise ValueError(_cause(error)) from None
    return entry, [one_line(key, 40) for key in fields if key not in Entry.model_fields]


def _cause(error: ValidationError) -> str:
    """The first validation error in words, without the value, which may be a secret."""
    first = error.errors()[0]
    why = first["msg"].removeprefix("Value error, ").replace("valid tuple", "list")
    key = one_line(sendable(".".join(map(str, first["loc"]))), 60)
    if "Input" in why:
        return why.replace("Input", key)
    return f"{key}: {why}" if key else why


def _server(name: str, written: _RawDefinition, entry: Entry, env: Mapping[str, str]) -> Server:
    secrets = {each: env[each] for each in entry.secret_variables(env)}
    if entry.command:
        # These variables stay unexpanded until `launch`, which knows the run's checkout.
        later = [PROJECT_DIR, PLUGIN_DATA] if written.plugin_root else [PROJECT_DIR]
        env = {**env, **{each: f"${{{each}}}" for each in later}}
    try:
        filled = entry if written.source == EDITOR else entry.filled(env)
    except KeyError as error:
        raise ValueError(f"{error.args[0]} is not set. Export it, or give a default with :-") from None
    _check_url(filled.url)
    if written.is_local and not filled.cwd:
        filled = filled.model_copy(update={"cwd": "."})
    return Server(name, written.source, filled, target_of(entry), secrets, written.plugin_root)


def _check_url(url: str) -> None:
    if url and not url.lower().startswith(("http://", "https://")):
        raise ValueError("its url must start with http:// or https://")


def _from_settings(layered: LayeredSettings) -> Iterator[_RawDefinition]:
    for name, value in layered.settings.mcp.servers.items():
        key = next(key for key in layered.origins if key[:2] == SERVERS and key[-1].strip() == name)
        layer, source = layered.origins[key]
        is_own, is_local = layer is not Layer.PROJECT, layer is not Layer.USER
        yield _RawDefinition(name, source, value, is_own=is_own, is_local=is_local, is_json=False)


def _from_plugins(home: Home) -> Iterator[_RawDefinition]:
    """Where plugins define different servers under one name, all but the last get their plugin's prefix."""
    first: dict[str, object] = {}
    for plugin in reversed(enabled_plugins(home)):
        for path, entries in plugin.mcp_servers:
            for name, value in entries.items():
                is_taken = first.setdefault(server_name(name).lower(), value) != value
                yield _RawDefinition(
                    f"{plugin.name}:{name}" if is_taken else name,
                    str(path),
                    value,
                    plugin_root=str(plugin.root),
                )


def _from_editor(env: Mapping[str, str], warnings: list[str]) -> list[_RawDefinition]:
    try:
        entries = _entries(env.get(MCP_SERVERS_VARIABLE, ""), MCP_SERVERS_VARIABLE)
    except UsageError as error:
        warnings.append(str(error))
        return []
    return [_RawDefinition(name, EDITOR, value) for name, value in entries.items()]


def _from_project(workspace: Path) -> list[_RawDefinition]:
    path = workspace / ".mcp.json"
    text = read_text(path)

    def line_of(name: str) -> int | None:
        match = re.search(rf'"{re.escape(name)}"\s*:', text)
        return text.count("\n", 0, match.start()) + 1 if match else None

    return [
        _RawDefinition(name, str(path), value, line_of(name), is_local=True)
        for name, value in _entries(text, str(path)).items()
    ]


def _entries(text: str, source: str) -> dict[str, object]:
    document = json_object(text, source)
    entries = next(
        (document[key] for key in document if _WRAPPER_KEY.fullmatch(normalize_name(key))), document
    )
    if not isinstance(entries, dict) or len(entries) > 10 * _MAX_SERVERS:
        raise UsageError(
            f'{source}:1: it must hold {{"mcpServers": {{"NAME": {{…}}}}}}, for at most {_MAX_SERVERS}.'
        )
    return entries


def _grant(written: _RawDefinition, trust: TrustFile) -> Grant:
    grant = grant_of(written.source, f"mcpServers.{written.name}", written.value)
    trust.mark_trusted([grant])
    return grant
