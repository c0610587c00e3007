"""The timer of one enabled worker, which starts a run each time that the worker is due."""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from blitz.errors import BlitzError
from blitz.text import sendable
from blitzd.core.caller import Caller
from blitzd.core.model import KeySource
from blitzd.runs.saved import regain
from blitzd.settings.keys import KeyClaim, KeyStore, WantedKeys
from blitzd.workers.starting import Enabled, Record, Starter

# Sleep in short steps: the event loop's clock stops while the machine sleeps, and ignores clock changes.
_MAX_SLEEP_SECONDS = 20

logger = logging.getLogger(__name__)


async def until_due(
    due: float, next_after: Callable[[float], float], wall: Callable[[], float] = time.time
) -> float:
    """Sleep until `due` on the wall clock. Returns the due time, which is earlier if the clock went back."""
    while (now := wall()) < due:
        due = min(due, next_after(now))
        await asyncio.sleep(min(due - now, _MAX_SLEEP_SECONDS))
    return due


@dataclass
class WorkerTimer:
    record: Record
    enabled: Enabled
    lock: asyncio.Lock
    starter: Starter
    env: Mapping[str, str] | None = field(repr=False)
    """The environment of the caller who enabled the worker, with its secrets. None after a restart."""
    hold: str | None = None
    """Why the worker is held, as when it lacks a key."""
    _reporting: asyncio.Task[None] | None = None

    async def work(self, wanted_keys: WantedKeys, keys: KeyStore) -> None:
        enabled = self.enabled
        wanted = (*enabled.needs, *enabled.environment.spares) if self.env is None else ()
        try:
            with wanted_keys.claim({each.fingerprint for each in wanted}) as claim:
                while True:
                    # Look for keys ahead of time, so that a missing key can be supplied before a run is due.
                    await self._environment(claim, keys)
                    enabled.due = await until_due(enabled.due, enabled.next_after)
                    await self._take_turn(await self._environment(claim, keys))
        except Exception as error:
            self.hold = f"{self._explained(error)} Then enable it again."

    async def _take_turn(self, env: Mapping[str, str]) -> None:
        record, enabled, starter = self.record, self.enabled, self.starter
        # The run is stored with this key, so after a crash the key tells whether the run had started.
        key = f"worker {record.workspace} {record.name} {enabled.due}"
        while True:
            async with self.lock:
                earlier = await starter.admission.store.queries.event_with_key(key)
                if earlier or not (live := starter.live(record)):
                    failed_before, enabled.failure = enabled.failure, None
                    if earlier:
                        session = await starter.admission.store.queries.session(earlier.session)
                        record.last_run = session.runs[0]
                    else:
                        await self._start(env, key, failed_before)
                    enabled.due = enabled.next_after(time.time())
                    return await starter.save(record)
            await asyncio.wait([live.task])

    async def _start(self, env: Mapping[str, str], key: str, failed_before: str | None) -> None:
        caller = Caller(self.record.workspace, self.record.workspace, env)
        try:
            await self.starter.start(self.record, caller, key)
        except Exception as error:
            self.enabled.failure = failure = self._explained(error)
            if not failed_before:
                await self.starter.report_held(self.record, caller, failure)

    async def _environment(self, claim: KeyClaim, keys: KeyStore) -> Mapping[str, str]:
        if self.env is not None:
            return self.env
        saved = self.enabled.environment
        try:
            regained = await regain(self.enabled.needs, saved.spares, claim, keys, self._wait_for)
        finally:
            if self._reporting:
                self._reporting.cancel()
            self.hold = self._reporting = None
        return {**saved.env, **regained}

    def _wait_for(self, lacking: Sequence[KeySource]) -> None:
        self.hold = (
            f"it waits for {', '.join(each.variable for each in lacking)}, as it was when it was enabled. "
            "Run any blitz command in a shell that has it, or store it with `blitz auth set`. "
            f"To use another: `blitz workers enable {self.record.name}`."
        )
        self._reporting = self._reporting or asyncio.create_task(self._report_when_due(self.hold))

    async def _report_when_due(self, hold: str) -> None:
        """Notify of the hold only once a run is due, since the next client may well bring the key."""
        await until_due(self.enabled.due, self.enabled.next_after)
        workspace = self.record.workspace
        caller = Caller(workspace, workspace, self.enabled.environment.env)
        await self.starter.report_held(self.record, caller, hold)

    def _explained(self, error: Exception) -> str:
        is_fault = not isinstance(error, BlitzError)
        logger.warning("the worker %s can't start: %s", self.record.name, error, exc_info=is_fault)
        return sendable(f"a fault in Blitz ({error!r}). See `blitz daemon logs`." if is_fault else str(error))
