"""The one place that decides whether a tool call may run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from blitz.text import one_line, sendable
from blitz.v1.types_pb2 import Decision
from blitz.words import Decider, Mode, Verdict
from blitzd.core.effects import (
    Delegate,
    Effect,
    Execute,
    LeavePlan,
    Read,
    SearchWeb,
    UseServer,
    UseSkill,
    Visit,
    Write,
    WriteUserWide,
)
from blitzd.core.rules import Rule
from blitzd.policy.claims import (
    Claim,
    CommandLine,
    Need,
    name_claim,
    read_claim,
    server_claim,
    write_claim,
)
from blitzd.policy.paths import PathPolicy
from blitzd.policy.shell.patterns import Match
from blitzd.policy.visits import web_claim

_PASSES_IN = {
    Need.NOTHING: set(Mode),
    Need.CHANGE: {Mode.ACCEPT_EDITS, Mode.AUTO, Mode.BYPASS},
    Need.NETWORK: {Mode.BYPASS},
    Need.OPEN_NETWORK: set(Mode),
    Need.SERVER: {Mode.BYPASS},
    Need.NO_SANDBOX: {Mode.BYPASS},
    Need.INSTALL: {Mode.BYPASS},
}
_ASKS_BECAUSE = {
    Need.CHANGE: "it would make a change, in {mode} mode",
    Need.NETWORK: "it would use the network",
    Need.SERVER: "it would call an MCP server",
    Need.NO_SANDBOX: "there is no sandbox",
    Need.INSTALL: "later runs in any workspace could run it",
}
_SHELL_TOOL = "run_shell_command"
_STRICTNESS = list(Verdict)


@dataclass(frozen=True)
class Judgement:
    parts: Sequence[tuple[Claim, Decision]]

    @property
    def decision(self) -> Decision:
        """The strictest decision of the parts. In a tie, the most informative."""

        def weight(part: tuple[Claim, Decision]) -> tuple[int, bool, bool]:
            claim, decision = part
            return (
                _STRICTNESS.index(Verdict(decision.verdict)),
                decision.by != Decider.MODE,
                claim.need is not Need.NOTHING,
            )

        return max(self.parts, key=weight)[1]

    @property
    def why_ask(self) -> str:
        """Every reason, since approving the call grants all that it claims."""
        reasons = [decision.reason for _, decision in self._asking]
        if any(claim.need is Need.NETWORK for claim, _ in self.parts):
            reasons.insert(0, _ASKS_BECAUSE[Need.NETWORK])
        reasons.sort(key=lambda reason: "sandbox" not in reason and "network" not in reason)
        return "; and ".join(list(dict.fromkeys(reasons))[:4])

    @property
    def is_read_only(self) -> bool:
        return all(claim.need is Need.NOTHING for claim, _ in self.parts)

    @property
    def is_reviewable(self) -> bool:
        """Whether it asks only for the network or a server. A reviewer never overrules a rule or guard."""
        return all(
            claim.need in (Need.NETWORK, Need.SERVER) and decision.by == Decider.MODE
            for claim, decision in self._asking
        )

    @property
    def narrow_rules(self) -> list[str]:
        """The allow rules under which the call would not have asked. Empty if there are no such rules."""
        rules = [
            claim.narrow_rule if decision.by == Decider.MODE else None for claim, decision in self._asking
        ]
        return list(dict.fromkeys(filter(None, rules))) if all(rules) else []

    @property
    def paths(self) -> list[Path]:
        return list(dict.fromkeys(claim.path for claim, _ in self.parts if claim.path))

    def is_about(self, tool: str, rule: Rule) -> bool:
        """Whether the rule covers any part of the call, or might."""
        return rule.name == tool.lower() or any(claim.caught_by(rule) for claim, _ in self.parts)

    def after_hook(self, verdict: Verdict, reason: str, *, is_users: bool) -> "Judgement":
        """A hook can always tighten. It can answer only what the mode asks, and never a rule or guard."""
        if verdict is not Verdict.ALLOW:
            claim = Claim(self.decision.subject, Need.NOTHING)
            return Judgement([(claim, _decision(claim, verdict, Decider.HOOK, reason)), *self.parts])

        def lifted(claim: Claim, decision: Decision) -> Decision:
            is_modes = decision.verdict == Verdict.ASK and decision.by == Decider.MODE
            may_lift = is_modes and (is_users or claim.need is Need.CHANGE)
            return _decision(claim, verdict, Decider.HOOK, reason) if may_lift else decision

        return Judgement([(claim, lifted(claim, decision)) for claim, decision in self.parts])

    @property
    def _asking(self) -> list[tuple[Claim, Decision]]:
        return [(claim, decision) for claim, decision in self.parts if decision.verdict == Verdict.ASK]


@dataclass(frozen=True)
class Gate:
    path_policy: PathPolicy
    rules: Sequence[Rule]
    command_allowlists: Sequence[Sequence[Rule]] = ()
    """Command allowlists, from the agent's file and its mandate. A command must fit one rule of each list."""

    def judge(self, tool: str, effects: Sequence[Effect], mode: Mode) -> Judgement:
        claims = [claim for effect in effects for claim in self._claims(effect, mode)]
        # Leaving plan mode is the one thing that plan mode asks about.
        mode = Mode.DEFAULT if LeavePlan() in effects else mode
        return Judgement([(c, self._decide(c, tool, mode)) for c in claims or [Claim(tool, Need.NOTHING)]])

    def is_private(self, path: Path) -> bool:
        """Whether reading this file would be denied or would need approval."""
        return self.path_policy.is_hidden(path) or self._catches_read(path, Verdict.DENY, Verdict.ASK)

    def is_denied(self, name: str) -> bool:
        """Whether a rule denies reading this path in the workspace."""
        return self._catches_read(name, Verdict.DENY)

    def _catches_read(self, path: Path | str, *verdicts: Verdict) -> bool:
        # This runs for each file of a listing and each line of a search, and most runs have no such rule.
        rules = [rule for rule in self.rules if rule.verdict in verdicts and rule.name == "read"]
        return bool(rules) and any(
            map(read_claim(self.path_policy.workspace / path, self.path_policy).caught_by, rules)
        )

    def _claims(self, effect: Effect, mode: Mode) -> Iterator[Claim]:
        match effect:
            case Read():
                yield read_claim(effect.path, self.path_policy)
            case Write():
                yield write_claim(effect.path, self.path_policy)
            case Execute():
                yield from CommandLine(effect, self.path_policy).claims()
            case Delegate(name) | UseSkill(name):
                yield name_claim("agent" if isinstance(effect, Delegate) else "skill", name)
            case UseServer():
                yield server_claim(effect)
            case Visit() | SearchWeb():
                yield web_claim(effect, self.path_policy, self.rules)
            case WriteUserWide():
                yield Claim(effect.what, Need.INSTALL if effect.is_code else Need.CHANGE)
            case LeavePlan() if mode is Mode.PLAN:
                yield Claim("the plan", Need.PERSON, "a plan is for a person to accept")
            case LeavePlan():
                yield Claim("the plan", Need.NEVER, "the session is not in plan mode")

    def _decide(self, claim: Claim, tool: str, mode: Mode) -> Decision:
        """Deny beats ask, which beats allow, which beats the mode. Only plan mode holds against allow."""
        denying, certainty = self._catching(Verdict.DENY, claim, tool)
        if denying and certainty is Match.YES:
            return _by_rule(claim, Verdict.DENY, denying, "denies")
        if claim.need is Need.NEVER:
            return _decision(claim, Verdict.DENY, Decider.GUARD, claim.why)
        if tool == _SHELL_TOOL and not claim.incidental:
            for rules in self.command_allowlists:
                if not any(map(claim.allowed_by, rules)):
                    only = ", ".join(rule.pattern or "" for rule in rules)
                    return _decision(claim, Verdict.DENY, Decider.GUARD, f"this agent may run only: {only}")
        if mode is Mode.PLAN and claim.need is not Need.NOTHING and not claim.reads:
            return _decision(claim, Verdict.DENY, Decider.MODE, "plan mode allows only reading")
        decision = self._ask_or_allow(claim, tool, mode, denying)
        if mode is Mode.DONT_ASK and decision.verdict == Verdict.ASK:
            why = "no rule allows it" if decision.by == Decider.MODE else decision.reason
            decision.verdict, decision.reason = Verdict.DENY, f"{why}, and dont-ask mode never asks"
        return decision

    def _ask_or_allow(self, claim: Claim, tool: str, mode: Mode, might_deny: Rule | None) -> Decision:
        if claim.need is Need.PERSON:
            return _decision(claim, Verdict.ASK, Decider.GUARD, claim.why)
        if might_deny:
            return _by_rule(claim, Verdict.ASK, might_deny, "might deny")
        if asking := self._catching(Verdict.ASK, claim, tool)[0]:
            return _by_rule(claim, Verdict.ASK, asking, "asks about")
        if claim.need is Need.NOTHING:
            return _decision(
                claim, Verdict.ALLOW, Decider.MODE, "it changes no file, so it passes in every mode"
            )
        for rule in self.rules:
            if rule.verdict is Verdict.ALLOW and (rule.name == tool.lower() or claim.allowed_by(rule)):
                return _by_rule(claim, Verdict.ALLOW, rule, "allows")
        if mode in _PASSES_IN[claim.need]:
            passer = "sandbox.network" if claim.need is Need.OPEN_NETWORK else f"{mode} mode"
            return _decision(claim, Verdict.ALLOW, Decider.MODE, f"{passer} lets it pass")
        return _decision(claim, Verdict.ASK, Decider.MODE, _ASKS_BECAUSE[claim.need].format(mode=mode))

    def _catching(self, verdict: Verdict, claim: Claim, tool: str) -> tuple[Rule | None, Match]:
        found: tuple[Rule | None, Match] = None, Match.NO
        for rule in self.rules:
            if rule.verdict is verdict:
                match = Match.YES if rule.name == tool.lower() else claim.caught_by(rule)
                if match > found[1]:
                    found = rule, match
        return found


def _decision(claim: Claim, verdict: Verdict, by: Decider, reason: str) -> Decision:
    return Decision(
        verdict=verdict, by=by, reason=sendable(reason), subject=one_line(sendable(claim.subject), 200)
    )


def _by_rule(claim: Claim, verdict: Verdict, rule: Rule, verb: str) -> Decision:
    decision = _decision(
        claim, verdict, Decider.RULE, f"the rule {rule} {verb} {one_line(claim.subject, 80)}"
    )
    decision.rule, decision.source = str(rule), rule.source
    return decision
