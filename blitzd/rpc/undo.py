"""UndoService."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from blitz.errors import UsageError
from blitz.paths import Home
from blitz.v1 import undo_service_pb2 as pb
from blitz.v1.undo_service_pb2_grpc import UndoServiceServicer
from blitzd.rpc.calls import Context, text_in_parts
from blitzd.runs.sessions import Sessions
from blitzd.runs.undo import Undoer
from blitzd.runs.worktrees import Worktrees
from blitzd.store.store import Store
from blitzd.system.snapshots.store import Snapshots
from blitzd.system.waiting import to_the_end
from blitzd.system.workspace import Shell
from blitzd.system.worktrees.uncommitted import uncommitted_diff


@dataclass(frozen=True)
class UndoService(UndoServiceServicer):
    home: Home
    store: Store
    sessions: Sessions
    snapshots: Snapshots
    worktrees: Worktrees

    async def UndoRun(self, request: pb.UndoRunRequest, context: Context) -> pb.UndoRunResponse:
        shell, queries = Shell.of(request.caller), self.store.queries
        undoer = Undoer(queries, self.sessions, self.snapshots)
        run = await (queries.run(request.id) if request.HasField("id") else undoer.latest(shell.workspace))
        # A client that hangs up must not part the change from its event.
        return await to_the_end(undoer.undo(run, shell.env, dry_run=request.dry_run))

    async def DiffWork(
        self, request: pb.DiffWorkRequest, context: Context
    ) -> AsyncIterator[pb.DiffWorkResponse]:
        shell = Shell.of(request.caller)
        whole = await (self._diff(request.id, shell) if request.id else self._uncommitted(shell))
        for text in text_in_parts(whole):
            yield pb.DiffWorkResponse(text=text)

    async def _diff(self, reference: str, shell: Shell) -> str:
        record = await self.store.queries.session(reference)
        async with self.sessions.hold(record.id) as session:
            run, checkout = session.journal.records.runs.get(reference), session.facts.checkout
        if checkout and (run is None or run.worktree):
            return await self.worktrees.diff(checkout, shell.env) if Path(checkout.path).exists() else ""
        if run and not run.changed_files:
            return ""
        workspace = Path(record.workspace)
        return await self._uncommitted(
            Shell(workspace, workspace, shell.env), run.changed_files if run else ()
        )

    async def _uncommitted(self, shell: Shell, only: Sequence[str] = ()) -> str:
        if not (shell.workspace / ".git").exists():
            raise UsageError(
                f"{shell.workspace} is not a git repository, so it has no diff. "
                "See `blitz logs -v` for edits."
            )
        return await uncommitted_diff(await self.worktrees.git_at(shell), only)
