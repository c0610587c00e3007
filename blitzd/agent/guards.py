"""Checks made before each turn. A guard ends the run, returns a reminder for the model, or passes."""

import re
from collections.abc import Callable

from blitz.v1.types_pb2 import Run
from blitz.words import Reason, State
from blitzd.agent.transcript import Transcript
from blitzd.core.errors import RunEndError
from blitzd.core.model import Finish

Guard = Callable[[Run, Transcript], str | None]

_NUDGE_AT_REPEATS = 3
_END_AT_REPEATS = 6
_MAX_FRUITLESS_REPLIES = 4

_FRUITLESS: dict[str, tuple[str, str]] = {
    Finish.LENGTH: (
        "were cut off at max_tokens. Raise it in [model_settings]",
        "Your reply was cut off at the output limit. Go on from exactly where it stopped.",
    ),
    Finish.MALFORMED: (
        "made no call that could be run",
        "Nothing in your reply was run{detail}. If you meant to call a tool, make a real tool call now. "
        "If you were only quoting a call, answer again and say 'for example' before it.",
    ),
}
"""A finish -> what is wrong with such replies, for a person and for the model."""
_EMPTY = "were empty", "Your reply was empty. Go on with the task, or give your final answer."

_NOT_PROSE = re.compile(r"```.*?```|`[^`\n]*`|https?://\S+", re.DOTALL)
_LIST_ITEM = re.compile(r"\s*([-*]\s|\w[.)]\s|$)")
_ASKING = re.compile(r"[?\uff1f]|\bplease confirm\b|\bbefore I (go on|continue|proceed)\b", re.IGNORECASE)


def turn_limit(run: Run, transcript: Transcript) -> str | None:
    limit = run.limits.max_turns
    left = limit - run.turns
    if left <= 0:
        raise RunEndError(
            State.LIMITED, Reason.MAX_TURNS, f"It met its limit of {limit} turn{'s' * (limit > 1)}."
        )
    if run.turns and run.turns == limit * 9 // 10:
        return f"Only {left} of your {limit} turns remain. Wrap up now: report what is done and what is not."
    if run.turns and run.turns == limit * 7 // 10:
        return (
            f"{left} of your {limit} turns remain. Start to wrap up: finish what matters most, and check it."
        )
    return None


def repetition(run: Run, transcript: Transcript) -> str | None:
    count = transcript.repeats.count
    if count >= _END_AT_REPEATS:
        message = f"the model made the same calls with the same results {count} times in a row."
        raise RunEndError(State.FAILED, Reason.LOOP, message)
    if count >= _NUDGE_AT_REPEATS:
        return (
            f"You have repeated the same calls with the same results {count} times. Try a different "
            "approach, or stop and say what blocks you. If you keep repeating them, the run will be ended."
        )
    return None


def unfinished_reply(run: Run, transcript: Transcript) -> str | None:
    reply, count = transcript.last_reply, transcript.fruitless_replies
    if reply is None or not count:
        return None
    detail = f": {reply.finish_detail.rstrip('.')}" if reply.finish_detail else ""
    if reply.finish == Finish.REFUSAL:
        raise RunEndError(
            State.FAILED, Reason.MODEL, f"{reply.model} declined to answer{detail}. Reword the request."
        )
    fault, reminder = _FRUITLESS.get(reply.finish, _EMPTY)
    if count >= _MAX_FRUITLESS_REPLIES:
        raise RunEndError(
            State.FAILED, Reason.MODEL, f"the last {count} replies of {reply.model} {fault}{detail}."
        )
    return reminder.format(detail=detail)


def asks_something(answer: str) -> bool:
    """Whether an answer ends by asking the reader, perhaps ahead of a list of choices."""
    lines = _NOT_PROSE.sub("", answer).strip().splitlines()
    while len(lines) > 1 and _LIST_ITEM.match(lines[-1]):
        lines.pop()
    return bool(_ASKING.search("\n".join(lines).rpartition("\n\n")[2]))


GUARDS: list[Guard] = [turn_limit, repetition, unfinished_reply]
