"""The editor's prompts that wait for a run to end."""

import asyncio
from typing import Literal

from blitz.errors import BlitzError
from blitz.v1.events_pb2 import RunEnded
from blitz.words import Reason, State

StopReason = Literal["end_turn", "max_tokens", "max_turn_requests", "refusal", "cancelled"]
Ending = StopReason | BlitzError

_FINISHES: dict[str, StopReason] = {"refusal": "refusal", "length": "max_tokens"}


class Turns:
    def __init__(self) -> None:
        self._waiting: dict[asyncio.Future[Ending], tuple[str, int]] = {}
        self._cancelled: set[asyncio.Future[Ending]] = set()

    def begin(self, run: str, after_seq: int) -> asyncio.Future[Ending]:
        turn: asyncio.Future[Ending] = asyncio.get_running_loop().create_future()
        self._waiting[turn] = run, after_seq
        return turn

    def cancel(self) -> str | None:
        """However they end now, they were cancelled. Returns the latest one's run."""
        self._cancelled = set(self._waiting)
        return next((run for run, _ in reversed(self._waiting.values())), None)

    def end_run(self, run: str, seq: int, ending: Ending) -> None:
        for turn, (awaited, after_seq) in list(self._waiting.items()):
            if awaited == run and seq > after_seq:
                self._end(turn, ending)

    def end_all(self, ending: Ending = "end_turn") -> None:
        for turn in list(self._waiting):
            self._end(turn, ending)

    def _end(self, turn: asyncio.Future[Ending], ending: Ending) -> None:
        del self._waiting[turn]
        if not turn.done():
            turn.set_result("cancelled" if turn in self._cancelled else ending)


def ending_of(end: RunEnded, last_finish: str) -> Ending:
    """An end for which the protocol has no true word is an error."""
    if end.state == State.DONE:
        return "end_turn"
    if end.state == State.STOPPED:
        return "cancelled"
    if end.reason == Reason.MAX_TURNS:
        return "max_turn_requests"
    if end.reason == Reason.MODEL and last_finish in _FINISHES:
        return _FINISHES[last_finish]
    return BlitzError(end.error or f"the run ended as {end.state}: {end.reason}.")
