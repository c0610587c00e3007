"""The route that sends a model's calls to a litellm child process."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from blitzd.core.model import Prompt, Usage
from blitzd.models.litellm_route.arguments import call_arguments
from blitzd.models.litellm_route.child import Children
from blitzd.models.route import CallPiece, ErrorKind, Json, Piece, RouteError
from blitzd.models.target import Target


class LitellmRoute:
    sees_keep_alives = False

    def __init__(self, children: Children, target: Target) -> None:
        self._children = children
        self._target = target

    def warm(self) -> None:
        self._children.get(self._target.endpoint.environment)

    @asynccontextmanager
    async def stream(self, prompt: Prompt) -> AsyncIterator[AsyncIterator[Piece]]:
        child = self._children.get(self._target.endpoint.environment)
        async with child.call(call_arguments(self._target, prompt)) as frames:
            yield _pieces(frames)


async def _pieces(frames: AsyncIterator[Json]) -> AsyncIterator[Piece]:
    async for frame in frames:
        if piece := frame.get("piece"):
            calls = [CallPiece(**call) for call in piece.pop("calls")]
            usage = piece.pop("usage")
            yield Piece(**piece, calls=calls, usage=Usage(**usage) if usage else None)
        raise_if_failed(frame)


def raise_if_failed(frame: Json) -> None:
    if error := frame.get("end"):
        raise RouteError(ErrorKind(error.pop("kind")), **error)
