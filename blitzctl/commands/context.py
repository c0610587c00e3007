"""The `context` command, which shows what a run here would get."""

from itertools import groupby
from pathlib import Path

import click

from blitz.paths import find_workspace
from blitz.text import count
from blitz.v1.context_service_pb2 import GetContextRequest, GetContextResponse
from blitz.v1.types_pb2 import Caller
from blitzctl.commands.common import connect, dir_option, examples, json_option
from blitzctl.render.json import print_json
from blitzctl.render.table import print_table
from blitzctl.render.text import out, paint, safe, warn


@click.command(epilog=examples("blitz context", "blitz context --agent qa", "blitz context --json"))
@click.option("--agent", metavar="NAME", help="For a run of this agent.")
@dir_option
@json_option
def context(agent: str | None, caller: Caller, as_json: bool) -> None:
    """List what a run here would get, and what was found and is not used.

    Sizes are estimates. It starts no server and runs no hook.
    """
    client = connect()
    found = client.call(client.context.GetContext, GetContextRequest(caller=caller, agent=agent))
    warn(*found.warnings)
    if as_json:
        print_json(found)
    else:
        _print(found, find_workspace(Path(caller.directory).resolve()))


def _print(found: GetContextResponse, workspace: Path) -> None:
    def short(text: str) -> str:
        return text.replace(f"{workspace}/", "").replace(f"{Path.home()}/", "~/")

    for kind, items in groupby(found.items, key=lambda item: item.kind):
        rows = (
            [item.name, f"{item.tokens:,}" if item.tokens else "-", item.when, short(item.source)]
            for item in items
        )
        print_table([kind.upper(), "TOKENS", "WHEN", "FROM"], rows, [kind.upper(), "WHEN"])
        out()
    always = sum(item.tokens for item in found.items if item.when == "always")
    out(f"Instructions and tools take about {count(always, 'token')} of every request.")
    if found.unused:
        out(f"\n{paint('Not used', 'bold')}")
    for source, unused in groupby(
        sorted(found.unused, key=lambda each: each.source), key=lambda each: each.source
    ):
        out(safe(short(source)))
        for each in unused:
            out(f"  {paint(each.name, 'yellow')}: {safe(short(each.reason))}.")
