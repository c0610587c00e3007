"""Workers as clients see them."""

import asyncio
from pathlib import Path

from blitz.errors import BlitzError
from blitz.text import sendable
from blitz.v1.worker_service_pb2 import Worker
from blitzd.library.workers import as_trusted, worker_paths
from blitzd.runs.workers.records import Enrolment
from blitzd.runs.workers.roster import Roster
from blitzd.runs.workers.starting import read_as_pinned
from blitzd.settings.keys import KeyStore
from blitzd.system.workspace import Shell


async def list_workers(roster: Roster, shell: Shell) -> list[Worker]:
    here = {(shell.workspace, name) for name in await asyncio.to_thread(worker_paths, shell.workspace)}
    listed = sorted(here.union(roster.shifts), key=lambda which: (which[0] != shell.workspace, which))
    return [await describe(roster, workspace, name, shell) for workspace, name in listed]


async def describe(roster: Roster, workspace: Path, name: str, asker: Shell) -> Worker:
    record, shift = roster.record(workspace, name), roster.shifts.get((workspace, name))
    pin = record.enrolment
    shell = Shell(workspace, workspace, pin.papers.env if pin else asker.env)
    worker = Worker(name=name, workspace=str(workspace), state="disabled")
    try:
        file = await asyncio.to_thread(lambda: as_trusted(read_as_pinned(record), roster.starter.home, shell))
    except BlitzError as error:
        worker.state, worker.reason = "broken", sendable(str(error))
    else:
        keys = file.keys
        worker.path, worker.description, worker.schedule = file.source, keys.description, keys.schedule
        worker.MergeFrom(Worker(timezone=keys.timezone, warnings=file.warnings))
    if pin and shift:
        failure = pin.failure and f"it could not start when it was last due: {pin.failure}"
        reason = worker.reason or shift.hold or failure
        worker.state, worker.path, worker.schedule = "held" if reason else "enabled", pin.source, pin.schedule
        worker.MergeFrom(Worker(reason=reason, timezone=pin.timezone, version=pin.version[:12]))
        worker.next_at.FromMilliseconds(round(pin.due * 1000))
        if shift.env is None and (lost := ", ".join(pin.papers.lost)):
            worker.warnings.append(f"The commands of {name} lost {lost} in a restart. Enable it again.")
    live = roster.starter.live(record)
    last = live.post.id if live else record.last_run
    if last and (run := await roster.starter.admission.store.queries.find_run(last)):
        worker.last_run.CopyFrom(run)
        worker.last_run.ClearField("prompt")
        worker.last_run.ClearField("result")
    return worker


async def key_warnings(enrolment: Enrolment, keys: KeyStore) -> list[str]:
    stored = {key.fingerprint for key in (await keys.all()).values()}
    return [
        f"{each.variable} is only in this shell, and secrets are not stored, so after the daemon restarts "
        "the worker waits for it. To store a provider's key: blitz auth import"
        for each in enrolment.needs
        if each.fingerprint not in stored
    ]
