"""WorkerService."""

import asyncio
import os
from dataclasses import dataclass
from pathlib import Path

from blitz.errors import NotFoundError
from blitz.paths import find_workspace
from blitz.text import one_line, sendable
from blitz.v1 import worker_service_pb2 as pb
from blitz.v1.types_pb2 import Choices
from blitz.v1.worker_service_pb2_grpc import WorkerServiceServicer
from blitzd.core.caller import Caller
from blitzd.library.workers.worker import worker_name, worker_paths
from blitzd.rpc.calls import Context, Idempotency
from blitzd.store.queries import Queries
from blitzd.workers.registry import Workers, describe, key_warnings, list_workers


@dataclass(frozen=True)
class WorkerService(WorkerServiceServicer):
    workers: Workers
    queries: Queries
    idempotency: Idempotency

    async def ListWorkers(self, request: pb.ListWorkersRequest, context: Context) -> pb.ListWorkersResponse:
        return pb.ListWorkersResponse(workers=await list_workers(self.workers, Caller.of(request.caller)))

    async def EnableWorker(
        self, request: pb.EnableWorkerRequest, context: Context
    ) -> pb.EnableWorkerResponse:
        caller, name = Caller.of(request.caller), worker_name(request.name)
        file, config = await self.workers.enable(caller, name)
        asked, configured = config.spec.choices, config.configured
        worker = await describe(self.workers, caller.workspace, name, caller)
        worker.warnings[:] = map(sendable, config.warnings)
        if enabled := self.workers.record(caller.workspace, name).enabled:
            worker.warnings.extend(await key_warnings(enabled, self.workers.keys))
        choices = Choices(allow=asked.allow, ask=asked.ask, deny=asked.deny)
        choices.agent, choices.model = configured.agent, configured.model
        choices.permission_mode = config.mode.permission_mode
        return pb.EnableWorkerResponse(
            worker=worker,
            prompt=file.prompt,
            choices=choices,
            limits=configured.limits,
            check=configured.check.command or None,
            base=(file.keys.base or "HEAD") if file.keys.worktree else None,
        )

    async def DisableWorker(
        self, request: pb.DisableWorkerRequest, context: Context
    ) -> pb.DisableWorkerResponse:
        caller, name = Caller.of(request.caller), worker_name(request.name)
        workspace = (
            Path(os.path.realpath(sendable(request.workspace))) if request.workspace else caller.workspace
        )
        if (workspace, name) not in self.workers.timers:
            workspace = find_workspace(workspace)
        if (workspace, name) in self.workers.timers:
            await self.workers.disable(workspace, name)
        elif name not in await asyncio.to_thread(worker_paths, workspace):
            others = [where for where, other in self.workers.timers if other == name]
            remedy = f"Add --dir {others[0]}" if others else "See `blitz workers list`"
            raise NotFoundError(f"{workspace} has no worker {one_line(name, 70)}. {remedy}.")
        worker = await describe(self.workers, workspace, name, caller)
        worker.state = "disabled"
        worker.ClearField("reason")
        return pb.DisableWorkerResponse(worker=worker)

    async def RunWorker(self, request: pb.RunWorkerRequest, context: Context) -> pb.RunWorkerResponse:
        async with self.idempotency.earlier(request.idempotency_key) as event:
            if event:
                return pb.RunWorkerResponse(run=await self.queries.run(event.run))
            caller = Caller.of(request.caller)
            admitted = await self.workers.run(caller, worker_name(request.name), request.idempotency_key)
        return pb.RunWorkerResponse(run=await self.queries.run(admitted.run), warnings=admitted.warnings)
