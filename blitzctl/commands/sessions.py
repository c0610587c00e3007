"""The `sessions` commands, which list, name, export and delete sessions."""

import sys
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, TextIO

import click

from blitz.errors import BlitzError, UsageError
from blitz.text import count
from blitz.v1 import session_service_pb2 as pb
from blitz.v1.run_service_pb2 import ListRunsRequest
from blitz.v1.types_pb2 import Session
from blitz.words import ENDED
from blitzctl.commands.common import (
    Duration,
    complete_sessions,
    connect,
    dry_run_option,
    examples,
    json_option,
    yes_option,
)
from blitzctl.commands.runs import list_runs
from blitzctl.following import events_of
from blitzctl.render.export import as_markdown
from blitzctl.render.json import json_line, print_json, report
from blitzctl.render.runs import STATE_STYLES, age_of, cost_of, print_runs, workspace_label
from blitzctl.render.table import print_fields, print_table
from blitzctl.render.text import out, safe

if TYPE_CHECKING:
    from blitzctl.connection.client import Client

_session_argument = click.argument("reference", metavar="ID", shell_complete=complete_sessions)


@click.group(epilog=examples("blitz sessions list", "blitz sessions prune --older-than 30d"))
def sessions() -> None:
    """List, name, export and delete conversations."""


@sessions.command("list", epilog=examples("blitz sessions list --json"))
@json_option
def list_(as_json: bool) -> None:
    """List sessions, the last used first."""
    found = _all(connect())
    if as_json:
        print_json(found)
    elif found:
        _print_sessions(found)
    else:
        out('No sessions yet. Start one: blitz "PROMPT"')


@sessions.command(epilog=examples("blitz sessions show s-2"))
@_session_argument
@json_option
def show(reference: str, as_json: bool) -> None:
    """Show a session and its runs."""
    client = connect()
    session = _get(client, reference)
    if as_json:
        print_json(session)
        return
    print_fields(
        [
            ("Session", session.id),
            ("Name", session.name),
            ("Where", session.workspace),
            ("Cost", cost_of(session)),
        ]
    )
    out()
    print_runs(list_runs(client, ListRunsRequest(session=session.id)))


@sessions.command(epilog=examples("blitz sessions rename s-2 checkout"))
@_session_argument
@click.argument("name")
@json_option
def rename(reference: str, name: str, as_json: bool) -> None:
    """Give a session a name, which works wherever its id does."""
    client = connect()
    request = pb.RenameSessionRequest(id=reference, name=name)
    session = client.call(client.sessions.RenameSession, request).session
    report(session, f"{session.id} is now {session.name}.", as_json)


@sessions.command(
    epilog=examples("blitz sessions export s-2 -o notes.md", "blitz sessions export s-2 --json")
)
@_session_argument
@click.option("-o", "--output", type=click.File("w", encoding="utf-8"), default="-", help="Write there.")
@click.option("--json", "as_json", is_flag=True, help="The whole log, an event a line.")
def export(reference: str, output: TextIO, as_json: bool) -> None:
    """Write a session out as Markdown."""
    client = connect()
    session = _get(client, reference)
    events = events_of(client, pb.WatchSessionRequest(id=session.id))
    if as_json:
        output.writelines(f"{json_line(event)}\n" for event in events)
    else:
        output.writelines(f"{safe(block)}\n\n" for block in as_markdown(session, events))


@sessions.command(epilog=examples("blitz sessions rm s-2 s-3"))
@click.argument("references", metavar="ID...", nargs=-1, required=True, shell_complete=complete_sessions)
@json_option
def rm(references: Sequence[str], as_json: bool) -> None:
    """Delete sessions with their runs, for good."""
    client = connect()
    found = {session.id: session for session in (_get(client, reference) for reference in references)}
    _delete(client, list(found.values()), as_json)


@sessions.command(
    epilog=examples("blitz sessions prune --dry-run", "blitz sessions prune --older-than 7d --yes")
)
@click.option("--older-than", type=Duration(), default="30d", show_default=True, help="Unused for this long.")
@dry_run_option
@yes_option
@json_option
def prune(older_than: float, dry_run: bool, yes: bool, as_json: bool) -> None:
    """Delete old sessions that have no name and no live run."""
    client = connect()
    cutoff_ms = (time.time() - older_than) * 1000
    unnamed = [each for each in _all(client, empty_too=True) if not each.name]
    idle = [each for each in unnamed if each.state in ENDED or not each.runs]
    old = [each for each in idle if each.updated_at.ToMilliseconds() < cutoff_ms]
    if old and dry_run:
        if as_json:
            print_json(old)
        else:
            _print_sessions(old)
        return
    if old and not yes:
        if not as_json:
            _print_sessions(old)
        if not sys.stdin.isatty():
            raise UsageError(f"this would delete {count(len(old), 'session')}. Add --yes to do so.")
        if not click.confirm(f"Delete {count(len(old), 'session')} for good?", err=True):
            raise BlitzError("nothing was deleted.")
    _delete(client, old, as_json)


def _get(client: "Client", reference: str) -> Session:
    return client.call(client.sessions.GetSession, pb.GetSessionRequest(id=reference)).session


def _all(client: "Client", *, empty_too: bool = False) -> list[Session]:
    parts = client.stream(client.sessions.ListSessions, pb.ListSessionsRequest(all=empty_too))
    return [session for part in parts for session in part.sessions]


def _delete(client: "Client", found: Sequence[Session], as_json: bool) -> None:
    for session in found:
        client.call(
            client.sessions.DeleteSession, pb.DeleteSessionRequest(id=session.id, if_unchanged=session)
        )
        if not as_json:
            out(f"Deleted {session.id}.")
    if as_json:
        print_json(found)
    elif not found:
        out("Nothing to delete.")


def _print_sessions(found: Sequence[Session]) -> None:
    print_table(
        ["ID", "NAME", "STATE", "RUNS", "USED", "COST", "WHERE", "FIRST PROMPT"],
        (
            [
                session.id,
                session.name,
                (session.state, STATE_STYLES.get(session.state, "plain")),
                str(len(session.runs)),
                age_of(session.updated_at),
                cost_of(session),
                workspace_label(session.workspace),
                session.title,
            ]
            for session in found
        ),
        dispensable=["RUNS", "COST", "STATE", "USED", "WHERE"],
    )
