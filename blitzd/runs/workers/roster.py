"""The workers that the daemon knows, and the shifts of those that are enabled."""

import asyncio
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path

from blitz.errors import ConflictError
from blitzd.core.busy import Busy
from blitzd.core.locks import KeyedLocks
from blitzd.core.wallet import Wallet
from blitzd.library.workers import WorkerFile, read_worker
from blitzd.runs.admission import Admitted
from blitzd.runs.papers import Papers
from blitzd.runs.setup import Setup
from blitzd.runs.workers.records import Enrolment, Record
from blitzd.runs.workers.shift import Shift
from blitzd.runs.workers.starting import Starter
from blitzd.settings.keys import KeyStore
from blitzd.store.workers import read_workers
from blitzd.system.workspace import Shell

_ENVIRONMENT = {"env", "needs", "spares", "lost"}


class Roster:
    def __init__(self, starter: Starter, busy: Busy, wallet: Wallet, keys: KeyStore) -> None:
        self.starter = starter
        self.keys = keys
        self.shifts: dict[tuple[Path, str], Shift] = {}
        self._records: dict[tuple[Path, str], Record] = {}
        self._tasks: dict[tuple[Path, str], asyncio.Task[None]] = {}
        self._locks = KeyedLocks()
        self._busy = busy
        self._wallet = wallet

    async def open(self) -> None:
        """After recovery, so that a run that was live counts as live."""
        for stored in await read_workers(self.starter.admission.store.database):
            record = Record.model_validate_json(stored)
            self._records[record.workspace, record.name] = record
            if record.enrolment:
                self._begin(record, record.enrolment, None)

    def close(self) -> None:
        for task in self._tasks.values():
            task.cancel()

    def record(self, workspace: Path, name: str) -> Record:
        return self._records.get((workspace, name)) or Record(workspace=workspace, name=name)

    async def enable(self, shell: Shell, name: str) -> tuple[WorkerFile, Setup]:
        worker = await asyncio.to_thread(read_worker, shell.workspace, name)
        setup = await self.starter.rehearse(worker, shell)
        new = Enrolment(
            source=worker.source,
            version=worker.version,
            schedule=worker.keys.schedule,
            timezone=worker.keys.timezone or shell.env.get("TZ", "").removeprefix(":") or None,
            papers=Papers(**Papers.of(setup, awaited=False).model_dump(include=_ENVIRONMENT)),
        )
        new.due = new.next_after(time.time())
        async with self._hold(shell.workspace, name) as record:
            if (old := record.enrolment) and (old.schedule, old.timezone) == (new.schedule, new.timezone):
                new.due = old.due
            self._end(record)
            record.enrolment = new
            self._begin(record, new, shell.env)
            await self.starter.save(record)
        return worker, setup

    async def disable(self, workspace: Path, name: str) -> None:
        async with self._hold(workspace, name) as record:
            self._end(record)
            record.enrolment = None
            await self.starter.save(record)

    async def run(self, shell: Shell, name: str, key: str) -> Admitted:
        async with self.alone(shell.workspace, name) as record:
            admitted = await self.starter.start(record, shell, key)
            await self.starter.save(record)
            return admitted

    @asynccontextmanager
    async def alone(self, workspace: Path, name: str) -> AsyncIterator[Record]:
        """No run of this worker is live, and nobody else can start one."""
        async with self._hold(workspace, name) as record:
            if live := self.starter.live(record):
                run = live.post.id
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

    def _begin(self, record: Record, enrolment: Enrolment, env: Mapping[str, str] | None) -> None:
        which = record.workspace, record.name
        self.shifts[which] = shift = Shift(record, enrolment, self._lock(*which), self.starter, env)
        self._tasks[which] = asyncio.create_task(shift.work(self._wallet, self.keys))
        self._busy.enter()

    def _end(self, record: Record) -> None:
        if self.shifts.pop(which := (record.workspace, record.name), None):
            self._tasks.pop(which).cancel()
            self._busy.leave()
