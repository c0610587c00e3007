"""Reading one settings file into checked values."""

import tomllib
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any, get_args, get_origin

import tomlkit
from pydantic import ValidationError

from blitz.errors import UsageError
from blitz.text import one_line
from blitzd.settings.schema import Settings, Table

Key = tuple[str, ...]
"""A setting's path: (table, name), or (table, entry, name) in a table such as [providers.NAME]."""

Values = dict[Key, Any]

SERVERS = ("mcp", "servers")
"""Each server is one value, so that no layer can send another's headers to a URL of its own."""

_MAX_BYTES = 2**20


def dotted_key(key: Key) -> str:
    return ".".join(tomlkit.key(part).as_string() for part in key)


def normalize_name(name: str) -> str:
    return name.lower().replace("-", "_")


def table_of(name: str) -> tuple[type[Table], bool] | None:
    """A top-level table's schema, and whether it holds named entries."""
    if field := Settings.model_fields.get(name):
        kind: Any = field.annotation
        return (get_args(kind)[1], True) if get_origin(kind) is dict else (kind, False)
    return None


def is_server(key: Key) -> bool:
    return len(key) == 3 and tuple(map(normalize_name, key[:2])) == SERVERS


def canonical(key: Key) -> Key | None:
    """`key` as the schema spells it, or None if there is no such setting."""
    if is_server(key):
        return (*SERVERS, key[2])
    if found := table_of(normalize_name(key[0])):
        table, has_entries = found
        if len(key) == (3 if has_entries else 2) and normalize_name(key[-1]) in table.model_fields:
            return (normalize_name(key[0]), *key[1:-1], normalize_name(key[-1]))
    return None


def unknown(key: Key) -> str:
    """The message for an unknown setting, which suggests the nearest known one."""
    known: list[Key] = []
    for name in Settings.model_fields:
        if found := table_of(name):
            entry = (key[1] if len(key) > 2 else "NAME",) if found[1] else ()
            known += [(name, *entry, field) for field in found[0].model_fields]
    known += [(*SERVERS, key[1] if len(key) > 2 else "NAME", field) for field in ("command", "args", "url")]
    same_name = [dotted_key(other) for other in known if other[-1] == normalize_name(key[-1])]
    if same_name:
        near = get_close_matches(dotted_key(key), same_name, 1, cutoff=0)
    else:
        near = get_close_matches(dotted_key(key), map(dotted_key, known), 1, cutoff=0.8)
    remedy = f"; did you mean {near[0]}?" if near else ". See `blitz config show`."
    return f"unknown setting {dotted_key(key)}{remedy}"


def leaves(table: Mapping[str, Any], above: Key = ()) -> Iterator[tuple[Key, Any]]:
    for name, value in table.items():
        if isinstance(value, Mapping) and not is_server((*above, name)):
            yield from leaves(value, (*above, name))
        else:
            yield (*above, name), value


def build(values: Values, source: str) -> Settings:
    tree: dict[str, Any] = {}
    for key, value in values.items():
        table = tree
        for name in key[:-1]:
            table = table.setdefault(name, {})
        table[key[-1]] = value
    try:
        return Settings.model_validate(tree)
    except ValidationError as error:
        first = error.errors()[0]
        where = dotted_key(tuple(part for part in first["loc"] if isinstance(part, str)))
        why = (
            first["msg"]
            .removeprefix("Value error, ")
            .replace("Input should", "it should")
            .partition(", unable")[0]
        )
        raise UsageError(
            f"{source}: {where} can't be {one_line(repr(first['input']), 60)}: {why}."
        ) from error


def read_text(path: Path) -> str:
    """A settings file's text, which is empty if there is no such file."""
    try:
        if not path.exists():
            return ""
        if not path.is_file() or path.stat().st_size > _MAX_BYTES:
            raise UsageError(f"{path} must be a plain file of at most 1 MiB.")
        return path.read_bytes().decode("utf-8-sig")
    except OSError as error:
        raise UsageError(f"can't read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def parse(text: str, path: Path) -> tuple[Values, list[str]]:
    """The file's valid values, and a warning for each key that means nothing."""
    try:
        document = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}. Mend that line.") from error
    values: Values = {}
    warnings = []
    for written, value in leaves(document):
        if (key := canonical(written)) is None:
            warnings.append(f"{path}: {unknown(written)}")
        elif key in values:
            raise UsageError(f"{path}: {dotted_key(key)} is set twice, in two spellings. Remove one.")
        else:
            values[key] = value
    build(values, str(path))
    return values, warnings
