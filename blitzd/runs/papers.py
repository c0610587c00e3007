"""What a run needs to go on after a restart, and its log does not hold. It is stored, so it only grows."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from blitz.fingerprints import fingerprint
from blitz.v1.run_service_pb2 import NewWorktree
from blitz.v1.types_pb2 import Choices
from blitzd.core.model import Source
from blitzd.library.agents import Agent
from blitzd.runs.orders import Order, Recovered
from blitzd.runs.posts import Post, is_capped
from blitzd.runs.setup import Setup, secret_variables
from blitzd.system.environment import looks_secret, without
from blitzd.system.workspace import Shell

# A shorter value, such as "1" or "true", turns up in other variables by chance.
_SHORTEST_SECRET = 12


class Worktree(BaseModel):
    name: str | None
    base: str | None
    include_changes: bool


class Papers(BaseModel):
    agent: Agent = Agent("")
    """Less its text, since the log has the prompt that was made of that."""
    directory: str = "/"
    env: Mapping[str, str] = {}
    """The caller's, less its secrets."""
    needs: list[Source] = []
    """The secrets that its models can't do without."""
    spares: list[Source] = []
    """Other providers' keys, which its delegates may use, and its MCP servers' secrets."""
    lost: list[str] = []
    """Secret variables that its commands were allowed to see."""
    awaited: bool = False
    after: str | None = None
    worktree: Worktree | None = None
    models: list[str] = []

    @classmethod
    def of(cls, setup: Setup, *, awaited: bool) -> Self:
        order, env, asked = setup.order, setup.order.shell.env, setup.order.worktree
        secret, named = _secret_names(setup), secret_variables(setup.settings, setup.servers)
        keys = [name for name in secret if name.endswith("_API_KEY") or name in named]
        return cls(
            agent=replace(setup.agent, text="", prompt=""),
            directory=str(order.shell.directory),
            env=without(env, secret),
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
            recovered=Recovered(self.agent, run.model),
        )


def _secret_names(setup: Setup) -> set[str]:
    """Those that look secret, and any other that holds a copy of one."""
    env, named = setup.order.shell.env, secret_variables(setup.settings, setup.servers)
    secret = {name for name, value in env.items() if value and (name in named or looks_secret(name, value))}
    values = [env[name].strip() for name in secret]
    # The path of a key's file is part of many an innocent variable.
    copied = [value for value in values if len(value) >= _SHORTEST_SECRET and not value.startswith("/")]
    stored = {each.fingerprint for each in setup.sources if each.stored}
    return secret | {
        name
        for name, value in env.items()
        if any(each in value for each in copied) or (stored and fingerprint(value) in stored)
    }
