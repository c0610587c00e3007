"""SessionService."""

from collections.abc import AsyncIterator
from contextlib import aclosing
from dataclasses import dataclass

from blitz.v1 import session_service_pb2 as pb
from blitz.v1.session_service_pb2_grpc import SessionServiceServicer
from blitzd.core.caller import Caller
from blitzd.rpc.calls import Context, Idempotency, in_parts
from blitzd.runs.session_choices import SessionChoices
from blitzd.sessions.sessions import Sessions
from blitzd.sessions.users_commands import add_users_command
from blitzd.store.feed import watch_session
from blitzd.store.store import Store


@dataclass(frozen=True)
class SessionService(SessionServiceServicer):
    store: Store
    sessions: Sessions
    choices: SessionChoices
    idempotency: Idempotency

    async def CreateSession(
        self, request: pb.CreateSessionRequest, context: Context
    ) -> pb.CreateSessionResponse:
        caller, key = Caller.of(request.caller), request.idempotency_key
        name = request.name if request.HasField("name") else None
        async with self.idempotency.earlier(key) as event:
            made = event.session if event else await self.choices.create(caller, name, request.choices, key)
        return pb.CreateSessionResponse(session=await self.store.queries.session(made))

    async def ForkSession(self, request: pb.ForkSessionRequest, context: Context) -> pb.ForkSessionResponse:
        original, key = await self.store.queries.session(request.id), request.idempotency_key
        name = request.name if request.HasField("name") else None
        async with self.idempotency.earlier(key) as event:
            made = event.session if event else await self.sessions.fork(original.id, name, key)
        return pb.ForkSessionResponse(session=await self.store.queries.session(made))

    async def ConfigureSession(
        self, request: pb.ConfigureSessionRequest, context: Context
    ) -> pb.ConfigureSessionResponse:
        session, caller = await self.store.queries.session(request.id), Caller.of(request.caller)
        async with self.idempotency.earlier(request.idempotency_key) as event:
            if event:
                outlook = await self.choices.outlook(session.id, caller, request.choices)
            else:
                outlook = await self.choices.configure(
                    session.id, caller, request.choices, request.idempotency_key
                )
        return pb.ConfigureSessionResponse(outlook=outlook)

    async def GetOutlook(self, request: pb.GetOutlookRequest, context: Context) -> pb.GetOutlookResponse:
        session = (await self.store.queries.session(request.id)).id if request.HasField("id") else None
        outlook = await self.choices.outlook(session, Caller.of(request.caller), request.choices)
        return pb.GetOutlookResponse(outlook=outlook)

    async def ListSessions(
        self, request: pb.ListSessionsRequest, context: Context
    ) -> AsyncIterator[pb.ListSessionsResponse]:
        async for sessions in in_parts(self.store.queries.sessions(everything=request.all)):
            yield pb.ListSessionsResponse(sessions=sessions)

    async def GetSession(self, request: pb.GetSessionRequest, context: Context) -> pb.GetSessionResponse:
        return pb.GetSessionResponse(session=await self.store.queries.session(request.id))

    async def WatchSession(
        self, request: pb.WatchSessionRequest, context: Context
    ) -> AsyncIterator[pb.WatchSessionResponse]:
        queries = self.store.queries
        session = await queries.session(request.id)
        run = request.id if request.id in session.runs else next(reversed(session.runs), None)
        follow = request.follow and (run is not None or not request.until_end)
        batches = watch_session(
            queries,
            self.store.feed,
            session.id,
            request.after_seq,
            follow=follow,
            until_run=run if request.until_end else None,
        )
        async with aclosing(batches):
            async for events, caught_up in batches:
                yield pb.WatchSessionResponse(events=events, caught_up=caught_up)
        if follow and run:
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

    async def AddCommand(self, request: pb.AddCommandRequest, context: Context) -> pb.AddCommandResponse:
        record, key = await self.store.queries.session(request.id), request.idempotency_key
        async with self.idempotency.earlier(key) as event, self.sessions.hold(record.id) as session:
            if event is None:
                await add_users_command(session, request.command, Caller.of(request.caller), key)
        return pb.AddCommandResponse()

    async def LeaveSession(
        self, request: pb.LeaveSessionRequest, context: Context
    ) -> pb.LeaveSessionResponse:
        await self.sessions.leave(request.id)
        return pb.LeaveSessionResponse()
