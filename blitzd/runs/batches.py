"""Admitting a batch, and telling from an item's run how far the item has come."""

import hashlib
from collections import Counter
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path

from blitz.errors import BlitzError, UsageError
from blitz.text import count, one_line, sendable, some_of
from blitz.v1.batch_service_pb2 import BatchEntry, StartBatchRequest, StartBatchResponse
from blitz.v1.events_pb2 import MessageQueued
from blitz.v1.run_spec_pb2 import BatchItemSpec, RunSpec
from blitz.v1.types_pb2 import BatchItem, Limits, Run
from blitz.words import ENDED, UNDER_WAY, ItemState, LandingState, Reason, State
from blitzd.core.caller import Caller
from blitzd.core.concurrency import KeyedLocks
from blitzd.process.git import Git
from blitzd.runs.admission import Admission, Submission
from blitzd.runs.messages import PreparedMessage, UserInput
from blitzd.runs.spec import for_prompt, limits_for
from blitzd.store.batch_items import BatchItems
from blitzd.store.queries import Queries
from blitzd.worktrees.commits import MERGED

MAX_ITEMS = 200

_NO_CHANGES = "no changes"
UNFINISHED = (ItemState.LIMITED, ItemState.FAILED, ItemState.STOPPED)
_AS_TOLD = {
    ItemState.LANDED: "landed",
    ItemState.DONE: "done",
    ItemState.WORKING: "at work again",
    ItemState.WAITING: "waiting for you",
    ItemState.LIMITED: "at a limit",
    ItemState.FAILED: "failed",
    ItemState.STOPPED: "stopped",
    ItemState.SKIPPED: "not started",
}
_OF_LANDING = {
    LandingState.LANDED: ItemState.LANDED,
    LandingState.WAITING: ItemState.WAITING,
    LandingState.FAILED: ItemState.FAILED,
    LandingState.STOPPED: ItemState.STOPPED,
}


@dataclass(frozen=True)
class Batches:
    admission: Admission
    started: BatchItems
    locks: KeyedLocks = field(default_factory=KeyedLocks)
    """By workspace. Held to start an item, so that two batches don't both start it."""

    async def start(self, request: StartBatchRequest, caller: Caller) -> StartBatchResponse:
        if not 0 < len(request.entries) <= MAX_ITEMS:
            raise UsageError(
                f"a batch takes 1 to {MAX_ITEMS} items, and {request.source} has {len(request.entries)}."
            )
        cap = request.max_cost_usd if request.HasField("max_cost_usd") else None
        spec = RunSpec(background=True, starts_runs=True, limits=Limits(max_cost_usd=cap))
        limits_for(spec, (await self.admission.preparer.settings(caller)).blitz)
        response, seen, warnings = StartBatchResponse(), Counter[str](), []
        for entry in request.entries:
            try:
                item = await self._item(entry, request, spec, seen, caller)
                earlier = await self.earlier(item, caller)
                if earlier is None:
                    asked = Submission(item.spec, caller, UserInput(item.prompt))
                    config = await self.admission.try_out(asked, capped=cap is not None)
                    warnings += config.warnings
                    response.may_ask_to_install |= config.may_ask_to_install
            except BlitzError as error:
                raise type(error)(f"{request.source}, line {entry.line}: {error}") from error
            spec.items.append(item)
            response.items.append(earlier or pending(item))
        response.warnings.extend(dict.fromkeys(map(sendable, warnings)))
        if not request.dry_run and (new := sum(not item.earlier for item in response.items)):
            prompt = PreparedMessage(
                MessageQueued(text=sendable(f"{count(new, 'item')} of {request.source}"))
            )
            admitted = await self.admission.start(Submission(spec, caller, prompt, request.idempotency_key))
            response.run.CopyFrom(await self.admission.store.queries.run(admitted.run))
        return response

    async def earlier(self, item: BatchItemSpec, caller: Caller) -> BatchItem | None:
        """The item as an earlier batch has it, if its run there is live or done."""
        known = await self.started.get(str(caller.workspace), item.key)
        if known is None:
            return None
        found = pending(item)
        found.run, found.earlier = known.run, True
        if not (run := await self.admission.store.queries.find_run(known.run)):
            found.state = known.state or ""
            return found if known.state and known.run != item.redoes else None
        # A person may have gone on in its session.
        latest = await self.admission.store.queries.run(run.session)
        if latest.state not in ENDED:
            return with_progress(found, latest)
        if known.run == item.redoes:
            return None
        if await is_merged(run, caller):
            found.state = ItemState.LANDED
            return found
        return next((with_progress(found, each) for each in (latest, run) if each.state == State.DONE), None)

    async def _item(
        self,
        entry: BatchEntry,
        request: StartBatchRequest,
        batch: RunSpec,
        seen: Counter[str],
        caller: Caller,
    ) -> BatchItemSpec:
        asked = entry.request
        if asked.WhichOneof("target") or asked.compact or asked.interactive or asked.uploads or asked.input:
            raise UsageError("an item is a prompt for a new session, with nothing attached but its @paths.")
        asked.background = True
        asked.worktree.SetInParent()
        spec, text = for_prompt(asked), " ".join(asked.prompt.split())
        if (name := spec.worktree.name.lower()) and any(
            name == each.spec.worktree.name.lower() for each in batch.items
        ):
            raise UsageError(f"an earlier item has the worktree {one_line(name, 80)} too. Give each its own.")
        if spec.after:
            spec.after = (await self.admission.store.queries.run(spec.after)).id
        if spec.land:
            spec.land_on = await self.admission.preparer.worktrees.landing_branch(caller, spec.worktree.base)
        seen[text] += 1
        key = hashlib.sha256(f"{seen[text]} {text}".encode()).hexdigest()
        item = BatchItemSpec(line=entry.line, prompt=asked.prompt, spec=spec, key=key)
        if entry.HasField("after"):
            _require_order(entry, request)
            item.after = entry.after
        if request.again and (known := await self.started.get(str(caller.workspace), key)):
            item.redoes = known.run
        return item


def _require_order(entry: BatchEntry, request: StartBatchRequest) -> None:
    for _ in request.entries:
        if not entry.HasField("after"):
            return
        if not 0 <= entry.after < len(request.entries):
            raise UsageError("`after` names no item.")
        entry = request.entries[entry.after]
    raise UsageError("its `after` leads in a circle, so it could never start.")


async def is_merged(run: Run, caller: Caller) -> bool:
    """Whether Blitz has landed or merged the run's worktree, however the run ended."""
    git = await Git.open(caller.workspace, caller.env)
    return bool(run.worktree and await git.commit_of(MERGED + Path(run.worktree).name))


def pending(item: BatchItemSpec) -> BatchItem:
    first = sendable(item.prompt).strip().partition("\n")[0]
    return BatchItem(line=item.line, title=one_line(first, 80), state=ItemState.PENDING)


def with_progress(item: BatchItem, run: Run) -> BatchItem:
    """A copy of the item, with the state that its run has come to."""
    now = BatchItem(line=item.line, title=item.title, run=run.id, earlier=item.earlier)
    landing, proof = run.landing, run.proof.verdict and f"{run.proof.verdict}: {run.proof.evidence}"
    if run.state not in ENDED or landing.state in UNDER_WAY:
        now.state, now.open_requests = ItemState.WORKING, run.open_requests
        now.detail = "it waits for you: blitz inbox" if run.open_requests else ""
    elif run.state != State.DONE and landing.state != LandingState.LANDED:
        now.state, now.detail = run.state, run.error
    else:
        now.state = _OF_LANDING.get(LandingState(landing.state or LandingState.PLANNED), ItemState.DONE)
        is_about_proof = not landing.detail or (now.state == ItemState.WAITING and run.proof.needs_review)
        now.detail = proof if is_about_proof else landing.detail
        if run.no_changes and now.state == ItemState.DONE:
            now.detail = _NO_CHANGES
    return now


async def as_it_stands(run: Run, queries: Queries) -> Run:
    """A batch that has ended, with what people have done about its items since. Any other run as it is."""
    if not run.items or run.state not in ENDED:
        return run
    batch = deepcopy(run)
    for item in batch.items:
        if (
            item.state != ItemState.LANDED
            and not item.earlier
            and (first := await queries.find_run(item.run))
        ):
            # Later work in its session takes its place only on joining the landing queue.
            still_waits = first.landing.state == LandingState.WAITING
            item.CopyFrom(with_progress(item, first if still_waits else await queries.run(first.session)))
    if batch.items != run.items and (run.state == State.DONE or run.reason == Reason.TASKS):
        states = {item.state for item in batch.items if not item.earlier}
        if run.state != State.DONE and states <= {ItemState.LANDED, ItemState.DONE, ItemState.WAITING}:
            batch.state, batch.reason, batch.error, batch.needs_person = State.DONE, "", "", True
        setattr(batch, "result" if batch.state == State.DONE else "error", summary_of(batch))
        batch.needs_person &= not states.isdisjoint({ItemState.WAITING, ItemState.SKIPPED})
    return batch


def summary_of(batch: Run) -> str:
    parts = []
    for state, words in _AS_TOLD.items():
        if items := [item for item in batch.items if item.state == state and not item.earlier]:
            names = some_of([item.run or f"line {item.line}" for item in items], 3)
            needs_you = state == ItemState.WAITING or state in UNFINISHED
            parts.append(f"{len(items)} {words}" + (f" ({names})" if needs_you else ""))
            if idle := sum(item.detail == _NO_CHANGES for item in items):
                parts[-1] += f" ({idle} with no changes)"
    cost = f"${batch.cost_usd:.2f}" if batch.HasField("cost_usd") else "an unknown sum"
    return f"{', '.join(parts) or 'Nothing to start'}. It cost {cost}."
