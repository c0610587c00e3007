"""The language servers that are running."""

from blitz.paths import Home


class LspPool:
    def __init__(self, home: Home) -> None:
        self._home = home

    async def close(self) -> None:
        pass
