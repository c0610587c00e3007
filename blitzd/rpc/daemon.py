"""DaemonService."""

import asyncio
import os
from dataclasses import dataclass, field

from google.protobuf.timestamp_pb2 import Timestamp

from blitz import __version__
from blitz.paths import Home
from blitz.v1 import daemon_service_pb2 as pb
from blitz.v1.daemon_service_pb2_grpc import DaemonServiceServicer
from blitzd.core.caller import Caller
from blitzd.core.events import now
from blitzd.library.catalogue import Library
from blitzd.models.registry import Models
from blitzd.rpc.calls import Context
from blitzd.rpc.doctor import diagnose
from blitzd.runs.inbox import Inbox
from blitzd.runs.scheduler import Scheduler
from blitzd.settings.keys import WantedKeys
from blitzd.workers.registry import Workers


@dataclass(frozen=True)
class DaemonService(DaemonServiceServicer):
    home: Home
    library: Library
    scheduler: Scheduler
    workers: Workers
    inbox: Inbox
    models: Models
    wanted_keys: WantedKeys
    stop: asyncio.Event
    on_demand: bool
    started_at: Timestamp = field(default_factory=now)

    async def GetStatus(self, request: pb.GetStatusRequest, context: Context) -> pb.GetStatusResponse:
        return pb.GetStatusResponse(
            pid=os.getpid(),
            version=__version__,
            socket=str(self.home.socket),
            home=str(self.home.root),
            started_at=self.started_at,
            on_demand=self.on_demand,
            live_runs=len(list(self.scheduler)),
            open_requests=len(self.inbox),
            enabled_workers=len(self.workers.timers),
        )

    async def Greet(self, request: pb.GreetRequest, context: Context) -> pb.GreetResponse:
        return pb.GreetResponse(version=__version__, pid=os.getpid(), wanted_keys=self.wanted_keys.wanted)

    async def OfferKeys(self, request: pb.OfferKeysRequest, context: Context) -> pb.OfferKeysResponse:
        self.wanted_keys.offer(request.keys)
        return pb.OfferKeysResponse()

    async def Shutdown(self, request: pb.ShutdownRequest, context: Context) -> pb.ShutdownResponse:
        if not request.restart:
            self.home.stopped.touch()
        self.stop.set()
        # A person knows a landing by the run that made the change.
        named = (
            each.node.spec.landing.run or each.node.id for each in self.scheduler if not each.node.parent
        )
        return pb.ShutdownResponse(runs=dict.fromkeys(named))

    async def Diagnose(self, request: pb.DiagnoseRequest, context: Context) -> pb.DiagnoseResponse:
        return pb.DiagnoseResponse(
            findings=await diagnose(Caller.of(request.caller), self.home, self.models, self.library)
        )
