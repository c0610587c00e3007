"""UndoService."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from blitz.errors import ConflictError, UsageError
from blitz.v1 import undo_service_pb2 as pb
from blitz.v1.undo_service_pb2_grpc import UndoServiceServicer
from blitz.words import Rewind
from blitzd.core.caller import Caller
from blitzd.core.concurrency import uncancellable
from blitzd.core.errors import parse_enum
from blitzd.rpc.calls import Context, text_in_parts
from blitzd.runs.rewinding import Rewinder
from blitzd.sessions.sessions import Sessions
from blitzd.store.store import Store
from blitzd.undo.undoer import Undoer
from blitzd.worktrees.changes import uncommitted_diff
from blitzd.worktrees.manager import Worktrees


@dataclass(frozen=True)
class UndoService(UndoServiceServicer):
    store: Store
    sessions: Sessions
    undoer: Undoer
    worktrees: Worktrees

    async def UndoRun(self, request: pb.UndoRunRequest, context: Context) -> pb.UndoRunResponse:
        caller, queries = Caller.of(request.caller), self.store.queries
        undoer = self.undoer
        run = await (queries.run(request.id) if request.HasField("id") else undoer.latest(caller.workspace))
        if run.undone and not request.HasField("id"):
            raise ConflictError(
                f"{run.id}, the latest run to change files here, is undone already. To redo it: "
                f"blitz undo {run.id}. To go further back, name an earlier run from `blitz agents`."
            )
        # A client that hangs up must not part the change from its event.
        return await uncancellable(undoer.undo(run, caller.env, dry_run=request.dry_run))

    async def RewindSession(
        self, request: pb.RewindSessionRequest, context: Context
    ) -> pb.RewindSessionResponse:
        rewinder, env = Rewinder(self.sessions, self.undoer), Caller.of(request.caller).env
        only = parse_enum(Rewind, request.only) if request.only else None
        if not request.back:
            return await uncancellable(rewinder.rewind(request.id, only, env))
        if only:
            raise UsageError(f"a rewind is taken back whole. Leave out --{only}.")
        return await uncancellable(rewinder.take_back(request.id, env))

    async def DiffWork(
        self, request: pb.DiffWorkRequest, context: Context
    ) -> AsyncIterator[pb.DiffWorkResponse]:
        caller = Caller.of(request.caller)
        whole = await (self._diff(request.id, caller) if request.id else self._uncommitted(caller))
        for text in text_in_parts(whole):
            yield pb.DiffWorkResponse(text=text)

    async def _diff(self, reference: str, caller: Caller) -> str:
        record = await self.store.queries.session(reference)
        async with self.sessions.hold(record.id) as session:
            run, checkout = session.journal.records.runs.get(reference), session.config.checkout
        if checkout and (run is None or run.worktree):
            return await self.worktrees.diff(checkout, caller.env) if Path(checkout.path).exists() else ""
        if run and not run.changed_files:
            return ""
        workspace = Path(record.workspace)
        return await self._uncommitted(
            Caller(workspace, workspace, caller.env), run.changed_files if run else ()
        )

    async def _uncommitted(self, caller: Caller, only: Sequence[str] = ()) -> str:
        if not (caller.workspace / ".git").exists():
            raise UsageError(
                f"{caller.workspace} is not a git repository, so it has no diff. "
                "See `blitz logs -v` for edits."
            )
        return await uncommitted_diff(await self.worktrees.git_at(caller), only)
