"""Undoing and redoing what a run did to files and refs."""

import asyncio
import logging
import secrets
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from pydantic import BaseModel

from blitz.errors import ConflictError, NotFoundError
from blitz.text import sendable, some_of
from blitz.v1 import events_pb2 as ev
from blitz.v1.types_pb2 import Run
from blitz.v1.undo_service_pb2 import UndoRunResponse
from blitz.words import ENDED, LandingState, Sender
from blitzd.core.events import body_of
from blitzd.fs.files import write_atomically
from blitzd.fs.git_folders import CONFIG_VARIABLES
from blitzd.process.command import Processes
from blitzd.store.journal import Journal, RunLog
from blitzd.store.queries import Queries
from blitzd.undo.calls import log_changes, log_other_changes
from blitzd.undo.changes import Change, GitChange, GoneError, Snapshot, SnapshotError, in_git_dir, is_built
from blitzd.undo.recorder import Recorder, Snapshots
from blitzd.undo.refs import INDEX
from blitzd.undo.reversal import EditedError, Reversal

logger = logging.getLogger(__name__)

_MAX_LISTED = 1000


class _Intent(BaseModel):
    """On disk from before an undo's first change until it is logged, for the next daemon to finish."""

    run: str
    redo: bool
    steps: str
    """The id of the snapshot that holds the undo's steps."""
    env: dict[str, str]


class Session(Protocol):
    """What an undo needs of a loaded session."""

    journal: Journal
    recorder: Recorder | None
    processes: Processes

    @property
    def live_run(self) -> str | None: ...

    def tell_model(self, message: ev.MessageQueued, run: str | None = None) -> None: ...


@dataclass(frozen=True)
class Undoer:
    queries: Queries
    hold_session: Callable[[str], AbstractAsyncContextManager[Session]]
    snapshots: Snapshots

    async def latest(self, workspace: Path) -> Run:
        """The latest run that changed this checkout, or else one of its worktrees."""
        in_worktree = None
        async for run in self.queries.runs(everything=True, session=None):
            if (run.changed_files or run.undoable) and not run.parent:
                if _folder_of(run) == str(workspace):
                    return run
                if in_worktree is None and run.workspace == str(workspace):
                    in_worktree = run
        if in_worktree is not None:
            return in_worktree
        raise NotFoundError(f"no run has changed files in {workspace}. See `blitz agents --all`.")

    async def undo(self, run: Run, env: Mapping[str, str], *, dry_run: bool) -> UndoRunResponse:
        async with self.hold_session(run.session) as session, self.snapshots.undoing[_folder_of(run)]:
            if (recorder := session.recorder) and not session.live_run:
                log = RunLog(session.journal, recorder.run)
                await log_other_changes(recorder, log, goes_on=bool(session.processes.running))
            run = session.journal.records.runs[run.id]
            history, redo = _to_take_back(run.id, await self._events(run))
            reversal = self._reversal(run, env)
            note = None if dry_run else self._intents / secrets.token_hex(8)
            steps = await asyncio.to_thread(self._reverse, run, history, reversal, note, redo)
            if note and steps:
                await self._log(session, run.id, steps, redo)
                note.unlink()
        files = _restored_files(steps)
        return UndoRunResponse(
            run=run.id,
            directory=_folder_of(run),
            redo=redo,
            dry_run=dry_run,
            files=files[:_MAX_LISTED],
            total_files=len(files),
            refs=_restored_refs(steps)[:_MAX_LISTED],
            warnings=map(sendable, [*reversal.warnings, *_limits_of(run)]),
        )

    async def recover(self) -> None:
        """Log what runs had changed when the last daemon died, and finish any undo that it had begun."""
        for run, recorded in await asyncio.to_thread(list, self.snapshots.left_unfinished()):
            try:
                async with self.hold_session((await self.queries.run(run)).session) as session:
                    await log_changes(recorded, RunLog(session.journal, run))
            except Exception:
                logger.exception("can't log the last changes of %s", run)
                recorded.confirm()
        for note in list(self._intents.glob("[0-9a-f]*")):
            try:
                await self._finish(_Intent.model_validate_json(note.read_bytes()))
            except Exception:
                logger.exception("can't finish the undo that %s describes", note)
            note.unlink()

    @property
    def _intents(self) -> Path:
        return self.snapshots.folder / "undoing"

    def _reversal(self, run: Run, env: Mapping[str, str]) -> Reversal:
        root = Path(_folder_of(run))
        if not root.is_dir():
            raise ConflictError(_why_gone(run, root))
        return Reversal(root, self.snapshots.archive, env, run.id, keeps_commits=bool(run.worktree))

    async def _finish(self, intent: _Intent) -> None:
        run, steps = await self.queries.run(intent.run), self.snapshots.archive.read_snapshot(intent.steps)
        last = [
            event.run_undone async for event in self.queries.whole_log(run.session) if event.run == run.id
        ]
        if [undone.snapshot for undone in last if undone.snapshot][-1:] != [self._for_redo(steps)]:
            await asyncio.to_thread(self._reversal(run, intent.env).resume, steps)
            async with self.hold_session(run.session) as session:
                await self._log(session, run.id, steps, intent.redo)

    async def _events(self, run: Run) -> list[ev.Event]:
        """The events that hold a snapshot, of a run and of its tasks in the same checkout, in order."""
        tasks = [task async for task in self.queries.tasks(run.id)]
        runs = [run, *(task for task in tasks if _folder_of(task) == _folder_of(run))]
        if live := next((each.id for each in runs if each.state not in ENDED), None):
            raise ConflictError(f"{live} is still live. Stop it first: `blitz stop {live}`.")
        ids = {each.id for each in runs}
        events = [
            event
            for session in {each.session for each in runs}
            async for event in self.queries.whole_log(session)
            if event.run in ids and _snapshot_in(event)
        ]
        return sorted(events, key=lambda event: event.time.ToNanoseconds())

    def _reverse(
        self, run: Run, history: Sequence[str], reversal: Reversal, note: Path | None, redo: bool
    ) -> Snapshot:
        """Plan the undo and apply it, with its intent written to `note`. With no `note`, only plan."""
        archive = self.snapshots.archive
        if run.changed_files and not history:
            raise ConflictError(
                f"{run.id} has no snapshots in {reversal.root}: undo.enabled was off, or the changes are a "
                f"task's, in its own worktree. See `blitz show {run.id}`."
            )
        try:
            steps = reversal.plan([archive.read_snapshot(each) for each in history])
            if note and steps:
                steps = reversal.prepare(steps)
                env = {
                    name: reversal.env[name] for name in ("PATH", *CONFIG_VARIABLES) if name in reversal.env
                }
                intent = _Intent(run=run.id, redo=redo, steps=archive.keep_snapshot(steps), env=env)
                note.parent.mkdir(exist_ok=True)
                write_atomically(note, intent.model_dump_json().encode())
                try:
                    reversal.apply(steps)
                except Exception:
                    note.unlink()
                    raise
            return steps
        except EditedError as error:
            raise ConflictError(
                f"that would overwrite later edits to {some_of(error.paths)}, so nothing was changed. "
                "Take those edits back first, or undo the run that made them."
            ) from None
        except GoneError:
            raise ConflictError(
                f"the snapshots of {run.id} are gone, so nothing changed. To keep more, raise undo.max_mib."
            ) from None
        except (OSError, SnapshotError) as error:
            raise ConflictError(f"can't restore the files of {run.id}: {sendable(str(error))}.") from error

    def _for_redo(self, steps: Snapshot) -> str:
        return self.snapshots.archive.keep_snapshot(steps.for_redo())

    async def _log(self, session: Session, run: str, steps: Snapshot, redo: bool) -> None:
        files, refs = _restored_files(steps), _restored_refs(steps)
        snapshot = await asyncio.to_thread(self._for_redo, steps)
        undone = ev.RunUndone(
            redo=redo, snapshot=snapshot, files=files[:_MAX_LISTED], refs=refs[:_MAX_LISTED]
        )
        did, names = "brought back" if redo else "undid", some_of([each.path for each in (*files, *refs)])
        text = f"The user {did} the file changes of {run}: {names}. Read these again before you rely on them."
        with session.journal.transaction():
            stored = session.journal.append(undone, run=run)
            session.tell_model(ev.MessageQueued(sender=Sender.BLITZ, text=text), run)
        await stored


def _to_take_back(run: str, events: Sequence[ev.Event]) -> tuple[list[str], bool]:
    """The snapshots to reverse, and whether that is a redo."""
    if events and events[-1].run == run and events[-1].HasField("run_undone"):
        return [events[-1].run_undone.snapshot], not events[-1].run_undone.redo
    applied: list[str] = []
    undone: list[str] = []
    for event in events:
        match body := body_of(event):
            case ev.RunUndone() if event.run == run:
                applied, undone = (undone, []) if body.redo else ([], applied)
            case ev.RunUndone() | ev.ToolFinished() | ev.ChangesRecorded():
                applied.append(body.snapshot)
    return applied, False


def _snapshot_in(event: ev.Event) -> str:
    return event.tool_finished.snapshot or event.changes_recorded.snapshot or event.run_undone.snapshot


def _why_gone(run: Run, root: Path) -> str:
    if run.landing.state == LandingState.LANDED:
        commit = run.landing.commit[:12]
        return f"{run.id} has landed on {run.landing.target}. Only git can take it back: git revert {commit}"
    if run.worktree:
        return (
            f"the worktree of {run.id}, a run in {run.workspace}, is removed. "
            "If you merged it, take that back with `git revert`."
        )
    return f"{root}, where {run.id} worked, no longer exists. If you moved it, move it back."


def _folder_of(run: Run) -> str:
    return run.worktree or run.workspace


def _restored_files(steps: Snapshot) -> list[ev.RestoredFile]:
    """The files to report: source files ahead of built ones, and none of git's own."""
    shown = (step for step in steps.files if not in_git_dir(step.path))
    return [_described(step.path, step) for step in sorted(shown, key=lambda step: is_built(step.path))]


def _restored_refs(steps: Snapshot) -> list[ev.RestoredFile]:
    return [_described(step.name, step) for step in steps.git if not step.name.startswith(INDEX)]


def _described(name: str, step: Change | GitChange) -> ev.RestoredFile:
    action = "deleted" if not step.after else "restored" if step.before else "recreated"
    return ev.RestoredFile(path=sendable(name), action=action)


def _limits_of(run: Run) -> list[str]:
    limits = (
        [f"An approved command destroyed what undo could not keep: {some_of(run.losses)}."]
        if run.losses
        else []
    )
    if run.worktree:
        limits.append(
            f"This changes only the worktree of {run.id}. What was already merged stays in your branch until "
            f"you merge again (`blitz worktrees merge {run.id}`) or revert it."
        )
    return limits
