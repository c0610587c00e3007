"""Cost caps. Each call reserves its worst case under every cap above it, so none is ever passed."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from datetime import date

from blitz.v1.events_pb2 import BudgetReserved, UsageRecorded
from blitz.words import Reason, State
from blitzd.core.errors import RunEndError, ToolError
from blitzd.core.events import Body
from blitzd.core.interfaces import Allowance, ToolBudget, UnpricedError
from blitzd.core.model import Failure, ModelError, ModelInfo
from blitzd.runs.activity import Activity
from blitzd.runs.tree import RunNode
from blitzd.store.journal import RunLog

# With less room than this, a reply would only be cut off.
_MIN_USEFUL_TOKENS = 256
_CLOCK_CHECK_SECONDS = 60
_DAY = "the day"


@dataclass(frozen=True)
class Cap:
    owner: str
    """The id of the run that set the cap, or `_DAY` for the daily one."""
    usd: float
    charged_usd: float


class CapError(Exception):
    def __init__(self, cap: Cap) -> None:
        whose = "max_daily_cost_usd," if cap.owner == _DAY else f"the cost cap of {cap.owner},"
        super().__init__(
            f"Another call to the model could pass {whose} ${cap.usd:g}, "
            f"of which ${cap.charged_usd:.4f} is used."
        )
        self.owner = None if cap.owner == _DAY else cap.owner


class Budget:
    def __init__(self) -> None:
        self.daily_cap_usd: float | None = None
        self._by_day: dict[date, float] = {}
        self._reserved: dict[str, list[float]] = {}
        self._settled = asyncio.Event()

    def charge(self, usd: float) -> None:
        """Add to today's spend."""
        self._by_day[date.today()] = self._by_day.get(date.today(), 0) + usd

    def observe(self, body: Body) -> None:
        if isinstance(body, UsageRecorded):
            self.charge(body.cost_usd + body.unconfirmed_usd)

    def caps(self, node: RunNode) -> list[Cap]:
        runs = [each.run for each in node.payers()]
        caps = [
            Cap(r.id, r.limits.max_cost_usd, r.charged_usd) for r in runs if r.limits.HasField("max_cost_usd")
        ]
        if self.daily_cap_usd is not None:
            caps.append(Cap(_DAY, self.daily_cap_usd, self._by_day.get(date.today(), 0)))
        return caps

    def allowance(
        self, caps: Sequence[Cap], model: ModelInfo, input_tokens: int, audio_tokens: int
    ) -> Allowance | None:
        """What a call may spend now, or None if it must wait for others to settle. Raises CapError."""
        if model.price is None:
            return Allowance(model.max_tokens, 0)
        input_tokens = min(input_tokens, model.context_window) if model.window_is_known else input_tokens
        price = model.price.at(input_tokens)
        input_usd, token_usd = input_tokens * max(price.input, price.cache_write) / 1e6, price.output / 1e6
        input_usd += min(audio_tokens, input_tokens) * price.audio_surcharge / 1e6
        tokens = model.max_tokens
        tight = [cap for cap in caps if self._left(cap) < input_usd + tokens * token_usd]
        # What the others have reserved is mostly more than they will spend.
        if any(cap.owner in self._reserved for cap in tight):
            return None
        # The outermost cap first, since meeting that one ends the most runs.
        for cap in reversed(tight):
            left = self._left(cap) - input_usd
            if left < min(tokens, _MIN_USEFUL_TOKENS) * token_usd or not token_usd:
                raise CapError(cap)
            tokens = min(tokens, int(left / token_usd))
        return Allowance(tokens, input_usd + tokens * token_usd)

    def affords(self, caps: Sequence[Cap], usd: float) -> bool:
        """Whether a fixed sum may be spent now, or must wait for others to settle. Raises CapError."""
        for cap in reversed(caps):
            if cap.usd - cap.charged_usd < usd:
                raise CapError(cap)
        return all(self._left(cap) >= usd for cap in caps)

    @contextmanager
    def holding(self, node: RunNode, usd: float) -> Iterator[None]:
        """Reserve `usd` under the day and every run above the call, since any may get a cap meanwhile."""
        owners = [_DAY, *(each.id for each in node.payers())]
        for owner in owners:
            self._reserved.setdefault(owner, []).append(usd)
        try:
            yield
        finally:
            for owner in owners:
                self._reserved[owner].remove(usd)
                if not self._reserved[owner]:
                    del self._reserved[owner]
            self._settled.set()
            self._settled = asyncio.Event()

    def next_settlement(self) -> Awaitable[object]:
        return self._settled.wait()

    def _left(self, cap: Cap) -> float:
        return cap.usd - cap.charged_usd - sum(self._reserved.get(cap.owner, ()))


class Cooldowns:
    """A rate limit that one run meets holds back every run on that account."""

    def __init__(self) -> None:
        self._until: dict[str, float] = {}

    def extend(self, account: str, seconds: float) -> None:
        self._until = {other: until for other, until in self._until.items() if until > time.monotonic()}
        self._until[account] = max(self._until.get(account, 0), time.monotonic() + seconds)

    def seconds_left(self, account: str) -> float:
        return max(self._until.get(account, 0) - time.monotonic(), 0)


async def _sleep_until(moment: float) -> None:
    """By the wall clock, since a timer stands still while the machine sleeps."""
    while (left := moment - time.time()) > 0:
        await asyncio.sleep(min(left, _CLOCK_CHECK_SECONDS))


@dataclass(frozen=True)
class RunMeter:
    """Holds a call to a model until its provider has cooled down and the budget has room."""

    node: RunNode
    activity: Activity
    budget: Budget
    cooldowns: Cooldowns
    on_cap: Callable[[str, RunNode, str], None]
    """Ends the runs under a cap, given the id of the run that set it, the run that met it, and why."""

    @asynccontextmanager
    async def reserve(
        self, model: ModelInfo, most_input_tokens: int, most_audio_tokens: int
    ) -> AsyncIterator[Allowance]:
        while (allowance := await self._try(model, most_input_tokens, most_audio_tokens)) is None:
            pass
        with self.budget.holding(self.node, allowance.worst_usd):
            if allowance.worst_usd and self.budget.caps(self.node):
                # Stored before the call, so that it counts even if the daemon dies during it.
                reserved = BudgetReserved(model=model.name, usd=allowance.worst_usd)
                await self.node.session.journal.append(reserved, run=self.node.id)
            yield allowance

    async def back_off(self, seconds: float, *, counts: bool) -> None:
        await self.activity.wait(Reason.PROVIDER, _sleep_until(time.time() + seconds), counts=counts)

    def cool_down(self, model: ModelInfo, seconds: float) -> None:
        self.cooldowns.extend(model.account, seconds)

    def cooldown(self, model: ModelInfo) -> float:
        return self.cooldowns.seconds_left(model.account)

    async def _try(
        self, model: ModelInfo, most_input_tokens: int, most_audio_tokens: int
    ) -> Allowance | None:
        """The call's allowance. None after a wait, since the caps may have changed by then."""
        await self.activity.ready()
        if seconds := self.cooldown(model):
            await self.activity.wait(Reason.PROVIDER, asyncio.sleep(seconds))
            return None
        caps = self.budget.caps(self.node)
        if caps and model.price is None:
            raise RunEndError(
                State.FAILED, Reason.SETUP, f"a cost cap now applies, and {model.name} has no price."
            )
        try:
            allowance = self.budget.allowance(caps, model, most_input_tokens, most_audio_tokens)
        except CapError as error:
            if error.owner:
                self.on_cap(error.owner, self.node, str(error))
            raise RunEndError(State.LIMITED, Reason.MAX_COST, str(error)) from None
        if allowance is None:
            await self.activity.wait(Reason.BUDGET, self.budget.next_settlement())
        return allowance


@dataclass(frozen=True)
class RunToolBudget(ToolBudget):
    """Pays, within the caps, for a call to a model that a tool makes."""

    node: RunNode
    log: RunLog
    budget: Budget

    @asynccontextmanager
    async def pay(self, model: str, purpose: str, usd: float | None) -> AsyncIterator[None]:
        while not self._has_room(usd):
            await self.budget.next_settlement()
        unpaid = UsageRecorded(model=model, purpose=purpose, cost_usd=0)
        is_reserved = bool(usd and self.budget.caps(self.node))
        with self.budget.holding(self.node, usd or 0):
            try:
                if is_reserved:
                    # Stored before the call, so that it counts even if the daemon dies during it.
                    await self.log.append(BudgetReserved(model=model, usd=usd or 0))
                yield
            except (ModelError, asyncio.CancelledError) as error:
                if not isinstance(error, ModelError) or error.failure is Failure.CUT:
                    unpaid.unconfirmed_usd = usd or 0
                if is_reserved or unpaid.unconfirmed_usd:
                    self.log.append(unpaid)
                raise
            self.log.append(UsageRecorded(model=model, purpose=purpose, cost_usd=usd))

    def _has_room(self, usd: float | None) -> bool:
        caps = self.budget.caps(self.node)
        if caps and usd is None:
            raise UnpricedError
        try:
            return self.budget.affords(caps, usd or 0)
        except CapError as error:
            # The run goes on, since it may well afford its own model.
            raise ToolError(f"Not made, since it costs ${usd:.4f}. {error}") from None
