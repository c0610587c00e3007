"""The connections that are open."""

from blitz.paths import Home


class McpPool:
    def __init__(self, home: Home) -> None:
        self._home = home

    async def close(self) -> None:
        pass
