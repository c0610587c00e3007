"""Errors that stay inside the daemon. Those that reach a person are in `blitz.errors`."""

from blitz.words import Reason, State


class ToolError(Exception):
    """A call failed. The message tells the model what to do about it."""


class RefusedError(Exception):
    """A call was not let through. The message says why in a few words, for the model and the person."""

    def __init__(self, message: str, *, needs_person: bool = False) -> None:
        super().__init__(message)
        self.needs_person = needs_person


class RunEndError(Exception):
    """The run can't go on. The message tells the person why."""

    def __init__(self, state: State, reason: Reason, message: str) -> None:
        super().__init__(message)
        self.state = state
        self.reason = reason
