"""Looking up and writing single settings, by the keys that people type."""

import json
import threading
import tomllib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from difflib import SequenceMatcher
from itertools import takewhile
from pathlib import Path
from typing import Any

import tomlkit

from blitz.errors import ConflictError, UsageError
from blitz.v1.settings_service_pb2 import Setting
from blitz.words import Layer, Verdict
from blitzd.core.rules import check_rule
from blitzd.fs.files import write_atomically
from blitzd.settings.files import (
    SERVERS,
    Key,
    build,
    canonical,
    dotted_key,
    is_server,
    leaves,
    normalize_name,
    parse,
    read_text,
    table_of,
    unknown,
)
from blitzd.settings.layers import LayeredSettings
from blitzd.settings.trust import value_of

_edit_lock = threading.Lock()


def parse_key(text: str) -> Key:
    """The parts of a dotted key. A model's name needs no quotes, and a key of [blitz] no prefix."""
    table, _, rest = text.strip().partition(".")
    found = table_of(normalize_name(table))
    if found is None:
        return (table, rest) if rest else ("blitz", table)
    parts = tuple(text.strip().split("."))
    if is_server(parts[:3]):
        return (*SERVERS, *parts[2:])
    schema, has_entries = found
    entry, _, name = rest.rpartition(".")
    if has_entries and entry and normalize_name(name) in schema.model_fields:
        return normalize_name(table), entry.strip("\"'"), normalize_name(name)
    return tuple(part.strip("\"'") for part in (normalize_name(table), entry, name) if part)


def list_settings(layered: LayeredSettings, key: str = "") -> list[Setting]:
    """The settings in force: all, those of one table, or one."""
    wanted = parse_key(key) if key else ()
    if is_server(wanted[:3]):
        wanted = wanted[:3]
    values = dict(leaves(layered.settings.model_dump(mode="json")))
    if wanted and (known := canonical(wanted)):
        wanted = known
        if not any(name[: len(known)] == known for name in values):
            values[known] = None
    found = []
    for name, value in values.items():
        if name[: len(wanted)] == wanted:
            layer, source = layered.origins.get(name, (Layer.DEFAULT, None))
            found.append(Setting(key=dotted_key(name), value=json.dumps(value), layer=layer, source=source))
    if not found and len(wanted) > 1:
        raise UsageError(unknown(wanted))
    return found


def write_setting(path: Path, text_key: str, typed: str | None) -> Key:
    """Set one key in a file, or with no value remove it."""
    written = parse_key(text_key)
    key = written if is_server(written[:3]) else canonical(written)
    if key is None:
        raise UsageError(unknown(written))
    if key == SERVERS or (is_server(key) and typed is not None):
        raise UsageError("servers are tables. Use `blitz mcp add`, or set one key: mcp.servers.NAME.KEY.")
    with _editing(path, key) as (table, name):
        if typed is None:
            table.pop(name, None)
        else:
            table[name] = _value(key, typed)
    return key[:3]


def add_server(path: Path, name: str, entry: dict[str, Any], is_named: Callable[[str], bool]) -> None:
    """`is_named` tells whether a server name in the file is a spelling of `name`."""
    with _editing(path, (*SERVERS, name)) as (table, _):
        if any(map(is_named, table)):
            raise ConflictError(f"{path} has a server {name} already. Edit it there, or: blitz mcp rm {name}")
        table[name] = {key: value for key, value in entry.items() if value is not None}


def remove_server(path: Path, is_named: Callable[[str], bool]) -> bool:
    """Return whether the file had the server."""
    keys = [key for key in parse(read_text(path), path)[0] if is_server(key) and is_named(key[2])]
    for key in keys:
        with _editing(path, key) as (table, _):
            del table[key[2]]
    return bool(keys)


def add_rules(path: Path, verdict: Verdict, rules: Sequence[str]) -> None:
    with _editing(path, ("permissions", verdict)) as (table, name):
        listed = _rules_in(table, name)
        listed.extend(rule for rule in rules if rule not in map(check_rule, listed))


def remove_rule(path: Path, verdict: Verdict, rule: str) -> bool:
    """Return whether the file had the rule."""
    key = ("permissions", verdict.value)
    forms = {rule, f"{rule} offline"}
    if forms.isdisjoint(value_of(build(parse(read_text(path), path)[0], str(path)), key)):
        return False
    with _editing(path, key) as (table, name):
        listed = _rules_in(table, name)
        for written in [written for written in listed if check_rule(written) in forms]:
            listed.remove(written)
    return True


@contextmanager
def _editing(path: Path, key: Key) -> Iterator[tuple[Any, str]]:
    """Yields the key's table and its spelling there, then saves any change. The rest of the file is kept."""
    with _edit_lock:
        before = read_text(path)
        parse(before, path)
        document = tomlkit.parse(before)
        table: Any = document
        for depth, name in enumerate(key[:-1]):
            # The name of an entry, such as a model's, has only one spelling.
            is_entry = depth > 0 and key[:2] != SERVERS
            holds_only_tables = depth < len(key) - 2 or is_server(key)
            empty = tomlkit.table(is_super_table=holds_only_tables)
            table = table.setdefault(name if is_entry else _as_written(table, name), empty)
        untouched = document.as_string()
        yield table, _as_written(table, str(key[-1]))
        if document.as_string() == untouched:
            return
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, _keep_table_comments(untouched, document.as_string()).encode())
        except OSError as error:
            raise UsageError(f"can't write {path}: {error.strerror}.") from error


def _keep_table_comments(before: str, after: str) -> str:
    """Restore the comments above a table, which tomlkit removes along with the table before it."""
    old, new = before.splitlines(keepends=True), after.splitlines(keepends=True)
    for change, start, end, index, _ in reversed(SequenceMatcher(None, old, new).get_opcodes()):
        if change == "delete":
            last = list(takewhile(lambda line: line.strip()[:1] in ("", "#"), reversed(old[start:end])))
            new[index:index] = reversed(last) if any(map(str.strip, last)) else ()
    return "".join(new)


def _rules_in(table: Any, name: str) -> Any:
    if not isinstance(table.get(name), list):
        table[name] = tomlkit.item([table[name]] if name in table else []).multiline(True)
    return table[name]


def _as_written(table: Any, name: str) -> str:
    return next((str(written) for written in table if normalize_name(written) == name), name)


def _value(key: Key, typed: str) -> Any:
    """A number, boolean or list where the setting takes one; else the text itself."""
    try:
        value = tomllib.loads(f"value = {typed}")["value"]
        build({key: value}, "")
    except (tomllib.TOMLDecodeError, UsageError):
        value = typed
        build({key: value}, "nothing was written")
    return value
