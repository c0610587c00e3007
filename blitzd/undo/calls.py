"""Keeping what a call will change, and adding what it did change to its result."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial

from blitz.text import one_line, sendable
from blitz.v1.events_pb2 import ChangesRecorded, FileVersion, Notice, ToolFinished
from blitz.words import Access, Level
from blitzd.core.concurrency import ShrinkablePool, uncancellable
from blitzd.core.effects import Effect, Execute, UseServer, Write
from blitzd.core.errors import ToolError
from blitzd.core.events import Body
from blitzd.sandbox.bubblewrap import can_trap
from blitzd.sandbox.traps import FileOp, RefusedWriteError
from blitzd.sandbox.workdir import Workdir
from blitzd.store.journal import RunLog
from blitzd.tools.base import Tool, ToolContext
from blitzd.undo.recorder import Recorder, Recording

_MAX_LISTED = 1000

# A first scan can take seconds, and must not hold up the threads that everything else shares.
_threads = ShrinkablePool(16, "snapshot")


@dataclass
class CallSnapshot:
    recorder: Recorder | None
    """None if undo is turned off."""
    workdir: Workdir
    _may_change: bool = False
    _warning: str = ""

    async def begin(self, tool: Tool, context: ToolContext) -> None:
        """Raises ToolError if the call could destroy what can't be kept."""
        if self.recorder and not tool.read_only and not context.read_only:
            # The call is about to fail in the same way, and will say so.
            with suppress(OSError):
                await self.cover(await asyncio.wrap_future(_threads.submit(tool.effects, context)))

    async def cover(self, effects: Sequence[Effect]) -> None:
        recorder, sandbox = self.recorder, self.workdir.sandbox
        if recorder is None:
            return
        for effect in effects:
            keep: Callable[[], str | None] | None = None
            if isinstance(effect, Write):
                keep = partial(recorder.before, FileOp.WRITE, str(effect.path))
            elif isinstance(effect, Execute) and sandbox and effect.access is not Access.HOST:
                keep = None if await can_trap(sandbox.backend) else partial(recorder.scan, is_approved=False)
            elif isinstance(effect, Execute | UseServer):
                keep = partial(recorder.scan, is_approved=True)
            self._may_change |= isinstance(effect, Write | Execute | UseServer)
            try:
                if keep and (warning := await asyncio.wrap_future(_threads.submit(keep))):
                    self._warning = warning
            except RefusedWriteError as refusal:
                raise ToolError(sendable(str(refusal))) from None

    async def end(
        self, log: RunLog, finished: ToolFinished, *more: Body, only_if_changed: bool = False
    ) -> None:
        """Log the result, with what the call changed."""
        recorded = Recording()
        if self.recorder and self._may_change:
            recorded = await _record(self.recorder, goes_on=bool(self.workdir.processes.running))
        if recorded.snapshot or not only_if_changed:
            _describe(recorded, finished)
            await log.append(finished, *more, *_notices(recorded, self._warning))
        recorded.confirm()


@asynccontextmanager
async def recording(
    recorder: Recorder | None, workdir: Workdir, log: RunLog, access: Access
) -> AsyncIterator[None]:
    """Log what a command inside the block changes. Raises ToolError if undo could not cover it."""
    await CallSnapshot(recorder, workdir).cover([Execute("", access)])
    try:
        yield
    finally:
        if recorder:
            await uncancellable(log_other_changes(recorder, log, goes_on=bool(workdir.processes.running)))


async def log_other_changes(recorder: Recorder, log: RunLog, *, goes_on: bool = False) -> None:
    """Log the changes that no call's result holds, such as a background process's or a check's."""
    if recorder.has_changes:
        await log_changes(await _record(recorder, goes_on=goes_on), log)


async def log_changes(recorded: Recording, log: RunLog) -> None:
    _describe(recorded, event := ChangesRecorded())
    if bodies := [*([event] if recorded.snapshot else []), *_notices(recorded)]:
        await log.append(*bodies)
    recorded.confirm()


async def _record(recorder: Recorder, *, goes_on: bool) -> Recording:
    return await asyncio.wrap_future(_threads.submit(recorder.record, goes_on=goes_on))


def _describe(recorded: Recording, event: ToolFinished | ChangesRecorded) -> None:
    event.snapshot, event.undoable = recorded.snapshot, recorded.is_undoable
    event.losses.extend(map(sendable, recorded.losses[:_MAX_LISTED]))
    listed = {file.path for file in event.files}
    for change in recorded.listed[:_MAX_LISTED]:
        if (name := sendable(change.path)) not in listed:
            listed.add(name)
            digest = change.after.content if change.after else ""
            event.files.append(FileVersion(path=name, digest=digest, changed=True, unseen=True))


def _notices(recorded: Recording, *more: str) -> list[Notice]:
    lost = one_line(sendable(", ".join(recorded.losses)), 200)
    texts = [recorded.warning, lost and f"`blitz undo` can't bring back {lost}.", *more]
    return [Notice(level=Level.WARNING, text=text) for text in texts if text]
