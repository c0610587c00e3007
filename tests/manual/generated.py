"""The pages of the manual that are made from the code: the lists of commands and of settings."""

import ast
import inspect
import json
import re
from itertools import pairwise
from pathlib import Path

import click

from blitzctl.main import SECTIONS, Commands
from blitzd.settings.files import table_of
from blitzd.settings.layers import CUMULATIVE, DAEMON_WIDE, PER_PROJECT
from blitzd.settings.schema import Settings

DOCS = Path(__file__).resolve().parents[2] / "docs"

_MARK = re.compile(r"<!-- `make docs` writes all that follows.*-->\n")
# Table of settings -> the name of its entries, and the page that explains it.
_TABLES = {
    "blitz": ("", "[Tasks and limits](tasks.md) and [Models and keys](models.md)"),
    "checks": ("", "[Checks](checks.md)"),
    "worktrees": ("", "[Dependencies](dependencies.md#your-own-set-up)"),
    "pull_requests": ("", "[Pull requests](landing.md#pull-requests)"),
    "permissions": ("", "[Permissions](permissions.md#rules)"),
    "sandbox": ("", "[The sandbox](sandbox.md) and [Runaway commands](tools.md#runaway-commands)"),
    "undo": ("", "[Undo](undo.md#settings-and-storage)"),
    "tools": ("", "[Tasks and limits](tasks.md#limits)"),
    "agents": ("", "[Tasks and limits](tasks.md#what-agents-can-do)"),
    "providers": (".NAME", "[Your own server](models.md#your-own-server)"),
    "model_settings": ('."PROVIDER/MODEL"', "[Models and keys](models.md#limits-thinking-and-prices)"),
    "pricing": ('."PROVIDER/MODEL"', "[Models and keys](models.md#limits-thinking-and-prices)"),
    "auth": ("", "[Keys](models.md#keys)"),
    "mcp": ("", "[MCP servers](mcp.md#defining-a-server)"),
    "lsp": (".LANGUAGE", "[Language servers](lsp.md#which-server)"),
    "web": ("", "[The web](web.md)"),
    "daemon": ("", "[The daemon](daemon.md). The daemon reads these when it starts"),
}
_DEPEND_ON_THE_MACHINE = ("max_memory_mib", "max_processes")
_COMMON_OPTIONS = ("--dir", "--json")
_NOTES = (
    (DAEMON_WIDE, "Only in `config.toml`."),
    (CUMULATIVE, "The layers add up."),
    (PER_PROJECT, "`config set` writes it for the workspace."),
)


def pages():
    """Each page as it should be. What stands above its mark is written by hand."""
    return {
        (page := DOCS / name): page.read_text()[: _MARK.search(page.read_text()).end()] + "\n".join(lines)
        for name, lines in (("cli.md", _commands()), ("settings.md", _settings()))
    }


def commands_below(command, path):
    """That command and its subcommands, each with the words that call it."""
    yield path, command
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            if not (below := command.get_command(context, name)).hidden:
                yield from commands_below(below, f"{path} {name}")


def examples_of(command):
    return [line.strip() for line in command.epilog.splitlines() if line.startswith("  ")]


def _commands():
    root = click.Context(Commands())
    yield ""
    for title, names in SECTIONS.items():
        yield from (f"## {title}", "")
        for name in names:
            if not (top := root.command.get_command(root, name)).hidden:
                for path, command in commands_below(top, f"blitz {name}"):
                    yield from _command(path, command)


def _command(path, command):
    context = click.Context(command)
    usage = [piece for piece in command.collect_usage_pieces(context) if piece != "[OPTIONS]"]
    options = [each for each in command.params if isinstance(each, click.Option) and not each.hidden]
    common = [f"`{name}`" for name in _COMMON_OPTIONS if any(name in each.opts for each in options)]
    yield from (f"#{'#' * len(path.split())} {path}", "")
    yield from (f"`{' '.join([path, *usage])}`", "") if usage else ()
    yield from (_as_markdown(inspect.cleandoc(command.help).replace("\b\n", "")), "")
    yield from ("```sh", *examples_of(command), "```", "")
    if own := [each.get_help_record(context) for each in options if each.opts[-1] not in _COMMON_OPTIONS]:
        yield from _table(["Option", "Meaning"], [[f"`{flag}`", _as_markdown(about)] for flag, about in own])
    if common:
        yield from (f"It {'also ' * bool(own)}takes {' and '.join(common)}.", "")


def _settings():
    assert _TABLES.keys() == Settings.model_fields.keys(), "Give each table of settings its page."
    yield ""
    for name, (entry, page) in _TABLES.items():
        table, _ = table_of(name)
        meanings, defaults = _docstrings(table), table().model_dump(mode="json")
        rows = [
            [
                f"`{key}`",
                "" if default in (None, [], {}) or key in _DEPEND_ON_THE_MACHINE else _value(default),
                " ".join([meanings[key], *(note for keys, note in _NOTES if (name, key) in keys)]),
            ]
            for key, default in defaults.items()
        ]
        yield from (f"## [{name}{entry}]", "", f"See {page}.", "")
        yield from _table(["Key", "Default", "Meaning"], rows)


def _docstrings(table):
    [definition] = ast.parse(inspect.getsource(table)).body
    return {
        field.target.id: after.value.value
        for field, after in pairwise(definition.body)
        if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr)
    }


def _value(default):
    return f"`{json.dumps(default)}`"


def _as_markdown(text):
    """Help is plain text, but for what stands in backticks."""
    return re.sub(r"(`[^`]*`)|[*<]", lambda found: found[1] or f"\\{found[0]}", text)


def _table(head, rows):
    for row in (head, ["---"] * len(head), *rows):
        yield "| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |"
    yield ""
