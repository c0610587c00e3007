"""Getting a call cleared: by the gate, and if that is not enough by the reviewer or a person."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace

from blitz.v1.events_pb2 import CallDecided, ToolStarted
from blitz.v1.types_pb2 import Decision
from blitz.words import Mode, Verdict
from blitzd.agent.review import Reviewer
from blitzd.core.effects import Effect, Execute, Read, UseServer, Write
from blitzd.core.errors import RefusedError
from blitzd.core.person import Person
from blitzd.core.rules import Rule
from blitzd.core.team import Team
from blitzd.policy.gate import Gate, Judgement
from blitzd.policy.redirects import RedirectGate
from blitzd.store.journal import RunLog
from blitzd.system.masking.secrets import refuse_markers
from blitzd.system.place import Place
from blitzd.tools.base import Scope, Tool


@dataclass(frozen=True)
class Clearance:
    log: RunLog
    place: Place
    team: Team
    gate: Gate
    remembered: Sequence[Rule]
    """The session's remembered approvals, which grow as the run goes on."""
    reviewer: Reviewer

    async def clear(self, call: ToolStarted, tool: Tool, person: Person) -> Scope:
        """What the call may reach. Raises RefusedError. Each decision is logged on the way."""
        mode = Mode(self.log.run.permission_mode)
        effects, judgement = await self._judge(tool, mode)
        decision = self._record(call, judgement.decision)
        preview = None
        if decision.verdict != Verdict.DENY and (earlier := person.earlier()):
            preview, decision = earlier[0], self._record(call, earlier[1])
        if decision.verdict == Verdict.ASK:
            preview = await tool.preview(self.place)
            why = judgement.why_ask
            if mode is Mode.AUTO and judgement.is_reviewable:
                decision = self._record(call, await self.reviewer.review(tool.name, preview.text))
                why += f"; and {decision.reason}"
            if decision.verdict == Verdict.ASK:
                decision = self._record(call, await person.approve(preview, why, judgement.narrow_rules))
        if decision.verdict == Verdict.DENY:
            raise RefusedError(decision.reason)
        redirects = RedirectGate(self.gate, self.remembered, tool.name, mode, effects)
        return Scope(
            self.place,
            person,
            judgement.is_read_only,
            self._gate_now().is_private,
            preview,
            self.team,
            call.call,
            redirects.passage,
        )

    async def is_read_only(self, tool: Tool) -> bool:
        """Nothing is logged, and nobody is asked."""
        return (await self._judge(tool, Mode(self.log.run.permission_mode)))[1].is_read_only

    async def _judge(self, tool: Tool, mode: Mode) -> tuple[list[Effect], Judgement]:
        gate = self._gate_now()

        def judge() -> tuple[list[Effect], Judgement]:
            effects = tool.effects(self.place)
            if any(isinstance(effect, Execute | UseServer) for effect in effects):
                refuse_markers(repr(tool))
            # Before the call too, since it may print a file and then remove it.
            self.place.secrets.refresh(each.path for each in effects if isinstance(each, Read | Write))
            return effects, gate.judge(tool.name, effects, mode)

        return await asyncio.to_thread(judge)

    def _gate_now(self) -> Gate:
        return replace(self.gate, rules=[*self.gate.rules, *self.remembered])

    def _record(self, call: ToolStarted, decision: Decision) -> Decision:
        self.log.append(CallDecided(call=call.call, tool=call.tool, decision=decision))
        return decision
