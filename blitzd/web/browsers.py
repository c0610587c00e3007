"""The browsers that are open."""

from blitz.paths import Home


class Browsers:
    def __init__(self, home: Home) -> None:
        self._home = home

    async def close(self) -> None:
        pass
