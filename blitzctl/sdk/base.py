"""What every method of the Python API builds on."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from blitz.errors import UsageError
from blitz.text import sendable
from blitz.v1.types_pb2 import Caller, Request, Run
from blitzctl.connection.aio import AsyncClient
from blitzctl.connection.caller import this_caller
from blitzctl.connection.client import Received, Sent

if TYPE_CHECKING:
    import grpc

    from blitz.v1.artifact_service_pb2 import Artifact
    from blitz.v1.memory_service_pb2 import Note

Folder = str | os.PathLike[str]

logger = logging.getLogger("blitzctl")
# Otherwise logging would fall back on stderr.
logger.addHandler(logging.NullHandler())


class Methods:
    """Subclasses must await nothing but `api`, so that `Client` can run them with no event loop."""

    def __init__(self, api: AsyncClient, directory: Folder | None, env: Mapping[str, str] | None) -> None:
        self.api = api
        """Every RPC, by its service."""
        self._directory = None if directory is None else as_path(directory).absolute()
        self._env = api.link.env = dict(env or {})
        api.link.warn = api.link.announce = logger.warning

    async def _call(
        self, method: "grpc.aio.UnaryUnaryMultiCallable[Sent, Received]", request: Sent
    ) -> Received:
        response = await self.api.call(method, request)
        for warning in getattr(response, "warnings", ()):
            logger.warning(warning)
        return response

    def _path(self, path: Folder) -> Path:
        return (self._directory or Path()) / as_path(path)

    def _caller(self, directory: Folder | None = None) -> Caller:
        where = self._directory if directory is None else self._path(directory)
        if where and not where.is_dir():
            raise UsageError(f"{sendable(str(where))} is not a folder. Name one that exists.")
        caller = this_caller(where)
        caller.env.update(self._env)
        return caller


def as_path(path: Folder) -> Path:
    return Path(path).expanduser()


def id_of(thing: "Run | Request | Artifact | Note | str") -> str:
    return sendable(thing) if isinstance(thing, str) else thing.id
