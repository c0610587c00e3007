"""BatchService."""

from dataclasses import dataclass

from blitz.v1 import batch_service_pb2 as pb
from blitz.v1.batch_service_pb2_grpc import BatchServiceServicer
from blitzd.core.caller import Caller
from blitzd.rpc.calls import Context, Idempotency
from blitzd.runs.batches import Batches
from blitzd.store.queries import Queries


@dataclass(frozen=True)
class BatchService(BatchServiceServicer):
    batches: Batches
    queries: Queries
    idempotency: Idempotency

    async def StartBatch(self, request: pb.StartBatchRequest, context: Context) -> pb.StartBatchResponse:
        async with self.idempotency.earlier(request.idempotency_key) as event:
            if event is None:
                return await self.batches.start(request, Caller.of(request.caller))
        run = await self.queries.run(event.run)
        return pb.StartBatchResponse(run=run, items=run.items)
