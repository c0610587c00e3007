"""The `config` commands, which read and write settings."""

import json
from typing import Any

import click

from blitz.errors import UsageError
from blitz.v1.settings_service_pb2 import GetSettingsRequest, SetSettingRequest, Setting
from blitz.v1.types_pb2 import Caller
from blitzctl.commands.common import connect, dir_option, examples, json_option, layer_option
from blitzctl.render.json import print_json, report
from blitzctl.render.table import print_table
from blitzctl.render.text import warn


@click.group(epilog=examples("blitz config show", "blitz config set default_model anthropic/claude-sonnet-5"))
def config() -> None:
    """Read and write settings.

    A key of [blitz] needs no prefix. Changes apply from the next prompt.
    """


@config.command(epilog=examples("blitz config show", "blitz config show providers"))
@click.argument("table", required=False)
@dir_option
@json_option
def show(table: str | None, caller: Caller, as_json: bool) -> None:
    """Show the settings in force here, and where each comes from."""
    settings = _read(caller, table)
    if as_json:
        print_json(map(_entry, settings))
    else:
        print_table(
            ["KEY", "VALUE", "FROM"],
            ([each.key, _plain(each) or "-", each.source or ("default", "dim")] for each in settings),
        )


@config.command(epilog=examples("blitz config get max_turns", "blitz config get tools.shell_timeout --json"))
@click.argument("key")
@dir_option
@json_option
def get(key: str, caller: Caller, as_json: bool) -> None:
    """Print one setting's value."""
    found = _read(caller, key)
    # A table may hold a single setting, whose key then ends in another word.
    last_word = key.rpartition(".")[2].lower().replace("-", "_")
    if len(found) != 1 or not found[0].key.endswith(last_word):
        raise UsageError(f"{key} is a table; `blitz config show {key}` prints it.")
    report(_entry(found[0]), _plain(found[0]), as_json)


@config.command(
    "set",
    context_settings={"ignore_unknown_options": True},
    epilog=examples(
        "blitz config set max_turns 50",
        "blitz config set --workspace permission_mode accept-edits",
        "blitz config set pricing.local/qwen.input_per_mtok 0",
    ),
)
@click.argument("key")
@click.argument("value")
@layer_option
@dir_option
@json_option
def set_(key: str, value: str, layer: str | None, caller: Caller, as_json: bool) -> None:
    """Write a setting, by default to config.toml. The file's comments stay.

    A project's own commands, such as checks.command and worktrees.setup, are by default written for
    this workspace alone.
    """
    _write(SetSettingRequest(caller=caller, key=key, value=value, layer=layer or ""), as_json)


@config.command(epilog=examples("blitz config unset max_turns"))
@click.argument("key")
@layer_option
@dir_option
@json_option
def unset(key: str, layer: str | None, caller: Caller, as_json: bool) -> None:
    """Remove a setting, by default from config.toml."""
    _write(SetSettingRequest(caller=caller, key=key, layer=layer or ""), as_json)


def _read(caller: Caller, key: str | None) -> list[Setting]:
    client = connect()
    found = client.call(client.settings.GetSettings, GetSettingsRequest(caller=caller, key=key))
    warn(*found.warnings)
    return list(found.settings)


def _write(request: SetSettingRequest, as_json: bool) -> None:
    client = connect()
    written = client.call(client.settings.SetSetting, request)
    warn(*written.warnings)
    setting = written.setting
    said = f"{setting.key} is {_plain(setting) or 'unset'} ({setting.source or 'the default'})."
    report(_entry(setting), said, as_json)


def _entry(setting: Setting) -> dict[str, Any]:
    value = json.loads(setting.value)
    return {"key": setting.key, "value": value, "layer": setting.layer, "source": setting.source or None}


def _plain(setting: Setting) -> str:
    value = json.loads(setting.value)
    if value is None:
        return ""
    return value if isinstance(value, str) else setting.value
