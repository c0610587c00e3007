"""Gathering what a run's tools need of the daemon."""

from collections.abc import Sequence
from dataclasses import dataclass

from blitz.paths import Home
from blitzd.core.kit import Kit
from blitzd.runs.posts import Post
from blitzd.runs.setup import Setup
from blitzd.store.artifacts import Publisher
from blitzd.store.log import Store
from blitzd.store.notes import Notes


@dataclass(frozen=True)
class Lender:
    home: Home
    store: Store
    shared: Sequence[object]
    """What all runs are lent alike."""

    def kit(self, post: Post, setup: Setup) -> Kit:
        return Kit(
            *self.shared,
            post.run,
            setup.model.info,
            setup.circumstances,
            Notes.of(self.store, post.run.workspace, post.id),
            Publisher(self.home, self.store, post.run),
        )
