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
from blitzd.library.workers import worker_name, worker_paths
from blitzd.rpc.calls import Context, Once
from blitzd.runs.workers.describing import describe, key_warnings, list_workers
from blitzd.runs.workers.roster import Roster
from blitzd.store.queries import Queries
from blitzd.system.workspace import Shell


@dataclass(frozen=True)
class WorkerService(WorkerServiceServicer):
    roster: Roster
    queries: Queries
    once: Once

    async def ListWorkers(self, request: pb.ListWorkersRequest, context: Context) -> pb.ListWorkersResponse:
        return pb.ListWorkersResponse(workers=await list_workers(self.roster, Shell.of(request.caller)))

    async def EnableWorker(
        self, request: pb.EnableWorkerRequest, context: Context
    ) -> pb.EnableWorkerResponse:
        shell, name = Shell.of(request.caller), worker_name(request.name)
        file, setup = await self.roster.enable(shell, name)
        order, configured = setup.order, setup.configured
        worker = await describe(self.roster, shell.workspace, name, shell)
        worker.warnings[:] = map(sendable, setup.warnings)
        if enrolment := self.roster.record(shell.workspace, name).enrolment:
            worker.warnings.extend(await key_warnings(enrolment, self.roster.keys))
        choices = Choices(allow=order.choices.allow, ask=order.choices.ask, deny=order.choices.deny)
        choices.agent, choices.model = configured.agent, configured.model
        choices.permission_mode = setup.mode.permission_mode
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
        shell, name = Shell.of(request.caller), worker_name(request.name)
        workspace = (
            Path(os.path.realpath(sendable(request.workspace))) if request.workspace else shell.workspace
        )
        if (workspace, name) not in self.roster.shifts:
            workspace = find_workspace(workspace)
        if (workspace, name) in self.roster.shifts:
            await self.roster.disable(workspace, name)
        elif name not in await asyncio.to_thread(worker_paths, workspace):
            others = [where for where, other in self.roster.shifts if other == name]
            remedy = f"Add --dir {others[0]}" if others else "See `blitz workers list`"
            raise NotFoundError(f"{workspace} has no worker {one_line(name, 70)}. {remedy}.")
        worker = await describe(self.roster, workspace, name, shell)
        worker.state = "disabled"
        worker.ClearField("reason")
        return pb.DisableWorkerResponse(worker=worker)

    async def RunWorker(self, request: pb.RunWorkerRequest, context: Context) -> pb.RunWorkerResponse:
        async with self.once.earlier(request.idempotency_key) as event:
            if event:
                return pb.RunWorkerResponse(run=await self.queries.run(event.run))
            shell = Shell.of(request.caller)
            admitted = await self.roster.run(shell, worker_name(request.name), request.idempotency_key)
        return pb.RunWorkerResponse(run=await self.queries.run(admitted.run), warnings=admitted.warnings)
