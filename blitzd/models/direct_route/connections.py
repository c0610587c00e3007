"""The HTTP client, which is loaded by the first call that needs it."""

import asyncio
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from blitzd.models.direct_route.client import Client


class Connections:
    def __init__(self) -> None:
        self._client: Client | None = None
        self._loading = asyncio.Lock()

    async def client(self) -> "Client":
        async with self._loading:
            if self._client is None:
                # Importing aiohttp would hold up the loop for a fifth of a second.
                module = await asyncio.to_thread(import_module, "blitzd.models.direct_route.client")
                self._client = module.Client()
            return self._client

    async def close(self) -> None:
        if self._client:
            await self._client.close()
