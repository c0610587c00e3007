"""A run's spec: making one from a request, amending it, and working out its limits. Nothing here does I/O."""

import math
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, Self

from google.protobuf.message import Message

from blitz.errors import UsageError
from blitz.text import format_duration
from blitz.v1.events_pb2 import Mandate
from blitz.v1.run_service_pb2 import SendMessageRequest, StartRunRequest
from blitz.v1.run_spec_pb2 import RunSpec
from blitz.v1.types_pb2 import Check, Checkout, Choices, Limits, Run
from blitz.words import Mode, Reason
from blitzd.library.agents.agent import Agent
from blitzd.sessions.folds import RunProgress, SessionConfig
from blitzd.settings.schema import General

MAX_DEPTH = 3
"""How deep tasks may nest."""
_MAX_ATTEMPTS = 10
# These say who attends the run and what they choose now, so a resume never takes them from the start.
_ASKED_AFRESH = ("background", "no_input", "interactive", "choices", "limits")


@dataclass(frozen=True)
class Inherited:
    """What a run takes over from its session or its parent, as against what its spec asks for."""

    choices: Choices = field(default_factory=Choices)
    mandate: Mandate = field(default_factory=Mandate)
    """What a task's parent handed it. For any other run its depth is 0."""
    checkout: Checkout | None = None
    check: Check | None = None
    last_agent: str | None = None
    model: str | None = None
    """Used if no model is chosen or set."""
    capped: bool = False
    """A run above it has a cost cap."""
    has_session: bool = False
    continues: bool = False
    """The run is resumed or recovered, so its worktree and check have been chosen already."""
    pinned_agent: Agent | None = None
    """A recovered run keeps this agent and `model`, whatever has been edited or pinned since."""

    @classmethod
    def of(cls, session: SessionConfig, *, capped: bool = False, continues: bool = False) -> Self:
        last = session.configured
        return cls(
            session.chosen,
            session.mandate,
            session.checkout,
            session.check,
            session.chosen.agent or last.agent,
            last.model,
            capped,
            has_session=True,
            continues=continues,
        )


def asked_in(request: Message) -> RunSpec:
    """Each field of the request that a spec has too."""
    names = RunSpec.DESCRIPTOR.fields_by_name
    fields: dict[str, Any] = {each.name: value for each, value in request.ListFields() if each.name in names}
    return RunSpec(**fields)


def for_prompt(request: StartRunRequest) -> RunSpec:
    """Raises UsageError."""
    spec = asked_in(request)
    if spec.HasField("best_of") or spec.land:
        spec.worktree.SetInParent()
    spec.default_mode = Mode.ACCEPT_EDITS if spec.background or spec.HasField("worktree") else Mode.DEFAULT
    if spec.HasField("check") and not spec.check.command.strip():
        raise UsageError("the check is empty. Give a command, such as --check 'pytest -q'.")
    if spec.best_of and not max(2, len(spec.models)) <= spec.best_of <= _MAX_ATTEMPTS:
        raise UsageError(f"--best-of must be from 2 to {_MAX_ATTEMPTS}, and no fewer than the models given.")
    if spec.compact and (spec.HasField("worktree") or not request.WhichOneof("target")):
        raise UsageError("a compaction is of a session as it is. Name one, and ask for no worktree.")
    return spec


def for_message(request: SendMessageRequest) -> RunSpec:
    """For the run that a message starts if none is live."""
    spec = asked_in(request)
    spec.background = not spec.interactive
    spec.default_mode = Mode.ACCEPT_EDITS if spec.background else Mode.DEFAULT
    return spec


def for_follow_up(asked: RunSpec, session: SessionConfig, progress: RunProgress) -> RunSpec:
    """The next run of a conversation has the limits and the mode of the last, unless it is given others."""
    spec = deepcopy(asked)
    spec.limits.CopyFrom(progress.granted)
    spec.limits.MergeFrom(asked.limits)
    spec.default_mode = session.mode or asked.default_mode
    return spec


def for_resume(
    original: RunSpec, asked: RunSpec, run: Run, granted: Limits, *, after_is_live: bool
) -> RunSpec:
    """The run that was first asked for, with room to go on. Raises UsageError."""
    spec = deepcopy(original)
    for name in (*_ASKED_AFRESH, "awaited"):
        spec.ClearField(name)  # type: ignore[arg-type]
    if asked.choices.model:
        del spec.models[:]
    spec.MergeFrom(asked)
    spec.limits.CopyFrom(_resumed_limits(run, asked.limits, granted))
    spec.default_mode = run.permission_mode
    # To resume a run that has been told of its dependency's failure is to say that it may go ahead.
    if run.turns or (run.reason == Reason.DEPENDENCY and not after_is_live):
        spec.ClearField("after")
    return spec


def for_recovery(logged: RunSpec, run: Run) -> RunSpec:
    """The run as it stood, with the limits and the mode that it had come to."""
    spec = deepcopy(logged)
    spec.choices.CopyFrom(Choices(permission_mode=run.permission_mode))
    spec.limits.CopyFrom(run.limits)
    return spec


def for_revision(logged: RunSpec, run: Run) -> RunSpec:
    """The run as it stood, to go on in the background with nobody watching."""
    spec = for_recovery(logged, run)
    spec.background, spec.no_input, spec.interactive, spec.awaited = True, False, False, False
    spec.ClearField("after")
    return spec


def limits_for(spec: RunSpec, settings: General) -> Limits:
    for each, value in spec.limits.ListFields():
        if not 0 < value < math.inf:
            raise UsageError(f"--{each.name.removesuffix('_seconds').replace('_', '-')} must be more than 0.")
    timeout = settings.background_run_timeout if spec.background else None
    limits = Limits(max_turns=settings.max_turns, timeout_seconds=timeout)
    limits.MergeFrom(spec.limits)
    return limits


def _resumed_limits(run: Run, asked: Limits, granted: Limits) -> Limits:
    """A limit that is used up is granted once more. `granted` are those that the run began with."""
    limits, worked_seconds = deepcopy(run.limits), run.worked_seconds
    if run.turns and run.turns >= limits.max_turns:
        limits.max_turns += granted.max_turns
    if run.reason == Reason.TIMEOUT or 0 < limits.timeout_seconds <= worked_seconds:
        limits.timeout_seconds = worked_seconds + (granted.timeout_seconds or limits.timeout_seconds)
    limits.MergeFrom(asked)
    if limits.HasField("max_turns") and limits.max_turns <= run.turns:
        raise UsageError(f"{run.id} has already taken {run.turns} turns. Give a higher --max-turns.")
    if limits.HasField("timeout_seconds") and limits.timeout_seconds <= worked_seconds:
        worked = format_duration(worked_seconds)
        raise UsageError(
            f"{run.id} has already worked for {worked}. Give a longer --timeout, which counts that too."
        )
    if run.capped_by == run.id and not asked.HasField("max_cost_usd"):
        cap = run.limits.max_cost_usd
        raise UsageError(f"{run.id} met its cost cap of ${cap:g}. Give a higher --max-cost-usd.")
    return limits
