"""Running the model's tool calls once they are approved, and giving each exactly one result."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass

from blitz.text import one_line, sendable
from blitz.v1.events_pb2 import ToolCall, ToolFinished, ToolStarted
from blitz.words import CallStatus
from blitzd.agent.approval import SUMMARY_WIDTH, ApprovedCall, Approver
from blitzd.agent.transcript import Transcript
from blitzd.core.concurrency import uncancellable
from blitzd.core.errors import RefusedError, RunEndError, ToolError
from blitzd.core.interfaces import StepControl
from blitzd.formats.pictures import prepare_media
from blitzd.hooks.answers import Answer
from blitzd.hooks.runner import require_no_halt
from blitzd.sandbox.workdir import require_root
from blitzd.store.journal import RunLog
from blitzd.tools.base import Interrupted, Result, Tool, ToolContext
from blitzd.tools.registry import parse_call
from blitzd.undo.calls import CallSnapshot
from blitzd.undo.recorder import Recorder

logger = logging.getLogger(__name__)

_MAX_CONCURRENT_READS = 8


@dataclass(frozen=True)
class ToolRunner:
    log: RunLog
    transcript: Transcript
    tools: Sequence[type[Tool]]
    approver: Approver
    recorder: Recorder | None
    steps: StepControl

    async def run(self, calls: Sequence[ToolCall]) -> None:
        """Run the calls in order, except that consecutive reads run concurrently."""
        while calls:
            batch = await self._next_batch(calls)
            calls = calls[len(batch) :]
            # One at a time through the gate, so that a person is asked one thing at a time.
            cleared = [await self._clear(call) for call in batch]
            async with asyncio.TaskGroup() as tasks:
                running = [tasks.create_task(self._execute(call)) for call in filter(None, cleared)]
            for each in running:
                require_no_halt(each.result())

    async def _next_batch(self, calls: Sequence[ToolCall]) -> Sequence[ToolCall]:
        """The reads at the start of `calls`, or else the first call alone."""
        reads = 0
        for call in calls[:_MAX_CONCURRENT_READS] if len(calls) > 1 else ():
            if not await self._is_read(call):
                break
            reads += 1
        return calls[: reads or 1]

    async def _is_read(self, call: ToolCall) -> bool:
        try:
            tool = parse_call(call, self.tools)
            return tool.read_only or (
                tool.overlaps_if_read_only() and (await self.approver.judge(tool)).is_read_only
            )
        except Exception:
            # The call fails again in `_clear`, which tells the model.
            return False

    async def _clear(self, call: ToolCall) -> ApprovedCall | None:
        """The call, ready to run; or None, with its result logged."""
        if (cut := self.transcript.started.get(call.id)) and not cut.repeatable:
            await self.log.append(_outcome_unknown(cut))
            return None
        require_root(self.approver.workdir.root)
        started = ToolStarted(call=call.id, tool=call.tool)
        try:
            return await self.approver.clear(started, parse_call(call, self.tools))
        except RunEndError:
            raise
        except Exception as error:
            await self.log.append(await self._failed(started, error))
            return None

    async def _execute(self, call: ApprovedCall) -> Answer:
        """Returns what the hooks said of its result."""
        call.started.repeatable = call.tool.is_repeatable(call.context)
        async with nullcontext() if call.tool.waits else self.steps.step():
            return await call.hooks.after(await self._run_and_record(call.started, call.tool, call.context))

    async def _run_and_record(self, started: ToolStarted, tool: Tool, context: ToolContext) -> ToolFinished:
        snapshot = CallSnapshot(self.recorder, context.workdir)
        try:
            await snapshot.begin(tool, context)
        except ToolError as error:
            return await self._record_error(started, error, snapshot)
        try:
            await self.log.append(started)
            result = await tool.run(context)
        except Interrupted as cut:
            if not (started.repeatable and self.steps.parking):
                await uncancellable(self._record(started, cut.result, snapshot, completed=cut.completed))
            raise asyncio.CancelledError from None
        except asyncio.CancelledError:
            await uncancellable(self._record_cancelled(started, snapshot))
            raise
        except Exception as error:
            return await uncancellable(self._record_error(started, error, snapshot))
        return await uncancellable(self._record(started, result, snapshot, completed=True))

    async def _record(
        self, started: ToolStarted, result: Result, snapshot: CallSnapshot, *, completed: bool
    ) -> ToolFinished:
        status = CallStatus.ERROR if result.failed else CallStatus.OK
        media, notes = await asyncio.to_thread(prepare_media, result.media) if result.media else ([], [])
        output = await self.approver.workdir.outputs.fit("\n".join([result.text, *notes]))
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
        return finished

    async def _record_error(
        self, started: ToolStarted, error: Exception, snapshot: CallSnapshot
    ) -> ToolFinished:
        await snapshot.end(self.log, finished := await self._failed(started, error))
        return finished

    async def _record_cancelled(self, started: ToolStarted, snapshot: CallSnapshot) -> None:
        """Unless the call changed something, its result is left to the run's end."""
        await snapshot.end(self.log, _outcome_unknown(started), only_if_changed=True)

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
        output = await self.approver.workdir.outputs.fit(f"Error: {text}")
        return _finished(started, CallStatus.ERROR, output, text)


def interrupted(transcript: Transcript) -> list[ToolFinished]:
    """An `interrupted` result for each call that has no result, when its run ends."""
    results = []
    for call in transcript.unanswered.values():
        if started := transcript.started.get(call.id):
            results.append(_outcome_unknown(started))
        else:
            output = "The run was interrupted before this call, so it did not run."
            unstarted = ToolStarted(call=call.id, tool=call.tool)
            results.append(_finished(unstarted, CallStatus.INTERRUPTED, output, "not run"))
    return results


def _outcome_unknown(started: ToolStarted) -> ToolFinished:
    output = "This call was interrupted, and its outcome is unknown. Check before you repeat it."
    return _finished(started, CallStatus.INTERRUPTED, output, "interrupted")


def _finished(started: ToolStarted, status: CallStatus, output: str, brief: str) -> ToolFinished:
    return ToolFinished(
        call=started.call,
        tool=started.tool,
        summary=started.summary,
        status=status,
        output=sendable(output),
        brief=one_line(sendable(brief), SUMMARY_WIDTH),
    )
