"""Judging the sites that a call comes to while it runs: by a redirect, or as parts of a page."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from blitz.words import Decider, Mode, Verdict
from blitzd.core.effects import Effect, SiteVerdict, Visit
from blitzd.core.rules import Rule
from blitzd.policy.gate import Gate
from blitzd.policy.visits import is_named


@dataclass(frozen=True)
class RedirectGate:
    gate: Gate
    remembered: Sequence[Rule]
    """The session's remembered approvals, which grow as the run goes on."""
    tool: str
    mode: Mode
    cleared: Sequence[Effect]

    def passage(self, visit: Visit) -> SiteVerdict:
        gate = replace(self.gate, rules=[*self.gate.rules, *self.remembered])
        decision = gate.judge(self.tool, [visit], self.mode).decision
        verdict = Verdict(decision.verdict)
        # Sites are compared as text, so that an approval holds across a redirect from http to https.
        approved = {str(each.site) for each in self.cleared if isinstance(each, Visit)}
        if verdict is Verdict.ASK and str(visit.site) in approved:
            verdict = Verdict.ALLOW
        return SiteVerdict(
            verdict, decision.reason, is_named(visit.site, gate.rules), decision.by == Decider.RULE
        )
