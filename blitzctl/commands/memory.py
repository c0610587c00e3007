"""The `memory` commands, for the notes that agents recall."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import click

from blitz.text import one_line
from blitz.v1 import memory_service_pb2 as pb
from blitz.v1.types_pb2 import Caller
from blitzctl.commands.common import completer, connect, dir_option, examples, json_option, read_stdin
from blitzctl.connection.caller import this_caller
from blitzctl.render.json import print_json, report
from blitzctl.render.runs import age_of
from blitzctl.render.text import out, paint, say

if TYPE_CHECKING:
    from blitzctl.connection.client import Client

_MAX_STDIN_BYTES = 2**16


@completer
def _complete(client: "Client") -> Iterable[tuple[str, str]]:
    return ((note.id, note.text) for note in _notes(client, this_caller(), ""))


@click.group(epilog=examples('blitz memory add "Releases are cut on Tuesdays"', "blitz memory list release"))
def memory() -> None:
    """List, add and delete the notes that agents recall."""


@memory.command("list", epilog=examples("blitz memory list", 'blitz memory list "how do we deploy?"'))
@click.argument("words", metavar="[QUERY]", nargs=-1)
@dir_option
@json_option
def list_(words: Sequence[str], caller: Caller, as_json: bool) -> None:
    """List this workspace's notes and your user-wide ones.

    The newest comes first, or the best match.
    """
    found = _notes(connect(), caller, " ".join(words))
    if as_json:
        print_json(found)
    elif found:
        out("\n".join(map(_entry, found)))
    else:
        out("No note matches." if words else 'No notes yet. Add one: blitz memory add "TEXT"')


@memory.command(
    epilog=examples('blitz memory add "The tests need Redis"', 'blitz memory add --user "I prefer tabs"')
)
@click.argument("words", metavar="TEXT", nargs=-1, required=True)
@click.option("--user", "user_wide", is_flag=True, help="For every workspace, and not only this one.")
@dir_option
@json_option
def add(words: Sequence[str], user_wide: bool, caller: Caller, as_json: bool) -> None:
    """Save a note of up to 2,000 characters. A TEXT of - is read from stdin."""
    text = " ".join(words)
    if text == "-":
        text = read_stdin(_MAX_STDIN_BYTES, "stdin holds far more than a note can. Shorten it, or split it.")
    request = pb.AddNoteRequest(caller=caller, text=text, user_wide=user_wide)
    client = connect()
    added = client.call(client.memory.AddNote, request)
    saved = f"Saved {added.note.id} for {added.note.workspace or 'every workspace'}."
    report(added.note, saved if added.created else f"{added.note.id} already says that.", as_json)


@memory.command(epilog=examples("blitz memory rm note-2 note-3"))
@click.argument("ids", metavar="ID...", nargs=-1, required=True, shell_complete=_complete)
@dir_option
@json_option
def rm(ids: Sequence[str], caller: Caller, as_json: bool) -> None:
    """Delete notes, for good."""
    client = connect()
    gone = client.call(client.memory.DeleteNotes, pb.DeleteNotesRequest(caller=caller, ids=ids)).notes
    if as_json:
        print_json(gone)
        return
    for note in gone:
        say(f"Deleted {note.id}: {one_line(note.text, 80)}")


def _notes(client: "Client", caller: Caller, query: str) -> list[pb.Note]:
    parts = client.stream(client.memory.ListNotes, pb.ListNotesRequest(caller=caller, query=query))
    return [note for part in parts for note in part.notes]


def _entry(note: pb.Note) -> str:
    """A note in full. A table would cut the text, and a person must be able to read all that was saved."""
    scope = "this workspace" if note.workspace else "user-wide"
    about = f"{scope}, by {note.run or 'you'}, {age_of(note.updated_at)} ago"
    text = paint(note.text).replace("\n", "\n  ")
    return f"{paint(note.id, 'bold')}  {paint(about, 'dim')}\n  {text}"
