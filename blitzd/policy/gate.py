"""The one place that decides whether a tool call may run."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

from blitz.words import Mode
from blitzd.core.effects import Effect, Execute, LeavePlan, Read, Write


class Verdict(IntEnum):
    """Ordered so that the strictest is the greatest."""

    ALLOW = 0
    ASK = 1
    DENY = 2


@dataclass(frozen=True)
class Decision:
    verdict: Verdict
    reason: str = ""


def decide(effects: Sequence[Effect], mode: Mode) -> Decision:
    """A call is held to the strictest decision on any of its effects."""
    decisions = (_decide(effect, mode) for effect in effects)
    return max(decisions, key=lambda decision: decision.verdict, default=Decision(Verdict.ALLOW))


def _decide(effect: Effect, mode: Mode) -> Decision:
    match effect, mode:
        case Read(), _:
            return Decision(Verdict.ALLOW)
        case LeavePlan(), Mode.PLAN:
            return Decision(Verdict.ASK)
        case LeavePlan(), _:
            return Decision(Verdict.DENY, "the session is not in plan mode")
        case _, Mode.PLAN:
            return Decision(Verdict.DENY, "plan mode allows only reading")
        case _, Mode.DONT_ASK:
            return Decision(Verdict.DENY, "dont-ask mode refuses what would need approval")
        case (Write(), Mode.ACCEPT_EDITS) | (Write() | Execute(), Mode.BYPASS):
            return Decision(Verdict.ALLOW)
    return Decision(Verdict.ASK)
