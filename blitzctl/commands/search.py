"""The `search` command, over files, sessions and notes."""

from collections.abc import Sequence

import click

from blitz.v1.search_service_pb2 import SearchRequest
from blitz.v1.types_pb2 import Caller
from blitzctl.commands.common import connect, dir_option, examples, json_option
from blitzctl.render.json import print_json
from blitzctl.render.text import out, paint, say, warn

_KINDS = click.Choice(["file", "pdf", "notebook", "session", "note"], case_sensitive=False)


@click.command(epilog=examples("blitz search parse http request", "blitz search --kind session -n 3 redis"))
@click.argument("words", metavar="QUERY", nargs=-1, required=True)
@click.option("--kind", "kinds", type=_KINDS, multiple=True, help="Only this kind. Repeat it for more.")
@click.option(
    "-n", "--limit", type=click.IntRange(1, 200), metavar="N", help="How many results. Default: 10."
)
@dir_option
@json_option
def search(
    words: Sequence[str], kinds: Sequence[str], limit: int | None, caller: Caller, as_json: bool
) -> None:
    """Search files, past sessions and notes, the best match first."""
    client = connect()
    request = SearchRequest(caller=caller, query=" ".join(words), kinds=kinds, limit=limit)
    found = client.call(client.search.Search, request)
    warn(*found.warnings)
    if as_json:
        print_json(found)
        return
    for hit in found.hits:
        location = paint(hit.location.replace("\n", "\\n"), "bold")
        out(f"{location}: {paint(hit.snippet)}" if hit.snippet else location)
    if not found.hits:
        say("No matches.")
