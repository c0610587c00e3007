"""Errors that stay inside the daemon, and the wording of common ones. `blitz.errors` has those for people."""

from enum import StrEnum
from importlib.util import find_spec
from typing import Literal, TypeVar

from blitz.errors import UsageError
from blitz.text import one_line
from blitz.words import Reason, State

Extra = Literal["browser", "documents", "lsp", "notebooks", "notify", "web"]

GET_EXTRAS = "To get every extra, in Blitz's clone: uv tool install '.[all]'"

_MODULES: dict[Extra, tuple[str, ...]] = {
    "browser": ("playwright",),
    "documents": ("pypdfium2", "docx", "typst"),
    "lsp": ("pygls",),
    "notebooks": ("nbformat",),
    "notify": ("apprise",),
    "web": ("trafilatura", "pypdfium2", "w3lib"),
}

Word = TypeVar("Word", bound=StrEnum)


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


def missing_extra(extra: Extra) -> str | None:
    """A message on how to get the extra, or None if it is installed. None of its modules is imported."""
    if all(map(find_spec, _MODULES[extra])):
        return None
    return f"the extra `{extra}` is not installed. {GET_EXTRAS}"


def parse_enum(kind: type[Word], text: str) -> Word:
    """The member of `kind` that a client named. Raises UsageError."""
    try:
        return kind(text)
    except ValueError:
        what = kind.__name__.lower()
        raise UsageError(f"no {what} {one_line(text, 40)!r}. Choose from: {', '.join(kind)}.") from None
