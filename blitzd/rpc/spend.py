"""SpendService."""

from dataclasses import dataclass

from blitz.v1 import spend_service_pb2 as pb
from blitz.v1.spend_service_pb2_grpc import SpendServiceServicer
from blitzd.rpc.calls import Context
from blitzd.store.database import Database
from blitzd.store.tables import read_spend


@dataclass(frozen=True)
class SpendService(SpendServiceServicer):
    database: Database

    async def ListSpend(self, request: pb.ListSpendRequest, context: Context) -> pb.ListSpendResponse:
        return pb.ListSpendResponse(spend=await read_spend(self.database, request.days))
