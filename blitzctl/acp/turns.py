"""The editor's prompts that wait for a run to end."""

import asyncio

from acp.schema import StopReason

from blitz.errors import BlitzError
from blitz.v1.events_pb2 import RunEnded
from blitz.words import Reason, State

Ending = StopReason | BlitzError
Turn = asyncio.Future[Ending]


class Turns:
    def __init__(self) -> None:
        self._waiting: dict[Turn, tuple[str, int]] = {}

    @property
    def latest_run(self) -> str | None:
        return next((run for run, _ in reversed(self._waiting.values())), None)

    def begin(self, run: str, after_seq: int) -> Turn:
        turn: Turn = asyncio.get_running_loop().create_future()
        self._waiting[turn] = run, after_seq
        return turn

    def end_run(self, run: str, seq: int, ending: Ending) -> None:
        for turn, (awaited, after_seq) in list(self._waiting.items()):
            if awaited == run and seq > after_seq:
                self._end(turn, ending)

    def end_all(self, ending: Ending = "end_turn") -> None:
        for turn in list(self._waiting):
            self._end(turn, ending)

    def _end(self, turn: Turn, ending: Ending) -> None:
        del self._waiting[turn]
        if not turn.done():
            turn.set_result(ending)


def ending_of(end: RunEnded, last_finish: str) -> Ending:
    """The protocol's stop reason for a run's end, or an error if none fits.

    `refusal` is never used: it means that the turn is dropped, but a session keeps every turn.
    """
    if end.state == State.DONE:
        return "end_turn"
    if end.state == State.STOPPED:
        return "cancelled"
    if end.reason == Reason.MAX_TURNS:
        return "max_turn_requests"
    if end.reason == Reason.MODEL and last_finish == "length":
        return "max_tokens"
    return BlitzError(end.error or f"the run ended as {end.state}: {end.reason}.")
