"""Errors that reach a person. Each says the cause and then the remedy.

The type fixes the gRPC status and the exit code, so an error raised in the daemon comes out of a
client as the same type.
"""

from typing import ClassVar


class BlitzError(Exception):
    status: ClassVar[str] = "INTERNAL"
    exit_code: ClassVar[int] = 1


class UsageError(BlitzError):
    """A bad argument or setting."""

    status = "INVALID_ARGUMENT"
    exit_code = 2


class NotFoundError(BlitzError):
    status = "NOT_FOUND"


class ConflictError(BlitzError):
    """The run, session or other resource exists, but its state does not allow the request."""

    status = "FAILED_PRECONDITION"


class UnavailableError(BlitzError):
    """The daemon can't be reached, or is shutting down."""

    status = "UNAVAILABLE"


class StalledError(BlitzError):
    """The daemon can't store anything for now, so its runs stand still."""

    status = "RESOURCE_EXHAUSTED"


def error_type(status: str) -> type[BlitzError]:
    """The error that a gRPC status name stands for."""
    return next(
        (kind for kind in BlitzError.__subclasses__() if vars(kind).get("status") == status), BlitzError
    )
