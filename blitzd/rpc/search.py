"""SearchService."""

from dataclasses import dataclass

from blitz.paths import Home
from blitz.v1.search_service_pb2_grpc import SearchServiceServicer
from blitzd.search.searcher import Searcher


@dataclass(frozen=True)
class SearchService(SearchServiceServicer):
    home: Home
    searcher: Searcher
