"""RequestService."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path

from blitz.paths import Home
from blitz.v1 import request_service_pb2 as pb
from blitz.v1.request_service_pb2_grpc import RequestServiceServicer
from blitz.words import Layer, Remember, Verdict
from blitzd.rpc.calls import Context, Idempotency, in_parts
from blitzd.runs.inbox import Inbox
from blitzd.settings.editing import add_rules
from blitzd.settings.layers import settings_file
from blitzd.store.queries import Queries


@dataclass(frozen=True)
class RequestService(RequestServiceServicer):
    home: Home
    queries: Queries
    inbox: Inbox
    idempotency: Idempotency

    async def ListRequests(
        self, request: pb.ListRequestsRequest, context: Context
    ) -> AsyncIterator[pb.ListRequestsResponse]:
        async for requests in in_parts(self.queries.open_requests()):
            yield pb.ListRequestsResponse(requests=requests)

    async def GetRequest(self, request: pb.GetRequestRequest, context: Context) -> pb.GetRequestResponse:
        return pb.GetRequestResponse(request=await self.queries.request(request.id))

    async def AnswerRequest(
        self, request: pb.AnswerRequestRequest, context: Context
    ) -> pb.AnswerRequestResponse:
        async with self.idempotency.earlier(request.idempotency_key) as event:
            settled = [] if event else await self.inbox.answer(request)
        closed = await self.queries.request(request.id)
        if request.remember == Remember.ALWAYS:
            path = settings_file(self.home, Path(closed.workspace), Layer.WORKSPACE)
            await asyncio.to_thread(add_rules, path, Verdict.ALLOW, closed.rules)
        return pb.AnswerRequestResponse(request=closed, settled=settled)
