"""Taking the model's tool calls through the gate, and giving each exactly one result."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace

from blitz.text import one_line, sendable
from blitz.v1.events_pb2 import CallDecided, ToolCall, ToolFinished, ToolStarted
from blitz.v1.types_pb2 import Decision
from blitz.words import CallStatus, Mode, Verdict
from blitzd.agent.review import Reviewer
from blitzd.agent.transcript import Transcript
from blitzd.core.concurrency import uncancellable
from blitzd.core.effects import Effect, Execute, Read, UseServer, Write
from blitzd.core.errors import RefusedError, RunEndError, ToolError
from blitzd.core.interfaces import Person, StepControl
from blitzd.core.rules import Rule
from blitzd.formats.pictures import prepare_media
from blitzd.masking.secrets import refuse_markers
from blitzd.policy.gate import Gate, Judgement
from blitzd.policy.redirects import RedirectGate
from blitzd.sandbox.workdir import Workdir, require_root
from blitzd.store.journal import RunLog
from blitzd.tools.base import Interrupted, Result, Tool, ToolContext, ToolServices
from blitzd.tools.registry import parse_call
from blitzd.undo.calls import CallSnapshot
from blitzd.undo.recorder import Recorder

logger = logging.getLogger(__name__)

_SUMMARY_WIDTH = 200
_MAX_CONCURRENT_READS = 8


@dataclass(frozen=True)
class Approver:
    """Gets a call approved: by the gate, or failing that by the reviewer or a person."""

    log: RunLog
    workdir: Workdir
    services: ToolServices
    person_for: Callable[[ToolStarted], Person]
    gate: Gate
    remembered: Sequence[Rule]
    """The session's remembered approvals, which grow as the run goes on."""
    reviewer: Reviewer

    async def clear(self, call: ToolStarted, tool: Tool) -> ToolContext:
        """Get the call approved and return its context, or raise RefusedError. Logs each decision."""
        mode = Mode(self.log.run.permission_mode)
        context = self._context(call)
        person = context.person
        effects, judgement = await self._judge(tool, context, mode)
        decision = self._record(call, judgement.decision)
        preview = None
        if decision.verdict != Verdict.DENY and (earlier := person.earlier()):
            preview, decision = earlier[0], self._record(call, earlier[1])
        if decision.verdict == Verdict.ASK:
            preview = await tool.preview(context)
            why = judgement.why_ask
            if mode is Mode.AUTO and judgement.is_reviewable:
                decision = self._record(call, await self.reviewer.review(tool.name, preview.text))
                why += f"; and {decision.reason}"
            if decision.verdict == Verdict.ASK:
                decision = self._record(call, await person.approve(preview, why, judgement.narrow_rules))
        if decision.verdict == Verdict.DENY:
            raise RefusedError(decision.reason)
        redirects = RedirectGate(self.gate, self.remembered, tool.name, mode, effects)
        return replace(
            context,
            read_only=judgement.is_read_only,
            is_private=self._gate_now().is_private,
            approved=preview,
            passage=redirects.passage,
        )

    async def is_read_only(self, tool: Tool) -> bool:
        """Whether the gate finds that the call changes nothing. Logs nothing, and asks nobody."""
        mode = Mode(self.log.run.permission_mode)
        return (await self._judge(tool, self._context(ToolStarted()), mode))[1].is_read_only

    def _context(self, call: ToolStarted) -> ToolContext:
        return ToolContext(self.workdir, self.services, self.person_for(call), call.call)

    async def _judge(self, tool: Tool, context: ToolContext, mode: Mode) -> tuple[list[Effect], Judgement]:
        gate = self._gate_now()

        def judge() -> tuple[list[Effect], Judgement]:
            effects = tool.effects(context)
            if any(isinstance(effect, Execute | UseServer) for effect in effects):
                refuse_markers(repr(tool))
            # Look for secrets before the call too, since it may print a file and then remove it.
            self.workdir.secrets.refresh(each.path for each in effects if isinstance(each, Read | Write))
            return effects, gate.judge(tool.name, effects, mode)

        return await asyncio.to_thread(judge)

    def _gate_now(self) -> Gate:
        return replace(self.gate, rules=[*self.gate.rules, *self.remembered])

    def _record(self, call: ToolStarted, decision: Decision) -> Decision:
        self.log.append(CallDecided(call=call.call, tool=call.tool, decision=decision))
        return decision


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
                for ready in filter(None, cleared):
                    tasks.create_task(self._execute(*ready))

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
            return tool.read_only or (tool.overlaps_if_read_only() and await self.approver.is_read_only(tool))
        except Exception:
            # The call fails again in `_clear`, which tells the model.
            return False

    async def _clear(self, call: ToolCall) -> tuple[ToolStarted, Tool, ToolContext] | None:
        """The call, ready to run; or None, with its result logged."""
        if (cut := self.transcript.started.get(call.id)) and not cut.repeatable:
            await self.log.append(_outcome_unknown(cut))
            return None
        require_root(self.approver.workdir.root)
        started = ToolStarted(call=call.id, tool=call.tool)
        try:
            tool = parse_call(call, self.tools)
            started.tool, started.summary = tool.name, one_line(sendable(tool.summary()), _SUMMARY_WIDTH)
            return started, tool, await self.approver.clear(started, tool)
        except RunEndError:
            raise
        except Exception as error:
            await self.log.append(await self._failed(started, error))
            return None

    async def _execute(self, started: ToolStarted, tool: Tool, context: ToolContext) -> None:
        started.repeatable = tool.is_repeatable(context)
        async with nullcontext() if tool.waits else self.steps.step():
            await self._run_and_record(started, tool, context)

    async def _run_and_record(self, started: ToolStarted, tool: Tool, context: ToolContext) -> None:
        snapshot = CallSnapshot(self.recorder, context.workdir)
        try:
            await snapshot.begin(tool, context)
        except ToolError as error:
            await self._record_error(started, error, snapshot)
            return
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
            await uncancellable(self._record_error(started, error, snapshot))
        else:
            await uncancellable(self._record(started, result, snapshot, completed=True))

    async def _record(
        self, started: ToolStarted, result: Result, snapshot: CallSnapshot, *, completed: bool
    ) -> None:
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

    async def _record_error(self, started: ToolStarted, error: Exception, snapshot: CallSnapshot) -> None:
        await snapshot.end(self.log, await self._failed(started, error))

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
        brief=one_line(sendable(brief), _SUMMARY_WIDTH),
    )
