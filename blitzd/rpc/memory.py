"""MemoryService."""

from collections.abc import AsyncIterator
from dataclasses import dataclass

from blitz.v1 import memory_service_pb2 as pb
from blitz.v1 import types_pb2
from blitz.v1.memory_service_pb2_grpc import MemoryServiceServicer
from blitzd.core.caller import Caller
from blitzd.rpc.calls import Context, in_parts
from blitzd.store.notes import Notes
from blitzd.store.store import Store


@dataclass(frozen=True)
class MemoryService(MemoryServiceServicer):
    store: Store

    async def ListNotes(
        self, request: pb.ListNotesRequest, context: Context
    ) -> AsyncIterator[pb.ListNotesResponse]:
        async for notes in in_parts(self._notes(request.caller).search(request.query)):
            yield pb.ListNotesResponse(notes=notes)

    async def AddNote(self, request: pb.AddNoteRequest, context: Context) -> pb.AddNoteResponse:
        note, created = await self._notes(request.caller).add(request.text, user_wide=request.user_wide)
        return pb.AddNoteResponse(note=note, created=created)

    async def DeleteNotes(self, request: pb.DeleteNotesRequest, context: Context) -> pb.DeleteNotesResponse:
        return pb.DeleteNotesResponse(notes=await self._notes(request.caller).delete(request.ids))

    def _notes(self, caller: types_pb2.Caller) -> Notes:
        return Notes.of(self.store, str(Caller.of(caller).workspace))
