"""What a hook's exit code and output mean."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from blitz.text import sendable
from blitz.words import Verdict
from blitzd.settings.hooks import HookEvent

_BLOCKING_CODE = 2
_MAX_CHARS = 10_000
_PRINTS_CONTEXT = (HookEvent.SESSION_START, HookEvent.PROMPT, HookEvent.EXPANSION)
_CAN_BLOCK = (
    HookEvent.PROMPT,
    HookEvent.EXPANSION,
    HookEvent.PRE_TOOL,
    HookEvent.POST_TOOL,
    HookEvent.TOOL_FAILURE,
    HookEvent.PRE_COMPACT,
    HookEvent.STOP,
    HookEvent.SUBAGENT_STOP,
)
_VERDICTS = {
    "allow": Verdict.ALLOW,
    "approve": Verdict.ALLOW,
    "ask": Verdict.ASK,
    "defer": Verdict.ASK,
    "deny": Verdict.DENY,
    "block": Verdict.DENY,
}
_STRICTNESS = [None, *Verdict]


@dataclass(frozen=True)
class Answer:
    verdict: Verdict | None = None
    """`deny` stands for any block: of a call, a prompt, a compaction or the agent's stop."""
    reason: str = ""
    context: str = ""
    """For the model."""
    notice: str = ""
    """For the person."""
    halt: str = ""
    """Why the whole run must end, if it must."""
    tool_input: dict[str, Any] | None = None
    tool_output: str | None = None
    is_users: bool = False
    """The verdict is from one of the user's own hooks."""

    @property
    def blocks(self) -> bool:
        return self.verdict is Verdict.DENY

    def as_advice(self) -> "Answer":
        """For a hook marked `async`, which decides nothing."""
        return Answer(context=_joined([self.context, self.reason if self.blocks else ""]), notice=self.notice)


def combined(answers: Sequence[Answer]) -> Answer:
    """The strictest verdict, and the last rewrite."""
    verdict = max((each.verdict for each in answers), key=_STRICTNESS.index, default=None)
    deciding = [each for each in answers if each.verdict is verdict]
    return Answer(
        verdict,
        _joined([each.reason for each in deciding]),
        _joined([each.context for each in answers]),
        halt=_joined([each.halt for each in answers]),
        tool_input=next((each.tool_input for each in reversed(answers) if each.tool_input), None),
        is_users=any(each.is_users for each in deciding),
    )


def read_answer(event: HookEvent, code: int, stdout: str, stderr: str) -> Answer | None:
    """None if the hook failed."""
    document = None
    with suppress(ValueError, RecursionError):
        document = json.loads(stdout) if stdout.lstrip().startswith("{") else None
    answer = _from_json(event, document) if document is not None else None
    if code == _BLOCKING_CODE:
        if event not in _CAN_BLOCK:
            return answer if answer and answer.blocks else None
        answer = answer or Answer()
        reason = (answer.reason if answer.blocks else "") or _text(stderr) or _text(stdout)
        return replace(answer, verdict=Verdict.DENY, reason=reason)
    if answer or code:
        return answer
    return Answer(context=_text(stdout) if event in _PRINTS_CONTEXT else "")


def _from_json(event: HookEvent, document: dict[str, Any]) -> Answer:
    specific = _table(document.get("hookSpecificOutput"))
    # Scripts often put a field one level from where it belongs, and a guard's should still hold.
    fields = document | specific
    said = [
        (fields.get("permissionDecision"), fields.get("permissionDecisionReason")),
        (fields.get("decision"), fields.get("reason")),
    ]
    halts = document.get("continue") is False
    if event is HookEvent.PERMISSION:
        decision = _table(specific.get("decision"))
        # What it allows is a rewritten call, and the person is asked about this one.
        is_rewritten = decision.get("behavior") == "allow" and decision.get("updatedInput")
        said = [] if is_rewritten else [(decision.get("behavior"), decision.get("message"))]
        halts |= decision.get("interrupt") is True
    elif event not in _CAN_BLOCK:
        said = []
    decided = combined([Answer(_VERDICTS.get(str(word).lower()), _text(why)) for word, why in said])
    context = _text(fields.get("additionalContext"))
    if event in (HookEvent.STOP, HookEvent.SUBAGENT_STOP):
        # There, context keeps the agent going as a block does, and to halt is only to let it stop.
        holds = (decided.blocks or bool(context)) and not halts
        decided = Answer(Verdict.DENY if holds else None, _joined([decided.reason, context]))
        context, halts = "", False
    output = specific.get("updatedToolOutput", specific.get("updatedMCPToolOutput"))
    return Answer(
        decided.verdict,
        decided.reason,
        context,
        _text(document.get("systemMessage")),
        (_text(document.get("stopReason")) or decided.reason or "it gave no reason") if halts else "",
        _table(specific.get("updatedInput")) or None,
        None if output is None or event is not HookEvent.POST_TOOL else _as_output(output),
    )


def _as_output(value: object) -> str:
    if isinstance(value, dict) and "stdout" in value:
        value = _joined([str(value.get(stream) or "") for stream in ("stdout", "stderr")])
    return sendable(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))


def _table(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _text(value: object) -> str:
    text = sendable(str(value or "")).strip()
    return text if len(text) <= _MAX_CHARS else f"{text[:_MAX_CHARS]}…"


def _joined(texts: Sequence[str]) -> str:
    return "\n".join(dict.fromkeys(filter(None, texts)))
