"""SearchService."""

from dataclasses import dataclass

from blitz.paths import Home
from blitz.v1 import search_service_pb2 as pb
from blitz.v1.search_service_pb2_grpc import SearchServiceServicer
from blitz.v1.types_pb2 import Choices
from blitzd.core.caller import Caller
from blitzd.core.errors import parse_enum
from blitzd.core.search import SearchKind
from blitzd.policy.run_policy import load_policy
from blitzd.rpc.calls import Context
from blitzd.rpc.settings import settings_of
from blitzd.search.searcher import DEFAULT_HITS, Searcher


@dataclass(frozen=True)
class SearchService(SearchServiceServicer):
    home: Home
    searcher: Searcher

    async def Search(self, request: pb.SearchRequest, context: Context) -> pb.SearchResponse:
        caller, kinds = Caller.of(request.caller), [parse_enum(SearchKind, kind) for kind in request.kinds]
        layered = await settings_of(request.caller, self.home)
        gate = (await load_policy(caller, layered, Choices(sandbox=False), self.home)).gate
        limit = request.limit if request.HasField("limit") else DEFAULT_HITS
        return await self.searcher.search(caller.workspace, request.query, gate.is_private, kinds, limit)
