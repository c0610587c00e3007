"""A plan is a generator that yields the calls it needs and is sent their answers, so it does no I/O."""

import inspect
import logging
import os
from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, get_args

from blitz.errors import UsageError
from blitz.paths import Home
from blitz.text import sendable
from blitz.v1.types_pb2 import Caller
from blitzctl.caller import this_caller
from blitzctl.client import Client, Received, Sent

if TYPE_CHECKING:
    import grpc

Result = TypeVar("Result")
Folder = str | os.PathLike[str]

logger = logging.getLogger("blitzctl")
# Or logging would fall back on stderr.
logger.addHandler(logging.NullHandler())


@dataclass(frozen=True)
class Call:
    method: Any
    request: Any


@dataclass(frozen=True)
class Read:
    method: Any
    request: Any
    take: Callable[[Any], bool | None]
    timeout: float | None


Plan = Generator[Call | Read, Any, Result]


def call(method: "grpc.UnaryUnaryMultiCallable[Sent, Received]", request: Sent) -> Plan[Received]:
    response: Received = yield Call(method, request)
    for warning in getattr(response, "warnings", ()):
        logger.warning(warning)
    return response


def read(
    method: "grpc.UnaryStreamMultiCallable[Sent, Received]",
    request: Sent,
    take: Callable[[Received], bool | None],
    timeout: float | None = None,
) -> Plan[None]:
    """Hand each response to `take`, until that returns True or the stream ends."""
    yield Read(method, request, take, timeout)


def signature_of(planner: Callable[..., Any]) -> inspect.Signature:
    """For `help` to show of its method, which returns the result and not the plan."""
    signature = inspect.signature(planner)
    own, *others = signature.parameters.values()
    result = get_args(signature.return_annotation)[-1]
    return signature.replace(
        parameters=[own.replace(annotation=own.empty), *others], return_annotation=result
    )


@dataclass(frozen=True)
class Origin:
    """Who makes the calls."""

    stubs: Client
    """Only to name methods. An AsyncClient has the same ones."""
    directory: Path | None
    env: Mapping[str, str]

    def caller(self, directory: Folder | None = None) -> Caller:
        where = self.directory if directory is None else (self.directory or Path()) / as_path(directory)
        if where and not where.is_dir():
            raise UsageError(f"{sendable(str(where))} is not a folder. Name one that exists.")
        caller = this_caller(where)
        caller.env.update(self.env)
        return caller


def as_path(folder: Folder) -> Path:
    return Path(folder).expanduser()


def as_home(home: Home | Folder | None) -> Home | None:
    return home if home is None or isinstance(home, Home) else Home(as_path(home).resolve())


def settle(client: Any, directory: Folder | None, env: Mapping[str, str] | None) -> Origin:
    """Make either client quiet, and fix whom it calls as."""
    origin = Origin(client, None if directory is None else as_path(directory).absolute(), dict(env or {}))
    client.warn = client.link.tell = logger.warning
    client.link.env = origin.env
    return origin
