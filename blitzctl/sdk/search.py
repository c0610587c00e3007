"""The plan for a search of the client's workspace."""

from collections.abc import Sequence

from blitz.text import sendable
from blitz.v1.search_service_pb2 import SearchRequest, SearchResponse
from blitzctl.sdk.plans import Origin, Plan, call


def search(
    self: Origin, query: str, *, kinds: str | Sequence[str] = (), limit: int | None = None
) -> Plan[SearchResponse]:
    """Its `hits` come best first. The kinds are file, pdf, notebook, session and note."""
    wanted = map(sendable, [kinds] if isinstance(kinds, str) else kinds)
    request = SearchRequest(caller=self.caller(), query=sendable(query), kinds=wanted, limit=limit)
    return (yield from call(self.stubs.search.Search, request))
