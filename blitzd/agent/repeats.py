"""Noticing that a model makes the same calls over and over."""

import json
from collections import deque

from blitz.v1 import events_pb2 as ev
from blitz.words import Sender
from blitzd.core.events import Body

_MAX_CYCLE = 3
_REMEMBERED_TURNS = 32

# A call that took this long was waiting for something, and may fairly be made again.
_LONG_CALL_SECONDS = 20

# Outputs are compared by their ends, since the middle of a long one names the file that holds it.
_COMPARED_CHARS = 8192


class Repeats:
    """Detects a model that loops. A fold that keeps a signature of each recent turn's calls and results."""

    def __init__(self) -> None:
        self._turns: deque[set[int]] = deque(maxlen=_REMEMBERED_TURNS)
        self._calls: dict[str, tuple[str, str]] = {}
        self._started: dict[str, int] = {}

    @property
    def count(self) -> int:
        """How many times in a row the latest turn, or short cycle of turns, has happened."""
        turns = list(reversed(self._turns))
        best = 1
        for period in range(1, _MAX_CYCLE + 1):
            pairs = zip(turns, turns[period:], strict=False)
            alike = next((n for n, (a, b) in enumerate(pairs) if a != b), max(len(turns) - period, 0))
            best = max(best, alike // period + 1)
        return best

    def apply(self, body: Body | None, event: ev.Event) -> None:
        match body:
            case ev.RunConfigured() | ev.MessageQueued(sender=Sender.USER):
                self._turns.clear()
            case ev.ModelReplied() if body.calls:
                self._calls = {call.id: (call.tool, _canonical(call.arguments)) for call in body.calls}
                self._started.clear()
                self._turns.append(set())
            case ev.ToolStarted():
                self._started[body.call] = event.time.seconds
            case ev.ToolFinished() if self._turns:
                took = event.time.seconds - self._started.get(body.call, event.time.seconds)
                ends = body.output[:_COMPARED_CHARS], body.output[-_COMPARED_CHARS:]
                signature = hash((self._calls[body.call], ends, *(each.data for each in body.media)))
                self._turns[-1].add(event.seq if body.polled or took >= _LONG_CALL_SECONDS else signature)


def _canonical(arguments: str) -> str:
    try:
        return json.dumps(json.loads(arguments), sort_keys=True)
    except (ValueError, RecursionError):
        return arguments
