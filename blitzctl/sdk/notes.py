"""Plans for the notes of the client's workspace, and the user-wide ones."""

from blitz.text import sendable
from blitz.v1.memory_service_pb2 import AddNoteRequest, DeleteNotesRequest, ListNotesRequest, Note
from blitzctl.sdk.plans import Origin, Plan, call, read


def list_notes(self: Origin, query: str = "") -> Plan[list[Note]]:
    """The last changed first, or those that match a query, the best first."""
    found: list[Note] = []
    request = ListNotesRequest(caller=self.caller(), query=sendable(query))
    yield from read(self.stubs.memory.ListNotes, request, lambda part: found.extend(part.notes))
    return found


def add_note(self: Origin, text: str, *, user_wide: bool = False) -> Plan[Note]:
    """Save a note, or return the one that already has this text."""
    request = AddNoteRequest(caller=self.caller(), text=sendable(text), user_wide=user_wide)
    return (yield from call(self.stubs.memory.AddNote, request)).note


def delete_note(self: Origin, note: Note | str) -> Plan[Note]:
    """For good."""
    request = DeleteNotesRequest(
        caller=self.caller(), ids=[sendable(note) if isinstance(note, str) else note.id]
    )
    return (yield from call(self.stubs.memory.DeleteNotes, request)).notes[0]
