"""The live child processes."""

import asyncio
from collections.abc import Mapping

from blitzd.models.litellm_route.child import Child

_IDLE_SECONDS = 600


class Children:
    """One for each environment, because litellm reads proxies and cloud credentials from there."""

    def __init__(self, idle_seconds: float = _IDLE_SECONDS) -> None:
        self._idle_seconds = idle_seconds
        self._children: dict[Child, Mapping[str, str]] = {}

    def get(self, environment: Mapping[str, str]) -> Child:
        for child, its_environment in self._children.items():
            if child.alive and its_environment == environment:
                return child
        started = Child(environment, self._idle_seconds)
        self._children[started] = environment
        started.life.add_done_callback(lambda _: self._children.pop(started))
        return started

    async def close(self) -> None:
        for child in self._children:
            child.end()
        await asyncio.gather(*(child.life for child in self._children), return_exceptions=True)
