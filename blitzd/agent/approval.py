"""Getting a tool call approved: by the gate and the hooks, or failing that by the reviewer or a person."""

import asyncio
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from blitz.text import one_line, sendable
from blitz.v1.events_pb2 import CallDecided, ToolStarted
from blitz.v1.types_pb2 import Decision
from blitz.words import Mode, Remember, Verdict
from blitzd.agent.review import Reviewer
from blitzd.core.effects import Effect, Execute, Read, UseServer, Write
from blitzd.core.errors import RefusedError
from blitzd.core.interfaces import Person, Preview
from blitzd.core.rules import ALL_EDITS, Rule
from blitzd.hooks.answers import Answer
from blitzd.hooks.calls import CallHooks
from blitzd.hooks.runner import Hooks
from blitzd.hooks.views import views_of, with_input
from blitzd.masking.secrets import refuse_markers
from blitzd.policy.gate import Gate, Judgement
from blitzd.policy.redirects import RedirectGate
from blitzd.sandbox.workdir import Workdir
from blitzd.settings.hooks import TOOL_EVENTS, HookEvent
from blitzd.store.journal import RunLog
from blitzd.tools.base import Tool, ToolContext, ToolServices

SUMMARY_WIDTH = 200
_MAX_PATHS = 100
_HOOK_VERBS = {Verdict.ALLOW: "allows it", Verdict.ASK: "asks about it", Verdict.DENY: "blocks it"}


@dataclass(frozen=True)
class ApprovedCall:
    started: ToolStarted
    tool: Tool
    """A hook may have rewritten it."""
    context: ToolContext
    hooks: CallHooks


@dataclass(frozen=True)
class _Judged:
    effects: list[Effect]
    judgement: Judgement
    files: list[str]
    hooks: CallHooks


@dataclass(frozen=True)
class Approver:
    log: RunLog
    workdir: Workdir
    services: ToolServices
    person_for: Callable[[ToolStarted], Person]
    gate: Gate
    remembered: Sequence[Rule]
    """The session's remembered approvals and the rules of the run's /commands, which grow as it goes on."""
    from_above: Sequence[Rule]
    """For a task, those of the session at the top of its tree."""
    reviewer: Reviewer
    hooks: Hooks

    async def clear(self, call: ToolStarted, tool: Tool) -> ApprovedCall:
        """Completes `call`, and logs each decision. Raises RefusedError."""
        mode, context = Mode(self.log.run.permission_mode), self._context(call)
        call.tool, call.summary = tool.name, _summary(tool)
        judged = await self._judge(tool, context, mode)
        answer = await judged.hooks.decide(HookEvent.PRE_TOOL)
        if answer.tool_input and not answer.blocks:
            tool = with_input(tool, answer.tool_input)
            call.summary, judged = _summary(tool), await self._judge(tool, context, mode)
        judged = replace(judged, judgement=_after_hook(judged.judgement, answer, mode))
        preview = await self._decide(call, tool, context, judged, mode)
        call.paths.extend(judged.files)
        context = replace(
            context,
            read_only=judged.judgement.is_read_only,
            is_private=self._gate_now().is_private,
            approved=preview,
            passage=RedirectGate(self.gate, self.remembered, tool.name, mode, judged.effects).passage,
        )
        return ApprovedCall(call, tool, context, judged.hooks)

    async def judge(self, tool: Tool) -> Judgement:
        """What the gate alone finds. Logs nothing, and asks nobody."""
        mode = Mode(self.log.run.permission_mode)
        return (await self._judge(tool, self._context(ToolStarted()), mode)).judgement

    async def _decide(
        self, call: ToolStarted, tool: Tool, context: ToolContext, judged: _Judged, mode: Mode
    ) -> Preview | None:
        """Returns what the call was approved on, if it needed approval."""
        person, judgement = context.person, judged.judgement
        preview, decision = None, self._record(call, judgement.decision)
        if decision.verdict != Verdict.DENY and (earlier := person.earlier()):
            preview, decision = earlier[0], self._record(call, earlier[1])
        if (
            decision.verdict == Verdict.ASK
            and (answer := await judged.hooks.decide(HookEvent.PERMISSION)).verdict
        ):
            judgement = _after_hook(judgement, answer, mode)
            decision = self._record(call, judgement.decision)
        if decision.verdict == Verdict.ASK:
            preview, why = await tool.preview(context), judgement.why_ask
            if mode is Mode.AUTO and judgement.is_reviewable:
                decision = self._record(call, await self.reviewer.review(tool.name, preview.text))
                why += f"; and {decision.reason}"
            if decision.verdict == Verdict.ASK:
                decision = self._record(call, await person.approve(preview, why, judgement.narrow_rules))
        if decision.verdict == Verdict.DENY:
            raise RefusedError(decision.reason)
        return preview

    def _context(self, call: ToolStarted) -> ToolContext:
        return ToolContext(self.workdir, self.services, self.person_for(call), call.call)

    async def _judge(self, tool: Tool, context: ToolContext, mode: Mode) -> _Judged:
        gate, root = self._gate_now(), self.workdir.root

        def judge() -> _Judged:
            effects = tool.effects(context)
            if any(isinstance(effect, Execute | UseServer) for effect in effects):
                refuse_markers(repr(tool))
            # Look for secrets before the call too, since it may print a file and then remove it.
            self.workdir.secrets.refresh(each.path for each in effects if isinstance(each, Read | Write))
            judgement = gate.judge(tool.name, effects, mode)
            files = [
                self.workdir.relative(path)
                for path in judgement.paths[:_MAX_PATHS]
                if path.is_relative_to(root) and (Write(path) in effects or os.path.isfile(path))  # noqa: PTH113
            ]
            views = views_of(tool, effects) if self.hooks.has(*TOOL_EVENTS) else []
            hooks = CallHooks(self.hooks, context.call, views, partial(judgement.is_about, tool.name))
            return _Judged(effects, judgement, files, hooks)

        return await asyncio.to_thread(judge)

    def _gate_now(self) -> Gate:
        edits = (
            rule for rule in self.from_above if str(rule) == ALL_EDITS and rule.source == Remember.SESSION
        )
        return replace(self.gate, rules=[*self.gate.rules, *self.remembered, *edits])

    def _record(self, call: ToolStarted, decision: Decision) -> Decision:
        self.log.append(CallDecided(call=call.call, tool=call.tool, decision=decision))
        return decision


def _summary(tool: Tool) -> str:
    return one_line(sendable(tool.summary()), SUMMARY_WIDTH)


def _after_hook(judgement: Judgement, answer: Answer, mode: Mode) -> Judgement:
    if (verdict := answer.verdict) is None:
        return judgement
    reason = ": ".join(filter(None, [f"a hook {_HOOK_VERBS[verdict]}", answer.reason.rstrip(".")]))
    if verdict is Verdict.ASK and mode is Mode.DONT_ASK:
        verdict, reason = Verdict.DENY, f"{reason}, and dont-ask mode never asks"
    return judgement.after_hook(verdict, reason, is_users=answer.is_users)
