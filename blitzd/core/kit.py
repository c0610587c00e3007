"""What the daemon lends to a run's tools, beyond a place to work."""

from typing import TypeVar

Part = TypeVar("Part")


class Kit:
    """A tool asks for a part by its type, so that none has to know of another's."""

    def __init__(self, *parts: object) -> None:
        self._parts = parts

    def __getitem__(self, kind: type[Part]) -> Part:
        for part in self._parts:
            if isinstance(part, kind):
                return part
        raise LookupError(f"the run was lent no {kind.__name__}")

    def adding(self, part: object) -> "Kit":
        return Kit(*self._parts, part)

    def __contains__(self, kind: type) -> bool:
        return any(isinstance(part, kind) for part in self._parts)
