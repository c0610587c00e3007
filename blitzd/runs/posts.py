"""A run's place in its tree."""

from collections.abc import Iterator
from dataclasses import dataclass

from blitz.errors import NotFoundError
from blitz.v1.types_pb2 import Run
from blitzd.core.events import Body
from blitzd.runs.sessions import Session, Sessions
from blitzd.store.queries import Queries


@dataclass(frozen=True)
class Post:
    """It keeps the sessions above it loaded, so that what a task does reaches their logs at once."""

    session: Session
    id: str
    parent: "Post | None" = None
    awaited: bool = False
    """Its parent does nothing until it ends, and takes its result as a call's."""
    origin: str = ""
    """As in TaskStarted."""

    @property
    def run(self) -> Run:
        return self.session.journal.records.runs[self.id]

    @property
    def root(self) -> "Post":
        return self.parent.root if self.parent else self

    def ancestors(self) -> Iterator["Post"]:
        if self.parent:
            yield self.parent
            yield from self.parent.ancestors()

    def note(self, *bodies: Body) -> None:
        """Log what a task of this run did."""
        self.session.journal.append(*bodies, run=self.id)


def is_capped(post: Post | None) -> bool:
    """Whether this run, or one above it, has a cost cap."""
    return post is not None and (post.run.limits.HasField("max_cost_usd") or is_capped(post.parent))


async def find_post(run_id: str, queries: Queries, sessions: Sessions) -> Post:
    run = await queries.find_run(run_id)
    if run is None:
        raise NotFoundError(f"{run_id} has been deleted.")
    parent = await find_post(run.parent, queries, sessions) if run.parent else None
    async with sessions.hold(run.session) as session:
        return Post(session, run_id, parent)
