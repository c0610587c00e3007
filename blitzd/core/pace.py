"""When a run may work, for the parts that sit below the scheduler."""

from contextlib import AbstractAsyncContextManager
from typing import Protocol


class Pace(Protocol):
    @property
    def parking(self) -> bool:
        """The daemon is leaving. What is cancelled now is left for the next one, and has not ended."""
        ...

    def step(self) -> AbstractAsyncContextManager[None]:
        """Wait until the run may work. A daemon that is leaving gives the block time to finish."""
        ...
