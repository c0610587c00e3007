"""What a run needs to go on after a restart, and its log does not hold. It is stored, so it only grows."""

from collections.abc import Mapping
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from blitz.fingerprints import fingerprint
from blitz.v1.run_service_pb2 import NewWorktree
from blitz.v1.types_pb2 import Choices
from blitzd.core.model import Source
from blitzd.runs.orders import Order
from blitzd.runs.posts import Post, is_capped
from blitzd.runs.setup import Setup
from blitzd.system.environment import looks_secret
from blitzd.system.workspace import Shell

# A shorter value, such as "1" or "true", turns up in other variables by chance.
_SHORTEST_SECRET = 12


class Worktree(BaseModel):
    name: str | None
    base: str | None
    include_changes: bool


class Papers(BaseModel):
    directory: str = "/"
    env: Mapping[str, str] = {}
    """The caller's, less its secrets."""
    needs: list[Source] = []
    """The secrets that its models can't do without."""
    spares: list[Source] = []
    """Other providers' keys, which its delegates may use."""
    lost: list[str] = []
    """Secret variables that its commands were allowed to see."""
    awaited: bool = False
    after: str | None = None
    worktree: Worktree | None = None
    models: list[str] = []

    @classmethod
    def of(cls, setup: Setup, *, awaited: bool) -> Self:
        order, env, asked = setup.order, setup.order.shell.env, setup.order.worktree
        secret = _secret_names(setup)
        keys = [name for name in secret if name.endswith("_API_KEY") or name in setup.settings.key_variables]
        return cls(
            directory=str(order.shell.directory),
            env={name: value for name, value in env.items() if name not in secret},
            needs=list({each: None for each in setup.sources if each.stored or each.variable in secret}),
            spares=[Source(name, fingerprint(env[name])) for name in keys],
            lost=sorted(secret.intersection(setup.command_env)),
            awaited=awaited,
            after=order.after,
            worktree=asked
            and Worktree(name=asked.name, base=asked.base, include_changes=asked.include_changes),
            models=list(order.models),
        )

    def order(self, post: Post) -> Order:
        run, memory = post.run, post.session.memory
        workspace, directory = Path(run.workspace), Path(self.directory)
        return Order(
            Shell(directory if directory.is_dir() else workspace, workspace, self.env),
            Choices(permission_mode=run.permission_mode),
            run.limits,
            background=run.background,
            no_input=memory.configured.no_input,
            interactive=memory.configured.interactive,
            after=None if memory.has_run else self.after,
            mandate=memory.mandate,
            capped=is_capped(post.parent),
            worktree=NewWorktree(**self.worktree.model_dump()) if self.worktree else None,
            checkout=memory.checkout,
            check=memory.check,
            best_of=run.best_of,
            models=self.models,
            recovered=run,
        )


def _secret_names(setup: Setup) -> set[str]:
    """Those that look secret, and any other that holds a copy of a key."""
    env, named = setup.order.shell.env, setup.settings.key_variables
    secret = {name for name, value in env.items() if value and (name in named or looks_secret(name, value))}
    keys = [
        env[each.variable].strip() for each in setup.sources if each.variable in secret and not each.stored
    ]
    stored = {each.fingerprint for each in setup.sources if each.stored}
    return secret | {
        name
        for name, value in env.items()
        if len(value) >= _SHORTEST_SECRET
        and (
            fingerprint(value) in stored or any(len(key) >= _SHORTEST_SECRET and key in value for key in keys)
        )
    }
