"""A worker's stored record, and the runs that are started from its file."""

import asyncio
import logging
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import BaseModel

from blitz.errors import BlitzError, ConflictError, NotFoundError, UsageError
from blitz.paths import Home
from blitz.v1.events_pb2 import MessageQueued
from blitz.v1.run_service_pb2 import NewWorktree
from blitz.v1.run_spec_pb2 import RunSpec
from blitz.v1.types_pb2 import Check, Choices, Limits
from blitz.words import ENDED, Sender, State
from blitzd.core.caller import Caller
from blitzd.core.model import KeySource
from blitzd.library.workers.schedules import Schedule, zone_named
from blitzd.library.workers.worker import DEFAULT_MODE, WorkerFile, as_trusted, read_worker
from blitzd.runs.admission import Admission, Admitted, Submission
from blitzd.runs.config import RunConfig
from blitzd.runs.lifecycle import LiveRun
from blitzd.runs.messages import PreparedMessage
from blitzd.runs.notifier import Channels, notify, push
from blitzd.runs.saved import SavedEnvironment
from blitzd.runs.spec import Inherited
from blitzd.settings.layers import load_settings, load_user_settings
from blitzd.store.tables import write_worker

logger = logging.getLogger(__name__)


class Enabled(BaseModel):
    """The version of the file that was enabled, and the environment of the caller who enabled it."""

    source: str
    version: str
    schedule: str
    timezone: str | None
    environment: SavedEnvironment
    due: float = 0
    """When the next run is due, in seconds since 1970. It is also part of that run's idempotency key."""
    failure: str | None = None
    """Why no run started when one was last due."""

    @property
    def needs(self) -> list[KeySource]:
        """The keys needed from the environment. Each run reads stored keys afresh, so they can change."""
        return [each for each in self.environment.needs if not each.stored]

    def next_after(self, moment: float) -> float:
        try:
            return Schedule.parse(self.schedule).after(moment, zone_named(self.timezone))
        except ValueError as error:
            raise UsageError(f"{error}. Name one in {self.source}, like `timezone: Asia/Tokyo`.") from None


class Record(BaseModel):
    """What the daemon remembers of a worker. It is stored, so fields may only be added."""

    workspace: Path
    name: str
    enabled: Enabled | None = None
    last_run: str | None = None


@dataclass(frozen=True)
class Starter:
    home: Home
    admission: Admission

    def live(self, record: Record) -> LiveRun | None:
        """The worker's live run. The scheduler has recovered and resumed runs too, so none is missed."""
        for runner in self.admission.scheduler:
            run = runner.log.run
            if (run.worker, run.workspace) == (record.name, str(record.workspace)) and run.state not in ENDED:
                return runner
        return None

    async def dry_run(self, worker: WorkerFile, caller: Caller) -> RunConfig:
        """The RunConfig that a run would get, without starting one. Raises any error that a start would."""
        preparer = self.admission.preparer
        worker = await asyncio.to_thread(as_trusted, worker, self.home, caller)
        await self.admission.expand(worker.prompt, caller)
        config = await preparer.prepare(_spec(worker), _at_workspace_root(caller), worker.prompt, Inherited())
        preparer.worktrees.abandon(config.configured.checkout)
        config.warnings.extend(worker.warnings)
        return config

    async def start(self, record: Record, caller: Caller, key: str) -> Admitted:
        """Start a run. Call it with the worker's lock held, and save the record afterwards."""
        worker = await asyncio.to_thread(lambda: as_trusted(read_as_enabled(record), self.home, caller))
        await self._drop_unchanged_worktree(record, caller)
        # An @file in a worker's prompt is not attached, since that would read a file without the gate.
        prompt = PreparedMessage(MessageQueued(sender=Sender.USER, text=worker.prompt), worker.warnings)
        admitted = await self.admission.start(
            Submission(_spec(worker), _at_workspace_root(caller), prompt, key)
        )
        record.last_run = admitted.run
        return admitted

    async def report_held(self, record: Record, caller: Caller, failure: str) -> None:
        channels = await asyncio.to_thread(_channels, self.home, caller)
        facts = {"event": "held", "run": "", "state": "held", "workspace": str(record.workspace)}
        news = f"The worker {record.name} can't start"
        notify(channels.command, caller, facts | {"message": f"{news}: {failure}"})
        push(channels, caller, facts, news)

    async def _drop_unchanged_worktree(self, record: Record, caller: Caller) -> None:
        """Remove the last run's worktree if it has no changes, or a checkout an hour would fill the disk."""
        worktrees = self.admission.preparer.worktrees
        run = await self.admission.store.queries.find_run(record.last_run) if record.last_run else None
        entry = await worktrees.table.at(run.worktree) if run and run.state == State.DONE else None
        # Keep a worktree that a later run has used: a person has carried on there.
        if not entry or entry.run != record.last_run:
            return
        try:
            async with worktrees.finder.idle(entry, caller) as found:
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
    """Read the worker's file, which must match the enabled version, if any. Call it in a thread."""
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


def _channels(home: Home, caller: Caller) -> Channels:
    """Falls back to the user's settings, since bad settings may be the failure."""
    with suppress(BlitzError):
        return Channels.of(home, load_settings(home, caller.workspace, caller.env).settings)
    with suppress(BlitzError):
        return Channels.of(home, load_user_settings(home).settings)
    return Channels(home)


def _at_workspace_root(caller: Caller) -> Caller:
    return replace(caller, directory=caller.workspace)


def _spec(worker: WorkerFile) -> RunSpec:
    keys = worker.keys
    return RunSpec(
        choices=Choices(
            **keys.model_dump(include={"agent", "model", "permission_mode", "allow", "ask", "deny"})
        ),
        limits=Limits(max_turns=keys.max_turns, timeout_seconds=keys.timeout, max_cost_usd=keys.max_cost_usd),
        background=True,
        default_mode=DEFAULT_MODE,
        worktree=NewWorktree(base=keys.base) if keys.worktree else None,
        check=Check(command=keys.check) if keys.check else None,
        worker=worker.name,
    )
