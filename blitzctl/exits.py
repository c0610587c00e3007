"""Exit codes that say how runs ended."""

from collections.abc import Iterable

from blitz.v1.types_pb2 import Landing, Run
from blitz.words import LandingState, State

DONE, FAILED, LIMITED, NEEDS_PERSON, STOPPED = 0, 1, 3, 4, 130

_BEST_TO_WORST = [DONE, NEEDS_PERSON, LIMITED, STOPPED, FAILED]
_CODES: dict[str, int] = {State.DONE: DONE, State.LIMITED: LIMITED, State.STOPPED: STOPPED}
_OF_LANDING: dict[str, int] = {
    LandingState.WAITING: NEEDS_PERSON,
    LandingState.FAILED: FAILED,
    LandingState.STOPPED: STOPPED,
}


def exit_code(run: Run) -> int:
    """The exit code for a run's state and its landing's. A run that has not ended counts as failed."""
    if run.state != State.DONE:
        return _CODES.get(run.state, FAILED)
    return _OF_LANDING.get(run.landing.state, NEEDS_PERSON if run.needs_person else DONE)


def is_asking(run: Run) -> bool:
    """Whether the run, a task of it or an item of a batch waits for a person's answer."""
    return run.open_requests > 0 or any(item.open_requests for item in run.items)


def landing_code(landing: Landing) -> int:
    """The exit code for a change that was asked to land."""
    return DONE if landing.state == LandingState.LANDED else _OF_LANDING.get(landing.state, FAILED)


def worst(codes: Iterable[int]) -> int:
    return max(codes, key=_BEST_TO_WORST.index, default=DONE)
