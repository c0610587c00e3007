"""LandingService."""

from dataclasses import dataclass

from blitz.errors import UsageError
from blitz.v1 import landing_service_pb2 as pb
from blitz.v1.landing_service_pb2_grpc import LandingServiceServicer
from blitzd.core.caller import Caller
from blitzd.rpc.calls import Context
from blitzd.runs.landings import Landings
from blitzd.runs.pull_requests import PullRequests


@dataclass(frozen=True)
class LandingService(LandingServiceServicer):
    landings: Landings
    pull_requests: PullRequests

    async def StartLandings(
        self, request: pb.StartLandingsRequest, context: Context
    ) -> pb.StartLandingsResponse:
        caller = Caller.of(request.caller)
        if request.all == bool(request.names):
            raise UsageError("name the runs to land, or give --all, but not both.")
        if request.all:
            return await self.landings.start_all(caller, background=request.background)
        return await self.landings.start_named(
            request.names, caller, request.seen, background=request.background
        )

    async def OpenPullRequest(
        self, request: pb.OpenPullRequestRequest, context: Context
    ) -> pb.OpenPullRequestResponse:
        return await self.pull_requests.open(request, Caller.of(request.caller))
