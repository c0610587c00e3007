"""SessionService."""

from collections.abc import AsyncIterator
from contextlib import aclosing
from dataclasses import dataclass

from blitz.v1 import session_service_pb2 as pb
from blitz.v1.session_service_pb2_grpc import SessionServiceServicer
from blitzd.rpc.calls import Context, in_parts
from blitzd.runs.sessions import Sessions
from blitzd.store.log import Store
from blitzd.store.watching import watch_session


@dataclass(frozen=True)
class SessionService(SessionServiceServicer):
    store: Store
    sessions: Sessions

    async def ListSessions(
        self, request: pb.ListSessionsRequest, context: Context
    ) -> AsyncIterator[pb.ListSessionsResponse]:
        async for sessions in in_parts(self.store.queries.sessions()):
            yield pb.ListSessionsResponse(sessions=sessions)

    async def GetSession(self, request: pb.GetSessionRequest, context: Context) -> pb.GetSessionResponse:
        return pb.GetSessionResponse(session=await self.store.queries.session(request.id))

    async def WatchSession(
        self, request: pb.WatchSessionRequest, context: Context
    ) -> AsyncIterator[pb.WatchSessionResponse]:
        queries = self.store.queries
        session = await queries.session(request.id)
        run = request.id if request.id in session.runs else session.runs[-1]
        batches = watch_session(
            queries,
            self.store.feed,
            session.id,
            request.after_seq,
            follow=request.follow,
            until_run=run if request.until_end else None,
        )
        async with aclosing(batches):
            async for events, caught_up in batches:
                yield pb.WatchSessionResponse(events=events, caught_up=caught_up)
        if request.follow:
            yield pb.WatchSessionResponse(caught_up=True, ended=await queries.run(run))

    async def RenameSession(
        self, request: pb.RenameSessionRequest, context: Context
    ) -> pb.RenameSessionResponse:
        session = await self.store.queries.session(request.id)
        await self.sessions.rename(session.id, request.name)
        return pb.RenameSessionResponse(session=await self.store.queries.session(session.id))

    async def DeleteSession(
        self, request: pb.DeleteSessionRequest, context: Context
    ) -> pb.DeleteSessionResponse:
        session = await self.store.queries.session(request.id)
        await self.sessions.delete(
            session.id, request.if_unchanged if request.HasField("if_unchanged") else None
        )
        return pb.DeleteSessionResponse(session=session)
