"""The `artifacts` commands, for the files that runs publish."""

import sys
from collections.abc import Iterable, Sequence
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import click

from blitz.errors import UsageError
from blitz.v1 import artifact_service_pb2 as pb
from blitzctl.commands.common import complete_runs, completer, connect, examples, json_option
from blitzctl.render.json import print_json, report
from blitzctl.render.runs import age_of, workspace_label
from blitzctl.render.table import print_table
from blitzctl.render.text import say

if TYPE_CHECKING:
    from blitzctl.connection.client import Client


@completer
def _complete(client: "Client") -> Iterable[tuple[str, str]]:
    return ((artifact.id, artifact.path) for artifact in _artifacts(client, None))


@click.group(epilog=examples("blitz artifacts list run-3", "blitz artifacts get art-1"))
def artifacts() -> None:
    """List, fetch and delete the files that runs published."""


@artifacts.command("list", epilog=examples("blitz artifacts list", "blitz artifacts list run-3 --json"))
@click.argument("run", required=False, shell_complete=complete_runs)
@json_option
def list_(run: str | None, as_json: bool) -> None:
    """List the artifacts of a run and its tasks, or else all."""
    found = _artifacts(connect(), run)
    if as_json:
        print_json(found)
    elif found:
        print_table(
            ["ID", "RUN", "AGE", "SIZE", "WHERE", "FILE"],
            (
                [a.id, a.run, age_of(a.created_at), _size(a), workspace_label(a.workspace), a.path]
                for a in found
            ),
            dispensable=["WHERE", "AGE"],
        )
    else:
        say(f"{run} has published nothing." if run else "No artifacts yet. Ask an agent to publish a file.")


@artifacts.command(
    epilog=examples(
        "blitz artifacts get art-1",
        "blitz artifacts get art-1 -o ~/Desktop",
        "blitz artifacts get art-1 -o - | wc",
    )
)
@click.argument("artifact_id", metavar="ID", shell_complete=_complete)
@click.option(
    "-o",
    "--output",
    type=click.Path(allow_dash=True, readable=False),
    default=".",
    help="A file, a folder, or - for stdout.",
)
@click.option("-f", "--force", is_flag=True, help="Replace a file that is there.")
@json_option
def get(artifact_id: str, output: str, force: bool, as_json: bool) -> None:
    """Save an artifact; by default here, under its own name."""
    from blitzctl.connection.downloads import destination, new_file

    if output == "-" and as_json:
        raise UsageError("--json and `-o -` would both write to stdout. Give only one.")
    if output.endswith("/") and not Path(output).is_dir():
        raise UsageError(f"{output} is not a folder. Make it, or name another.")
    client = connect()
    first = client.call(client.artifacts.GetArtifact, pb.GetArtifactRequest(id=artifact_id))
    if output != "-":
        path = destination(first.artifact, Path(output))
        with new_file(path, overwrite=force, remedy="Name another file with -o, or add --force.") as file:
            _download(client, first, file)
        saved = {"artifact": first.artifact, "saved_to": str(path.absolute())}
        report(saved, f"Saved {path} ({_size(first.artifact)}).", as_json)
    elif sys.stdout.isatty():
        _show(client, first)
    else:
        _download(client, first, sys.stdout.buffer)
        sys.stdout.buffer.flush()


@artifacts.command(epilog=examples("blitz artifacts rm art-1 art-2"))
@click.argument("ids", metavar="ID...", nargs=-1, required=True, shell_complete=_complete)
@json_option
def rm(ids: Sequence[str], as_json: bool) -> None:
    """Delete artifacts, for good."""
    client = connect()
    gone = client.call(client.artifacts.DeleteArtifacts, pb.DeleteArtifactsRequest(ids=ids)).artifacts
    if as_json:
        print_json(gone)
        return
    for artifact in gone:
        say(f"Deleted {artifact.id}: {artifact.path}")


def artifact_lines(client: "Client", run: str) -> str:
    """What a run and its tasks have published, one a line."""
    return "\n".join(f"{a.id}  {' '.join(a.path.split())} ({_size(a)})" for a in _artifacts(client, run))


def _artifacts(client: "Client", run: str | None) -> list[pb.Artifact]:
    parts = client.stream(client.artifacts.ListArtifacts, pb.ListArtifactsRequest(run=run))
    return [artifact for part in parts for artifact in part.artifacts]


def _download(client: "Client", first: pb.GetArtifactResponse, target: BinaryIO) -> None:
    from blitzctl.connection.downloads import Download

    download = Download(first, target)
    while download.rest:
        download.take(client.call(client.artifacts.GetArtifact, download.rest))


def _show(client: "Client", first: pb.GetArtifactResponse) -> None:
    if b"\0" in first.content or first.artifact.size > len(first.content):
        raise UsageError(
            f"{first.artifact.id} is binary or too long for a terminal. Save it to a file, or pipe it."
        )
    content = BytesIO()
    _download(client, first, content)
    say(content.getvalue().decode("utf-8-sig", "replace").removesuffix("\n"))


def _size(artifact: pb.Artifact) -> str:
    size = artifact.size
    if size < 1000:
        return f"{size} B"
    return f"{size / 1e3:.0f} kB" if size < 999_500 else f"{size / 1e6:.1f} MB"
