"""Looking up and writing single settings, by the keys that people type."""

import json
import tomllib
from pathlib import Path
from typing import Any

import tomlkit

from blitz.errors import UsageError
from blitz.v1.settings_service_pb2 import Setting
from blitz.words import Layer
from blitzd.core.files import write_atomically
from blitzd.settings.files import (
    Key,
    build,
    canonical,
    leaves,
    normal,
    parse,
    read_text,
    spelled,
    table_of,
    unknown,
)
from blitzd.settings.layers import Layered


def parse_key(text: str) -> Key:
    """The parts of a dotted key. A model's name needs no quotes, and a key of [blitz] no prefix."""
    table, _, rest = text.strip().partition(".")
    found = table_of(normal(table))
    if found is None:
        return ("blitz", table) if not rest else (table, rest)
    entry, _, name = rest.rpartition(".")
    if found[1] and entry and normal(name) in found[0].model_fields:
        return normal(table), entry.strip("\"'"), normal(name)
    return tuple(part.strip("\"'") for part in (normal(table), entry, name) if part)


def list_settings(layered: Layered, key: str = "") -> list[Setting]:
    """The settings in force: all, those of one table, or one."""
    wanted = parse_key(key) if key else ()
    wanted = (wanted and canonical(wanted)) or wanted
    values = dict(leaves(layered.settings.model_dump(mode="json")))
    if wanted and canonical(wanted):
        values.setdefault(wanted, None)
    found = [
        Setting(key=spelled(name), value=json.dumps(value), layer=layer, source=source)
        for name, value in values.items()
        if name[: len(wanted)] == wanted
        for layer, source in [layered.origins.get(name, (Layer.DEFAULT, None))]
    ]
    if not found and len(wanted) > 1:
        raise UsageError(unknown(wanted))
    return found


def write_setting(path: Path, text_key: str, typed: str | None) -> Key:
    """Set one key in a file, or with no value remove it. The rest of the file stays as it is."""
    written = parse_key(text_key)
    if (key := canonical(written)) is None:
        raise UsageError(unknown(written))
    before = read_text(path)
    parse(before, path)
    document = tomlkit.parse(before)
    table: Any = document
    for depth, name in enumerate(key[:-1]):
        name = name if depth else _as_written(table, name)
        table = table.setdefault(name, tomlkit.table(is_super_table=depth < len(key) - 2))
    name = _as_written(table, key[-1])
    if typed is not None:
        table[name] = _value(key, typed)
    elif table.pop(name, None) is None:
        return key
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path.resolve(), document.as_string().encode())
    except OSError as error:
        raise UsageError(f"can't write {path}: {error.strerror}.") from error
    return key


def _as_written(table: Any, name: str) -> str:
    return next((str(written) for written in table if normal(written) == name), name)


def _value(key: Key, typed: str) -> Any:
    """A number, boolean or list where the setting takes one; else the text itself."""
    try:
        value = tomllib.loads(f"value = {typed}")["value"]
        build({key: value}, "")
    except (tomllib.TOMLDecodeError, UsageError):
        value = typed
        build({key: value}, "nothing was written")
    return value
