"""The notes and the search index of the client's workspace."""

from collections.abc import Sequence

from blitz.text import sendable
from blitz.v1.memory_service_pb2 import AddNoteRequest, DeleteNotesRequest, ListNotesRequest, Note
from blitz.v1.search_service_pb2 import SearchRequest, SearchResponse
from blitzctl.sdk.base import Methods, id_of
from blitzctl.sdk.options import as_list


class WorkspaceMethods(Methods):
    async def list_notes(self, query: str = "") -> list[Note]:
        """The notes, last changed first; or those that match `query`, best first."""
        request = ListNotesRequest(caller=self._caller(), query=sendable(query))
        parts = self.api.stream(self.api.memory.ListNotes, request)
        return [note async for part in parts for note in part.notes]

    async def add_note(self, text: str, *, user_wide: bool = False) -> Note:
        """Save a note, or return the one that already has this text."""
        request = AddNoteRequest(caller=self._caller(), text=sendable(text), user_wide=user_wide)
        return (await self._call(self.api.memory.AddNote, request)).note

    async def delete_note(self, note: Note | str) -> Note:
        """Delete a note for good, and return it as it was."""
        request = DeleteNotesRequest(caller=self._caller(), ids=[id_of(note)])
        return (await self._call(self.api.memory.DeleteNotes, request)).notes[0]

    async def search(
        self, query: str, *, kinds: str | Sequence[str] = (), limit: int | None = None
    ) -> SearchResponse:
        """Search the workspace, best hit first. The kinds are file, pdf, notebook, session and note."""
        wanted = map(sendable, as_list(kinds))
        request = SearchRequest(caller=self._caller(), query=sendable(query), kinds=wanted, limit=limit)
        return await self._call(self.api.search.Search, request)
