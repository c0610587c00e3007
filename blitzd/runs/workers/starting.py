"""From a worker's file to a run."""

import asyncio
import logging
from collections.abc import Container
from contextlib import suppress
from dataclasses import dataclass

from blitz.errors import BlitzError, ConflictError, NotFoundError
from blitz.paths import Home
from blitz.v1.events_pb2 import MessageQueued
from blitz.v1.run_service_pb2 import NewWorktree
from blitz.v1.types_pb2 import Check, Choices, Limits
from blitz.words import ENDED, Sender, State
from blitzd.library.workers.worker import DEFAULT_MODE, WorkerFile, as_trusted, read_worker
from blitzd.runs.admission import Admission, Admitted
from blitzd.runs.notifier import notify
from blitzd.runs.preparing.messages import PreparedMessage, UserInput
from blitzd.runs.preparing.options import RunOptions
from blitzd.runs.preparing.setup import Setup
from blitzd.runs.runner import Runner
from blitzd.runs.workers.records import Record
from blitzd.settings.layers import load_settings, load_user_settings
from blitzd.store.workers import write_worker
from blitzd.system.workspace import Shell

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _WorkerPrompt(UserInput):
    """An @ in a project's text attaches nothing, since that would read a file past the gate."""

    warnings: tuple[str, ...] = ()

    async def prepare(self, shell: Shell, agents: Container[str] = ()) -> PreparedMessage:
        return PreparedMessage(MessageQueued(sender=Sender.USER, text=self.text), self.warnings)


@dataclass(frozen=True)
class Starter:
    home: Home
    admission: Admission

    def live(self, record: Record) -> Runner | None:
        """Recovered and resumed runs are here too, so this alone decides what would overlap."""
        for runner in self.admission.scheduler:
            run = runner.log.run
            if (run.worker, run.workspace) == (record.name, str(record.workspace)) and run.state not in ENDED:
                return runner
        return None

    async def rehearse(self, worker: WorkerFile, shell: Shell) -> Setup:
        """What a run would be given. Raises what would keep one from starting."""
        preparer = self.admission.preparer
        worker = await asyncio.to_thread(as_trusted, worker, self.home, shell)
        setup = await preparer.prepare(_options(worker, shell), worker.prompt, Choices())
        preparer.worktrees.abandon(setup.configured.checkout)
        setup.warnings.extend(worker.warnings)
        return setup

    async def start(self, record: Record, shell: Shell, key: str) -> Admitted:
        """The caller holds the worker's lock, and saves the record."""
        worker = await asyncio.to_thread(lambda: as_trusted(read_as_enabled(record), self.home, shell))
        await self._drop_unchanged_worktree(record, shell)
        prompt = _WorkerPrompt(worker.prompt, warnings=worker.warnings)
        admitted = await self.admission.start_session(_options(worker, shell), prompt, key)
        record.last_run = admitted.run
        return admitted

    async def report_held(self, record: Record, shell: Shell, failure: str) -> None:
        command = await asyncio.to_thread(_notify_command, self.home, shell)
        facts = {"event": "held", "run": "", "state": "held", "workspace": str(record.workspace)}
        notify(command, shell, facts | {"message": f"The worker {record.name} can't start: {failure}"})

    async def _drop_unchanged_worktree(self, record: Record, shell: Shell) -> None:
        """Its last run's. Nobody is there to prune, and a checkout an hour would fill the disk."""
        worktrees = self.admission.preparer.worktrees
        run = await self.admission.store.queries.find_run(record.last_run) if record.last_run else None
        entry = await worktrees.table.at(run.worktree) if run and run.state == State.DONE else None
        # One that a person has gone on in is theirs.
        if not entry or entry.run != record.last_run:
            return
        try:
            async with worktrees.finder.idle(entry, shell) as found:
                if found.record.empty and not found.record.ignored_files:
                    await worktrees.remove(found)
                    if ref := found.record.build_output_ref:
                        logger.info("the build output of %s is saved at %s", entry.run, ref)
        except (BlitzError, OSError) as error:
            logger.warning("the worktree of %s stays: %s", entry.run, error)

    async def save(self, record: Record) -> None:
        database = self.admission.store.database
        await write_worker(
            database, str(record.workspace), record.name, record.model_dump_json(exclude_unset=True)
        )


def read_as_enabled(record: Record) -> WorkerFile:
    """Its file, which must be the one that was enabled, if any was. It blocks."""
    name, enabled = record.name, record.enabled
    if enabled is None:
        return read_worker(record.workspace, name)
    if not record.workspace.is_dir():
        raise ConflictError(
            f"its workspace is gone. Restore it, or `blitz workers disable {name} --dir {record.workspace}`."
        )
    try:
        worker = read_worker(record.workspace, name)
    except NotFoundError:
        raise ConflictError(
            f"{enabled.source} is gone. Restore it, or run `blitz workers disable {name}`."
        ) from None
    if worker.version != enabled.version:
        raise ConflictError(
            f"{worker.source} has changed since it was enabled. Read it, then `blitz workers enable {name}`."
        )
    return worker


def _notify_command(home: Home, shell: Shell) -> str | None:
    """Bad settings may be the very thing to tell of."""
    with suppress(BlitzError):
        return load_settings(home, shell.workspace, shell.env).settings.blitz.notify
    with suppress(BlitzError):
        return load_user_settings(home).settings.blitz.notify
    return None


def _options(worker: WorkerFile, shell: Shell) -> RunOptions:
    keys = worker.keys
    return RunOptions(
        Shell(shell.workspace, shell.workspace, shell.env),
        Choices(**keys.model_dump(include={"agent", "model", "permission_mode", "allow", "ask", "deny"})),
        Limits(max_turns=keys.max_turns, timeout_seconds=keys.timeout, max_cost_usd=keys.max_cost_usd),
        background=True,
        default_mode=DEFAULT_MODE,
        worktree=NewWorktree(base=keys.base) if keys.worktree else None,
        check=Check(command=keys.check) if keys.check else None,
        worker=worker.name,
    )
