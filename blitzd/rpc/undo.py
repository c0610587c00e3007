"""UndoService."""

from dataclasses import dataclass

from blitz.paths import Home
from blitz.v1 import undo_service_pb2 as pb
from blitz.v1.undo_service_pb2_grpc import UndoServiceServicer
from blitzd.rpc.calls import Context
from blitzd.runs.sessions import Sessions
from blitzd.runs.undo import Undoer
from blitzd.store.log import Store
from blitzd.system.snapshots.store import Snapshots
from blitzd.system.waiting import to_the_end
from blitzd.system.workspace import Shell


@dataclass(frozen=True)
class UndoService(UndoServiceServicer):
    home: Home
    store: Store
    sessions: Sessions
    snapshots: Snapshots

    async def UndoRun(self, request: pb.UndoRunRequest, context: Context) -> pb.UndoRunResponse:
        shell, queries = Shell.of(request.caller), self.store.queries
        undoer = Undoer(queries, self.sessions, self.snapshots)
        run = await (queries.run(request.id) if request.HasField("id") else undoer.latest(shell.workspace))
        # A client that hangs up must not part the change from its event.
        return await to_the_end(undoer.undo(run, shell.env, dry_run=request.dry_run))
