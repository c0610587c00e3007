"""What a run needs after a restart and its log does not hold: the caller's environment and its keys."""

import os
from collections.abc import Callable, Container, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Self

from pydantic import BaseModel

from blitz.errors import UsageError
from blitz.fingerprints import fingerprint
from blitzd.core.caller import Caller
from blitzd.core.model import KeySource
from blitzd.library.agents.agent import Agent
from blitzd.masking.detection import looks_secret, without
from blitzd.policy.run_policy import secret_variables
from blitzd.runs.config import RunConfig
from blitzd.settings.keys import KeyClaim, KeyStore
from blitzd.settings.schema import Settings

# A shorter value, such as "1" or "true", turns up in other variables by chance.
_MIN_SECRET = 12


class SavedEnvironment(BaseModel):
    """A caller's environment with no secret in it, but with a fingerprint to know each by again."""

    env: Mapping[str, str] = {}
    """The variables that are not secret."""
    needs: list[KeySource] = []
    """The secrets that its models can't do without."""
    spares: list[KeySource] = []
    """Other providers' keys, which its delegates may use, and its MCP servers' secrets."""
    lost: list[str] = []
    """Secret variables that its commands were allowed to see."""

    @classmethod
    def of(
        cls, caller: Caller, settings: Settings, config: RunConfig | None, also: Container[str] = ()
    ) -> Self:
        """`also` names other secrets that it should get back."""
        env, sources = caller.env, config.sources if config else ()
        named = secret_variables(settings, config.servers if config else ())
        secret = _secret_names(env, named, sources)
        keys = [name for name in secret if name.endswith("_API_KEY") or name in named or name in also]
        return cls(
            env=without(env, secret),
            needs=list(dict.fromkeys(each for each in sources if each.stored or each.variable in secret)),
            spares=[KeySource(name, fingerprint(env[name])) for name in keys],
            lost=sorted(secret.intersection(config.command_env if config else ())),
        )


class SavedRun(SavedEnvironment):
    """Stored as JSON, so fields may be added and never renamed."""

    agent: Agent = Agent("")
    """The run's agent without its text, since the log has the prompt that was made of that."""

    @classmethod
    def of(
        cls, caller: Caller, settings: Settings, config: RunConfig | None, also: Container[str] = ()
    ) -> Self:
        saved = super().of(caller, settings, config, also)
        if config:
            saved.agent = replace(config.agent, text="", prompt="")
        return saved


def _secret_names(env: Mapping[str, str], named: set[str], sources: Sequence[KeySource]) -> set[str]:
    """The variables that look secret, and any other that holds a copy of one."""
    secret = {name for name, value in env.items() if value and (name in named or looks_secret(name, value))}
    values = [env[name].strip() for name in secret]
    # The path of a key's file is part of many an innocent variable.
    copied = [value for value in values if len(value) >= _MIN_SECRET and not value.startswith("/")]
    stored = {each.fingerprint for each in sources if each.stored}
    return secret | {
        name
        for name, value in env.items()
        if any(each in value for each in copied) or (stored and fingerprint(value) in stored)
    }


async def regain(
    needs: Sequence[KeySource],
    spares: Sequence[KeySource],
    claim: KeyClaim,
    keys: KeyStore,
    on_lack: Callable[[Sequence[KeySource]], None],
) -> dict[str, str]:
    """The variables to set, once all of `needs` are at hand. `on_lack` is told of any that are not."""
    claim.offer(os.environ.values())
    while True:
        in_store = await _look_in_store(keys, needs, claim)
        claim.grown.clear()
        # One that is still stored is read from there, which ties it to its endpoint.
        every = dict.fromkeys((*needs, *spares))
        wanted = [each for each in every if not (each.stored and each.fingerprint in in_store)]
        found = [each for each in wanted if each.variable and each.fingerprint in claim.found]
        if not (lacking := [each for each in wanted if each in needs and each not in found]):
            return {each.variable: claim.found[each.fingerprint] for each in found}
        on_lack(lacking)
        await claim.grown.wait()


async def _look_in_store(keys: KeyStore, needs: Sequence[KeySource], claim: KeyClaim) -> set[str]:
    """Offers what the store has of `needs`, and returns the fingerprints of that."""
    wanted, found = {each.fingerprint for each in needs}, set()
    # A locked keyring is one more place where the key is not at hand.
    with suppress(UsageError):
        for provider, key in (await keys.all() if needs else {}).items():
            if key.fingerprint in wanted and (secret := await keys.secret(provider, key.base_url)):
                claim.offer([secret])
                found.add(key.fingerprint)
    return found


def lack_notice(run: str, lacking: Sequence[KeySource]) -> str:
    names = ", ".join("its stored key" if each.stored else each.variable for each in lacking)
    return (
        f"{run} waits for {names}, as it was when the run began. Run any blitz command in a shell that has "
        f"it, or store it with `blitz auth set`. To use another: `blitz stop {run}; blitz resume {run}`."
    )
