"""The workers that the daemon knows, their timers, and how clients see them."""

import asyncio
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path

from blitz.errors import BlitzError, ConflictError
from blitz.text import sendable
from blitz.v1.worker_service_pb2 import Worker
from blitzd.core.caller import Caller
from blitzd.core.concurrency import KeyedLocks, UseCounter
from blitzd.library.workers.worker import WorkerFile, as_trusted, read_worker, worker_paths
from blitzd.runs.admission import Admitted
from blitzd.runs.config import RunConfig
from blitzd.runs.saved import SavedEnvironment
from blitzd.settings.keys import KeyStore, WantedKeys
from blitzd.store.tables import read_workers
from blitzd.workers.starting import Enabled, Record, Starter, read_as_enabled
from blitzd.workers.timer import WorkerTimer


class Workers:
    def __init__(self, starter: Starter, busy: UseCounter, wanted_keys: WantedKeys, keys: KeyStore) -> None:
        self.starter = starter
        self.keys = keys
        self.timers: dict[tuple[Path, str], WorkerTimer] = {}
        self._records: dict[tuple[Path, str], Record] = {}
        self._tasks: dict[tuple[Path, str], asyncio.Task[None]] = {}
        self._locks = KeyedLocks()
        self._busy = busy
        self._wanted_keys = wanted_keys

    async def open(self) -> None:
        """Load the records and start their timers. Call it after recovery, so that live runs are known."""
        for stored in await read_workers(self.starter.admission.store.database):
            record = Record.model_validate_json(stored)
            self._records[record.workspace, record.name] = record
            if record.enabled:
                self._start_timer(record, record.enabled, None)

    def close(self) -> None:
        for task in self._tasks.values():
            task.cancel()

    def record(self, workspace: Path, name: str) -> Record:
        return self._records.get((workspace, name)) or Record(workspace=workspace, name=name)

    async def enable(self, caller: Caller, name: str) -> tuple[WorkerFile, RunConfig]:
        worker = await asyncio.to_thread(read_worker, caller.workspace, name)
        config = await self.starter.dry_run(worker, caller)
        new = Enabled(
            source=worker.source,
            version=worker.version,
            schedule=worker.keys.schedule,
            timezone=worker.keys.timezone or caller.env.get("TZ", "").removeprefix(":") or None,
            environment=SavedEnvironment.of(caller, config.settings, config),
        )
        new.due = new.next_after(time.time())
        async with self._hold(caller.workspace, name) as record:
            if (old := record.enabled) and (old.schedule, old.timezone) == (new.schedule, new.timezone):
                new.due = old.due
            self._stop_timer(record)
            record.enabled = new
            self._start_timer(record, new, caller.env)
            await self.starter.save(record)
        return worker, config

    async def disable(self, workspace: Path, name: str) -> None:
        async with self._hold(workspace, name) as record:
            self._stop_timer(record)
            record.enabled = None
            await self.starter.save(record)

    async def run(self, caller: Caller, name: str, key: str) -> Admitted:
        async with self.alone(caller.workspace, name) as record:
            admitted = await self.starter.start(record, caller, key)
            await self.starter.save(record)
            return admitted

    @asynccontextmanager
    async def alone(self, workspace: Path, name: str) -> AsyncIterator[Record]:
        """Hold the worker's lock, so that nobody else starts a run. Raises ConflictError if a run is live."""
        async with self._hold(workspace, name) as record:
            if live := self.starter.live(record):
                run = live.node.id
                raise ConflictError(
                    f"{run} of the worker {name} is still live. Wait for it, or `blitz stop {run}`."
                )
            yield record

    @asynccontextmanager
    async def _hold(self, workspace: Path, name: str) -> AsyncIterator[Record]:
        async with self._lock(workspace, name):
            yield self._records.setdefault((workspace, name), self.record(workspace, name))

    def _lock(self, workspace: Path, name: str) -> asyncio.Lock:
        return self._locks[f"{workspace}/{name}"]

    def _start_timer(self, record: Record, enabled: Enabled, env: Mapping[str, str] | None) -> None:
        which = record.workspace, record.name
        self.timers[which] = timer = WorkerTimer(record, enabled, self._lock(*which), self.starter, env)
        self._tasks[which] = asyncio.create_task(timer.work(self._wanted_keys, self.keys))
        self._busy.enter()

    def _stop_timer(self, record: Record) -> None:
        if self.timers.pop(which := (record.workspace, record.name), None):
            self._tasks.pop(which).cancel()
            self._busy.leave()


async def list_workers(workers: Workers, caller: Caller) -> list[Worker]:
    here = {(caller.workspace, name) for name in await asyncio.to_thread(worker_paths, caller.workspace)}
    listed = sorted(here.union(workers.timers), key=lambda which: (which[0] != caller.workspace, which))
    return [await describe(workers, workspace, name, caller) for workspace, name in listed]


async def describe(workers: Workers, workspace: Path, name: str, caller: Caller) -> Worker:
    record, timer = workers.record(workspace, name), workers.timers.get((workspace, name))
    enabled = record.enabled
    caller = Caller(workspace, workspace, enabled.environment.env if enabled else caller.env)
    worker = Worker(name=name, workspace=str(workspace), state="disabled")
    try:
        file = await asyncio.to_thread(
            lambda: as_trusted(read_as_enabled(record), workers.starter.home, caller)
        )
    except BlitzError as error:
        worker.state, worker.reason = "broken", sendable(str(error))
    else:
        keys = file.keys
        worker.source, worker.description, worker.schedule = file.source, keys.description, keys.schedule
        worker.MergeFrom(Worker(timezone=keys.timezone, warnings=file.warnings))
    if enabled and timer:
        failure = enabled.failure and f"it could not start when it was last due: {enabled.failure}"
        reason = worker.reason or timer.hold or failure
        worker.state, worker.source, worker.schedule = (
            "held" if reason else "enabled",
            enabled.source,
            enabled.schedule,
        )
        worker.MergeFrom(Worker(reason=reason, timezone=enabled.timezone, version=enabled.version[:12]))
        worker.next_at.FromMilliseconds(round(enabled.due * 1000))
        if timer.env is None and (lost := ", ".join(enabled.environment.lost)):
            worker.warnings.append(f"The commands of {name} lost {lost} in a restart. Enable it again.")
    live = workers.starter.live(record)
    last = live.node.id if live else record.last_run
    if last and (run := await workers.starter.admission.store.queries.find_run(last)):
        worker.last_run.CopyFrom(run)
        worker.last_run.ClearField("prompt")
        worker.last_run.ClearField("result")
    return worker


async def key_warnings(enabled: Enabled, keys: KeyStore) -> list[str]:
    stored = {key.fingerprint for key in (await keys.all()).values()}
    return [
        f"{each.variable} is only in this shell, and secrets are not stored, so after the daemon restarts "
        "the worker waits for it. To store a provider's key: blitz auth import"
        for each in enabled.needs
        if each.fingerprint not in stored
    ]
