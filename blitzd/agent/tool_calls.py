"""Taking the model's tool calls through the gate, and giving each exactly one result."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass

from blitz.text import one_line, sendable
from blitz.v1.events_pb2 import ToolCall, ToolFinished, ToolStarted
from blitz.words import CallStatus
from blitzd.agent.call_snapshots import CallSnapshot
from blitzd.agent.clearance import Clearance
from blitzd.agent.transcript import Transcript
from blitzd.core.errors import RefusedError, RunEndError, ToolError
from blitzd.core.pace import Pace
from blitzd.core.person import Person
from blitzd.store.journal import RunLog
from blitzd.system.pictures import fitted
from blitzd.system.place import require_root
from blitzd.system.snapshots.recorder import Recorder
from blitzd.system.waiting import to_the_end
from blitzd.tools.base import Interrupted, Result, Scope, Tool
from blitzd.tools.registry import parse_call

logger = logging.getLogger(__name__)

_SUMMARY_WIDTH = 200
_AT_ONCE = 8


@dataclass(frozen=True)
class ToolRunner:
    log: RunLog
    transcript: Transcript
    tools: Sequence[type[Tool]]
    clearance: Clearance
    person_for: Callable[[ToolStarted], Person]
    recorder: Recorder | None
    pace: Pace

    async def run(self, calls: Sequence[ToolCall]) -> None:
        """In order, but with reads that stand side by side run together."""
        while calls:
            batch = await self._next_batch(calls)
            calls = calls[len(batch) :]
            # One at a time through the gate, so that a person is asked one thing at a time.
            cleared = [await self._clear(call) for call in batch]
            async with asyncio.TaskGroup() as tasks:
                for ready in filter(None, cleared):
                    tasks.create_task(self._execute(*ready))

    async def _next_batch(self, calls: Sequence[ToolCall]) -> Sequence[ToolCall]:
        """The reads at the start of `calls`, or else the first alone."""
        reads = 0
        for call in calls[:_AT_ONCE] if len(calls) > 1 else ():
            if not await self._is_read(call):
                break
            reads += 1
        return calls[: reads or 1]

    async def _is_read(self, call: ToolCall) -> bool:
        try:
            tool = parse_call(call, self.tools)
            return tool.parallel or (tool.overlaps_if_read_only() and await self.clearance.is_read_only(tool))
        except Exception:
            # It fails again when it is cleared, and the model is told then.
            return False

    async def _clear(self, call: ToolCall) -> tuple[ToolStarted, Tool, Scope] | None:
        """The call, ready to run; or None, with its result logged."""
        if (cut := self.transcript.started.get(call.id)) and not cut.repeatable:
            await self.log.append(_unknown(cut))
            return None
        require_root(self.clearance.place.root)
        started = ToolStarted(call=call.id, tool=call.tool)
        try:
            tool = parse_call(call, self.tools)
            started.tool, started.summary = tool.name, one_line(sendable(tool.summary()), _SUMMARY_WIDTH)
            return started, tool, await self.clearance.clear(started, tool, self.person_for(started))
        except RunEndError:
            raise
        except Exception as error:
            await self.log.append(await self._failed(started, error))
            return None

    async def _execute(self, started: ToolStarted, tool: Tool, scope: Scope) -> None:
        started.repeatable = tool.is_repeatable(scope)
        async with nullcontext() if tool.waits else self.pace.step():
            await self._make(started, tool, scope)

    async def _make(self, started: ToolStarted, tool: Tool, scope: Scope) -> None:
        snapshot = CallSnapshot(self.recorder, scope.place)
        try:
            await snapshot.begin(tool, scope)
        except ToolError as error:
            await self._record_error(started, error, snapshot)
            return
        try:
            await self.log.append(started)
            result = await tool.run(scope)
        except Interrupted as cut:
            if not (started.repeatable and self.pace.parking):
                await to_the_end(self._record(started, cut.result, snapshot, completed=cut.completed))
            raise asyncio.CancelledError from None
        except asyncio.CancelledError:
            await to_the_end(self._record_cut(started, snapshot))
            raise
        except Exception as error:
            await to_the_end(self._record_error(started, error, snapshot))
        else:
            await to_the_end(self._record(started, result, snapshot, completed=True))

    async def _record(
        self, started: ToolStarted, result: Result, snapshot: CallSnapshot, *, completed: bool
    ) -> None:
        status = CallStatus.ERROR if result.failed else CallStatus.OK
        media, notes = await asyncio.to_thread(fitted, result.media) if result.media else ([], [])
        output = await self.clearance.place.outputs.fit("\n".join([result.text, *notes]))
        finished = _finished(started, status if completed else CallStatus.INTERRUPTED, output, result.brief)
        finished.MergeFrom(
            ToolFinished(
                diff=sendable(result.diff),
                files=result.files,
                polled=result.polled,
                process=result.process,
                media=media,
            )
        )
        await snapshot.end(self.log, finished, *result.events)

    async def _record_error(self, started: ToolStarted, error: Exception, snapshot: CallSnapshot) -> None:
        await snapshot.end(self.log, await self._failed(started, error))

    async def _record_cut(self, started: ToolStarted, snapshot: CallSnapshot) -> None:
        """Unless the call changed something, its result is left to the run's end."""
        await snapshot.end(self.log, _unknown(started), only_if_changed=True)

    async def _failed(self, started: ToolStarted, error: Exception) -> ToolFinished:
        match error:
            case RefusedError():
                finished = _finished(started, CallStatus.REFUSED, f"Refused: {error}.", str(error))
                finished.needs_person = error.needs_person
                return finished
            case ToolError():
                text = str(error)
            case OSError(strerror=str(cause)):
                text = f"{error.filename}: {cause}." if error.filename else f"{cause}."
            case _:
                logger.error("%s failed", started.tool, exc_info=error)
                text = f"The tool failed: {type(error).__name__}: {error}"
        output = await self.clearance.place.outputs.fit(f"Error: {text}")
        return _finished(started, CallStatus.ERROR, output, text)


def interrupted(transcript: Transcript) -> list[ToolFinished]:
    """A result for each call that will now never get its own."""
    results = []
    for call in transcript.unanswered.values():
        if started := transcript.started.get(call.id):
            results.append(_unknown(started))
        else:
            output = "The run was interrupted before this call, so it did not run."
            unstarted = ToolStarted(call=call.id, tool=call.tool)
            results.append(_finished(unstarted, CallStatus.INTERRUPTED, output, "not run"))
    return results


def _unknown(started: ToolStarted) -> ToolFinished:
    output = "This call was interrupted, and its outcome is unknown. Check before you repeat it."
    return _finished(started, CallStatus.INTERRUPTED, output, "interrupted")


def _finished(started: ToolStarted, status: CallStatus, output: str, brief: str) -> ToolFinished:
    return ToolFinished(
        call=started.call,
        tool=started.tool,
        summary=started.summary,
        status=status,
        output=sendable(output),
        brief=one_line(sendable(brief), _SUMMARY_WIDTH),
    )
