"""The OAuth tokens of remote servers. They are kept with the keys, each under its server's URL."""

import asyncio
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from blitz.paths import Home
from blitzd.mcp.server import Server
from blitzd.settings.keys import LOGIN_PREFIX, KeyStore
from blitzd.settings.layers import load_user_settings

if TYPE_CHECKING:
    from mcp.client.oauth import InMemoryOAuthStore, StoreKey, UserAuth


def login_name(server: Server) -> str:
    return _name_for(server.entry.url)


def _name_for(url: str) -> str:
    """A URL may hold a secret. And a project that reuses a server's name must not get its tokens."""
    return LOGIN_PREFIX + hashlib.sha256(url.encode()).hexdigest()[:32]


@dataclass
class Logins:
    """The SDK's `OAuthStore`. All but tokens is needed only during a login, and stays in memory."""

    home: Home
    keys: KeyStore
    _passing: "InMemoryOAuthStore | None" = None
    _writing: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def has(self, server: Server) -> bool:
        return bool(server.entry.url) and login_name(server) in await self.keys.all()

    def auth(self, server: Server, env: Mapping[str, str]) -> "UserAuth":
        """Sends the server's token, and refreshes it. The SDK is slow to import: call it in a thread."""
        from blitzd.mcp.oauth import user_auth

        return user_auth(server.entry, self, env)

    async def get(self, key: "StoreKey", /) -> str | None:
        if key.kind != "tokens" or not key.context:
            return await self._in_memory().get(key)
        return await self.keys.secret(_name_for(key.context.server_url), None)

    async def compare_and_set(
        self, key: "StoreKey", expected: str | None, value: str | None, ttl: int | None, /
    ) -> bool:
        if key.kind != "tokens" or not key.context:
            return await self._in_memory().compare_and_set(key, expected, value, ttl)
        name = _name_for(key.context.server_url)
        async with self._writing:
            if await self.get(key) != expected:
                return False
            if value is None:
                await self.keys.delete(name)
            else:
                settings = (await asyncio.to_thread(load_user_settings, self.home)).settings
                await self.keys.set(name, value, None, settings.auth)
        return True

    def _in_memory(self) -> "InMemoryOAuthStore":
        from mcp.client.oauth import InMemoryOAuthStore

        self._passing = self._passing or InMemoryOAuthStore()
        return self._passing
