"""Notes that outlast a session."""

from dataclasses import dataclass

from blitzd.store.log import Store


@dataclass(frozen=True)
class Notes:
    """A workspace's own, and the user's."""

    store: Store
    workspace: str
