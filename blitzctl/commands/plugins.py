"""The `plugins` commands, which install, update, enable and remove plugins."""

import sys
import textwrap
from collections.abc import Iterable
from typing import TYPE_CHECKING

import click

from blitz.errors import BlitzError
from blitz.text import count
from blitz.v1 import plugin_service_pb2 as pb
from blitzctl.commands.common import completer, connect, examples, json_option
from blitzctl.connection.caller import this_caller
from blitzctl.render.checks import grants_text
from blitzctl.render.json import print_json, report
from blitzctl.render.table import Cell, print_fields, print_table
from blitzctl.render.text import hint, out, paint, print_error, say, warn

if TYPE_CHECKING:
    from blitzctl.connection.client import Client


@completer
def _complete(client: "Client") -> Iterable[tuple[str, str]]:
    listed = client.call(client.plugins.ListPlugins, pb.ListPluginsRequest())
    return ((plugin.name, plugin.description) for plugin in listed.plugins)


_name_argument = click.argument("name", shell_complete=_complete)
_yes_option = click.option(
    "-y", "--yes", is_flag=True, help="Enable it without asking, even if it runs code."
)


@click.group(epilog=examples("blitz plugins install ./review-kit", "blitz plugins list"))
def plugins() -> None:
    """Manage plugins: bundles of agents, skills, commands, hooks and MCP servers.

    They hold in every workspace, and a change applies from the next prompt.
    """


@plugins.command(
    epilog=examples(
        "blitz plugins install ./review-kit",
        "blitz plugins install https://example.com/team/review-kit.git --ref v2",
        "blitz plugins install review-kit@https://example.com/team/marketplace.git --yes",
    )
)
@click.argument("source", metavar="FOLDER|URL|NAME@MARKETPLACE")
@click.option("--ref", metavar="REF", default="", help="A branch, a tag or a full commit id.")
@click.option("--plugin", metavar="NAME", default="", help="Which of a marketplace's plugins.")
@click.option("--name", metavar="NAME", default="", help="Install it under this name, not its own.")
@_yes_option
@json_option
def install(source: str, ref: str, plugin: str, name: str, yes: bool, as_json: bool) -> None:
    """Install a plugin, from a folder, a git URL or a marketplace.

    MARKETPLACE is a folder, a URL, GitHub's OWNER/REPO, or the name of one that you have used before.

    It shows what the plugin can run. One that can run code is enabled only if you agree on a
    terminal, or give --yes.
    """
    client = connect()
    request = pb.InstallPluginRequest(caller=this_caller(), source=source, ref=ref, plugin=plugin, name=name)
    installed = client.call(client.plugins.InstallPlugin, request)
    now = _offer(client, installed.plugin, yes, as_json)
    state = "It is enabled from the next prompt." if now.enabled else "It is disabled."
    report(now, f"{'Updated' if installed.updated else 'Installed'} {now.name}. {state}", as_json)
    if not now.enabled:
        flag = " --yes" if now.grants and not sys.stdin.isatty() else ""
        hint(f"To enable it: blitz plugins enable {now.name}{flag}")


@plugins.command(epilog=examples("blitz plugins update", "blitz plugins update review-kit --yes"))
@click.argument("names", metavar="[NAME]...", nargs=-1, shell_complete=_complete)
@_yes_option
@json_option
def update(names: tuple[str, ...], yes: bool, as_json: bool) -> int:
    """Fetch plugins again from where they came from: those named, or all.

    One that has changed and can run code stays enabled only if you agree on a terminal, or give --yes.
    It exits 1 if one could not be updated, or is now disabled.
    """
    client, updated, failed = connect(), [], False
    if not names:
        listed = client.call(client.plugins.ListPlugins, pb.ListPluginsRequest())
        warn(*listed.warnings)
        names = tuple(plugin.name for plugin in listed.plugins)
    for name in names:
        try:
            found = client.call(
                client.plugins.UpdatePlugin, pb.UpdatePluginRequest(caller=this_caller(), name=name)
            )
        except BlitzError as error:
            print_error(f"{name} stays as it was: {error}")
            failed = True
            continue
        now = (
            _offer(client, found.plugin, yes, as_json)
            if found.changed and found.was_enabled
            else found.plugin
        )
        updated.append(now)
        if not as_json:
            say(f"Updated {now.name}." if found.changed else f"{now.name} is up to date.")
        if found.was_enabled and not now.enabled:
            warn(
                f"{now.name} has changed and can run code, so it is disabled. "
                f"Review it: blitz plugins enable {now.name}"
            )
            failed = True
    if as_json:
        print_json(updated)
    elif not names:
        say("No plugins. Add one: blitz plugins install FOLDER|URL")
    return int(failed)


@plugins.command("list", epilog=examples("blitz plugins list"))
@json_option
def list_(as_json: bool) -> None:
    """List the plugins that are installed."""
    client = connect()
    listed = client.call(client.plugins.ListPlugins, pb.ListPluginsRequest())
    warn(*listed.warnings, *(warning for plugin in listed.plugins for warning in plugin.warnings))
    if as_json:
        print_json(listed.plugins)
    elif listed.plugins:
        print_table(["NAME", "STATE", "VERSION", "HAS", "FROM"], map(_row, listed.plugins), ["VERSION"])
    else:
        say("No plugins. Add one: blitz plugins install FOLDER|URL")


@plugins.command(epilog=examples("blitz plugins enable review-kit"))
@_name_argument
@_yes_option
@json_option
def enable(name: str, yes: bool, as_json: bool) -> None:
    """Let runs use a plugin. It shows what the plugin can run, and asks first."""
    client = connect()
    plugin = client.call(client.plugins.GetPlugin, pb.GetPluginRequest(name=name)).plugin
    now = _offer(client, plugin, yes or not plugin.grants, as_json)
    if not now.enabled:
        raise BlitzError(f"{now.name} can run code, so it stays disabled. Agree on a terminal, or add --yes.")
    report(now, f"{now.name} is enabled from the next prompt.", as_json)


@plugins.command(epilog=examples("blitz plugins disable review-kit"))
@_name_argument
@json_option
def disable(name: str, as_json: bool) -> None:
    """Stop using a plugin, but keep it."""
    client = connect()
    now = client.call(client.plugins.DisablePlugin, pb.DisablePluginRequest(name=name)).plugin
    report(now, f"{now.name} is disabled from the next prompt.", as_json)


@plugins.command(epilog=examples("blitz plugins rm review-kit"))
@_name_argument
@json_option
def rm(name: str, as_json: bool) -> None:
    """Remove a plugin. What it was installed from stays."""
    client = connect()
    removed = client.call(client.plugins.DeletePlugin, pb.DeletePluginRequest(name=name))
    report(removed, f"Removed {removed.name}.", as_json)


def _offer(client: "Client", plugin: pb.Plugin, yes: bool, as_json: bool) -> pb.Plugin:
    """Show a plugin, and enable it if the person agrees."""
    if not as_json:
        _print(plugin)
    warn(*plugin.warnings)
    if plugin.enabled:
        return plugin
    can_ask = sys.stdin.isatty() and not as_json
    agreed = yes or (can_ask and click.confirm(f"Enable {plugin.name}?", err=True))
    if not agreed:
        return plugin
    request = pb.EnablePluginRequest(name=plugin.name, digest=plugin.digest)
    return client.call(client.plugins.EnablePlugin, request).plugin


def _print(plugin: pb.Plugin) -> None:
    print_fields(
        [
            ("Plugin", f"{plugin.name} {plugin.version}".strip()),
            ("About", plugin.description),
            ("From", plugin.source),
            ("Repository", plugin.repository),
            ("Commit", plugin.commit),
            ("Files", plugin.path),
            ("Agents", ", ".join(plugin.agents)),
            ("Skills", ", ".join(plugin.skills)),
            ("Commands", ", ".join(f"/{plugin.name}:{name}" for name in plugin.commands)),
            ("Hooks", ", ".join(dict.fromkeys(plugin.hooks))),
            ("MCP servers", ", ".join(plugin.mcp_servers)),
            ("Not used by Blitz", ", ".join(plugin.unused)),
        ]
    )
    out()
    if plugin.grants:
        out(paint("It can run code, or loosen your settings:", "yellow"))
        out(textwrap.indent(grants_text(plugin.grants), "  "))
    else:
        out("It has no code of its own to run.")
    out()


def _row(plugin: pb.Plugin) -> list[Cell]:
    parts = {
        "agent": plugin.agents,
        "skill": plugin.skills,
        "command": plugin.commands,
        "hook": plugin.hooks,
        "MCP server": plugin.mcp_servers,
    }
    return [
        plugin.name,
        ("enabled", "green") if plugin.enabled else ("disabled", "dim"),
        plugin.version or plugin.commit[:7] or "-",
        ", ".join(count(len(names), noun) for noun, names in parts.items() if names) or "-",
        plugin.source,
    ]
