"""A run's options as keywords, and the requests that they make."""

import json
from collections.abc import Collection, Mapping, Sequence
from datetime import timedelta
from difflib import get_close_matches
from typing import Any, TypedDict

from blitz.errors import UsageError
from blitz.text import parse_duration, sendable
from blitz.transport import MAX_PROMPT_BYTES
from blitz.v1.run_service_pb2 import NewWorktree, StartRunRequest
from blitz.v1.types_pb2 import Caller, Check, Choices, Limits
from blitzctl.connection.caller import new_key
from blitzctl.sdk.base import Folder

Duration = float | str | timedelta
"""Seconds, or text such as "90s" or "1h30m"."""


class ResumeOptions(TypedDict, total=False):
    """What `resume` takes. Each is the flag of that name, and None is the same as leaving it out."""

    agent: str | None
    model: str | None
    fallback_models: str | Sequence[str] | None
    """To go on with, in order, when a model is out of quota, overloaded or down."""
    model_for_all: bool | None
    """`model` also replaces the own models of the agents that it delegates to."""
    persona: str | None
    permission_mode: str | None
    allow: str | Sequence[str] | None
    ask: str | Sequence[str] | None
    deny: str | Sequence[str] | None
    sandbox: bool | None
    add_dirs: str | Sequence[str] | None
    """More folders to work in, from the run's directory."""
    agency: str | None
    effort: str | None
    max_turns: int | None
    timeout: Duration | None
    """The run's limit on working time."""
    max_cost_usd: float | None
    background: bool | None
    """Queue behind other background runs, and take their default mode and timeout."""
    no_input: bool | None
    """Refuse what would ask, in place of waiting for a person."""


class StartOptions(ResumeOptions, total=False):
    """What `start` and `run` take."""

    input: str | None
    """Appended to the prompt as data: an @ in it attaches nothing."""
    directory: Folder | None
    session: str | None
    conversation: str | None
    continue_latest: bool | None
    worktree: bool | str | None
    """True, or the worktree's name."""
    base: str | None
    include_changes: bool | None
    check: str | None
    check_attempts: int | None
    best_of: int | None
    models: str | Sequence[str] | None
    """With best_of: the models that the attempts take in turn."""
    after: str | None
    land: bool | None
    """Work in a worktree, and once done join the landing queue."""
    json_schema: Mapping[str, Any] | None
    """The run's `result` is then JSON that is valid for this schema, or the run fails."""


_NEEDS = {
    "base": ("worktree", "best_of", "land"),
    "include_changes": ("worktree", "best_of", "land"),
    "check_attempts": ("check",),
    "models": ("best_of",),
}


def refuse_unknown(keywords: Mapping[str, object], known: Collection[str]) -> None:
    """A misspelt limit must not pass for no limit."""
    for name in keywords:
        if name not in known:
            nearest = get_close_matches(name, known, 1)
            advice = f"Did you mean {nearest[0]}?" if nearest else f"Choose from {', '.join(known)}."
            raise TypeError(f"unexpected keyword argument {name!r}. {advice}")


def seconds(duration: Duration | None) -> float | None:
    if isinstance(duration, timedelta):
        duration = duration.total_seconds()
    try:
        found = parse_duration(duration) if isinstance(duration, str) else duration
    except ValueError as error:
        raise UsageError(f"{error}.") from None
    if found is not None and not found >= 0:
        raise UsageError(f"a duration can't be {found}. Give zero or more seconds, or None.")
    return found


def as_prompt(text: str | None) -> str:
    if len(text or "") > MAX_PROMPT_BYTES:
        raise UsageError("the prompt is over 8 MiB. Put the text in a file, and name the file.")
    return sendable(text or "")


def choices_of(options: ResumeOptions) -> Choices:
    return Choices(
        agent=options.get("agent"),
        model=options.get("model"),
        fallback_models=as_list(options.get("fallback_models")),
        model_for_all=options.get("model_for_all"),
        persona=options.get("persona"),
        permission_mode=options.get("permission_mode"),
        allow=as_list(options.get("allow")),
        ask=as_list(options.get("ask")),
        deny=as_list(options.get("deny")),
        sandbox=options.get("sandbox"),
        add_dirs=as_list(options.get("add_dirs")),
        agency=options.get("agency"),
        effort=options.get("effort"),
    )


def limits_of(options: ResumeOptions) -> Limits:
    return Limits(
        max_turns=options.get("max_turns"),
        timeout_seconds=seconds(options.get("timeout")),
        max_cost_usd=options.get("max_cost_usd"),
    )


def or_default(flag: bool | None, default: bool) -> bool:
    return default if flag is None else flag


def start_request(caller: Caller, prompt: str, options: StartOptions, *, background: bool) -> StartRunRequest:
    refuse_unknown(options, StartOptions.__annotations__)
    given: dict[str, Any] = {k: v for k, v in options.items() if v is not None and v is not False}
    for name, needed in _NEEDS.items():
        if name in given and not given.keys() & needed:
            raise UsageError(f"{name} does nothing by itself. Add {' or '.join(needed)}.")
    target = {name: given[name] for name in ("session", "conversation", "continue_latest") if name in given}
    if len(target) > 1:
        raise UsageError(f"{' and '.join(target)} each choose a session. Give only one.")
    if models := as_list(options.get("models")):
        options["model"] = options.get("model") or models[-1]
    named = given.get("worktree")
    worktree = NewWorktree(
        name=named if named and isinstance(named, str) else None,
        base=given.get("base"),
        include_changes="include_changes" in given,
    )
    check = Check(command=given.get("check", ""), attempts=given.get("check_attempts"))
    return StartRunRequest(
        caller=caller,
        prompt=as_prompt(prompt),
        input=as_prompt(options.get("input")),
        choices=choices_of(options),
        limits=limits_of(options),
        background=or_default(options.get("background"), background),
        no_input=or_default(options.get("no_input"), not background),
        worktree=worktree if given.keys() & {"worktree", "best_of", "land"} else None,
        check=check if "check" in given else None,
        best_of=options.get("best_of"),
        models=models,
        after=options.get("after"),
        land="land" in given,
        json_schema=json.dumps(given["json_schema"]) if "json_schema" in given else None,
        idempotency_key=new_key(),
        **target,
    )


def as_list(words: str | Sequence[str] | None) -> Sequence[str]:
    return [words] if isinstance(words, str) else words or ()
