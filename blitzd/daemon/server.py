"""Wires the daemon's parts together, serves until it is told to stop, and frees memory when it is idle."""

import asyncio
import ctypes
import gc
import logging
import signal
import sys
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from blitz import __version__, transport
from blitz.errors import BlitzError
from blitz.paths import Home
from blitzd.core.concurrency import Clock, ShrinkablePool, UseCounter, dismiss_threads
from blitzd.drivers.batch import Batch
from blitzd.drivers.best_of import BestOf
from blitzd.drivers.compact import Compact
from blitzd.drivers.converse import Converse
from blitzd.drivers.delegate import Delegate
from blitzd.drivers.follow import Follow
from blitzd.drivers.land import Land, ThenLand
from blitzd.drivers.merge import Merge
from blitzd.fs.files import record_drafts_in
from blitzd.library.catalogue import Library
from blitzd.lsp.pool import LspPool
from blitzd.mcp.pool import McpPool
from blitzd.models.registry import Models
from blitzd.rpc.agents import AgentService
from blitzd.rpc.artifacts import ArtifactService
from blitzd.rpc.batches import BatchService
from blitzd.rpc.calls import Idempotency, Interceptor
from blitzd.rpc.context import ContextService
from blitzd.rpc.daemon import DaemonService
from blitzd.rpc.landings import LandingService
from blitzd.rpc.mcp import McpService
from blitzd.rpc.memory import MemoryService
from blitzd.rpc.models import ModelService
from blitzd.rpc.permissions import PermissionService
from blitzd.rpc.plugins import PluginService
from blitzd.rpc.requests import RequestService
from blitzd.rpc.runs import RunService
from blitzd.rpc.search import SearchService
from blitzd.rpc.sessions import SessionService
from blitzd.rpc.settings import SettingsService
from blitzd.rpc.skills import SkillService
from blitzd.rpc.spend import SpendService
from blitzd.rpc.tools import ToolService
from blitzd.rpc.undo import UndoService
from blitzd.rpc.workers import WorkerService
from blitzd.rpc.worktrees import WorktreeService
from blitzd.runs.admission import Admission
from blitzd.runs.batches import Batches
from blitzd.runs.budget import Budget
from blitzd.runs.checkouts import Checkouts
from blitzd.runs.commit_messages import ModelMessageWriter
from blitzd.runs.config import Preparer
from blitzd.runs.inbox import Inbox
from blitzd.runs.install_consent import InstallConsent
from blitzd.runs.landings import Landings
from blitzd.runs.lifecycle import Drivers
from blitzd.runs.loops import LoopBuilder
from blitzd.runs.pull_requests import PullRequests
from blitzd.runs.recovery import CrashLoopGuard, Recovery
from blitzd.runs.reviews import Reviews
from blitzd.runs.scheduler import Scheduler
from blitzd.runs.session_choices import SessionChoices
from blitzd.runs.slots import Timekeeper
from blitzd.search.searcher import Searcher
from blitzd.sessions.sessions import Sessions
from blitzd.settings.keys import KeyStore, WantedKeys
from blitzd.settings.layers import load_user_settings
from blitzd.store.batch_items import BatchItems
from blitzd.store.check_results import CheckResults
from blitzd.store.database import Database
from blitzd.store.store import Store
from blitzd.store.tables import read_spend
from blitzd.undo.recorder import Snapshots
from blitzd.undo.undoer import Undoer
from blitzd.web.browser.pool import BrowserPool
from blitzd.workers.registry import Workers
from blitzd.workers.starting import Starter
from blitzd.worktrees.committing import Committer
from blitzd.worktrees.landing.preparing import Lander
from blitzd.worktrees.landing.queue import LandingQueues
from blitzd.worktrees.manager import Worktrees
from blitzd.worktrees.merger import Merger
from blitzd.worktrees.shells import WorktreeShells
from blitzd.worktrees.verifying import Verifier

logger = logging.getLogger(__name__)

_PAUSE_SECONDS = 2
# Longer than a person takes to write the next prompt.
_LONG_PAUSE_SECONDS = 600
# Time for watchers to be sent the last events.
_GRACE_SECONDS = 0.5
_THREADS = 128


@dataclass(frozen=True)
class IdleCleanup:
    """Frees memory when nothing has happened for a while."""

    busy: UseCounter
    database: Database
    sessions: Sessions

    async def run(self) -> None:
        """Free memory after each pause, for ever. After the long pause, no timer is set until a use."""
        while True:
            await self.busy.until_quiet_for(_PAUSE_SECONDS)
            await self._free_memory(conversations=False)
            try:
                async with asyncio.timeout(_LONG_PAUSE_SECONDS):
                    await self.busy.until_change()
            except TimeoutError:
                # A use may have come in the same turn of the event loop as the timeout.
                await self.busy.until_quiet_for(_PAUSE_SECONDS)
                await self._free_memory(conversations=True)
                await self.busy.until_change()

    async def _free_memory(self, *, conversations: bool) -> None:
        # A locked or damaged database is reported by the next call that uses it.
        with suppress(Exception):
            await self.database.shrink()
        loaded = self.sessions.loaded
        self.sessions.let_go(conversations=conversations)
        dismiss_threads()
        # The parts of a run refer to each other, and an idle program never collects by itself.
        gc.collect()
        # glibc keeps freed memory until it is trimmed. Other C libraries lack this call.
        if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
            trim(0)
        if self.sessions.loaded < loaded:
            logger.info("at rest, with %d sessions in memory", self.sessions.loaded)


async def serve(
    home: Home, *, on_demand: bool, on_ready: Callable[[], None], after_crash: bool = False
) -> None:
    """Run the daemon. `after_crash`: the last daemon died of its own fault, and was not killed."""
    settings = load_user_settings(home).settings
    stop, busy, wanted_keys = asyncio.Event(), UseCounter(), WantedKeys()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)

    # The default pool is so small that one run's searches would hold up every other call.
    asyncio.get_running_loop().set_default_executor(ShrinkablePool(_THREADS, "worker"))

    record_drafts_in(home.root / "drafts")
    store = await Store.open(home.database)
    keys, clock = KeyStore(home), Clock(is_held_up=lambda: store.database.stall.done())
    models, library, budget = Models(keys, clock), Library(home), Budget()
    mcp, lsp, browsers, searcher = (
        McpPool(home, keys),
        LspPool(home),
        BrowserPool(home),
        Searcher(home, store),
    )
    sessions, inbox, idempotency = Sessions(store, home, browsers), Inbox(store), Idempotency(store.queries)
    snapshots, consent = Snapshots(home), InstallConsent(home, inbox)
    undoer = Undoer(store.queries, sessions.hold, snapshots)

    worktrees, shells = Worktrees(home, store), WorktreeShells(home)
    committer = Committer(worktrees, store.queries, shells, ModelMessageWriter(models, sessions, budget))
    verifier = Verifier(worktrees, shells, CheckResults(store.database))
    merger = Merger(worktrees, store.queries, committer, verifier)

    timekeeper = Timekeeper(clock, store.live_runs, keep_awake=settings.daemon.keep_awake)
    scheduler, preparer = (
        Scheduler(home, store, budget, timekeeper, busy),
        Preparer(home, models, library, worktrees),
    )
    drivers = Drivers()
    admission = Admission(store, sessions, scheduler, preparer, drivers)
    workers = Workers(Starter(home, admission), busy, wanted_keys, keys)

    checkouts = Checkouts(home, worktrees, sessions, committer, inbox, consent)
    loops = LoopBuilder(home, store, scheduler, inbox, budget, snapshots, models, lsp, browsers, searcher)
    converse = Converse(admission, checkouts, loops, mcp, inbox, verifier)
    landings = Landings(admission, worktrees, LandingQueues(worktrees, verifier, scheduler.turn_in))
    batches, pull_requests = Batches(admission, BatchItems(store.database)), PullRequests(landings, merger)
    lander, reviews = Lander(worktrees, committer, verifier), Reviews(admission, worktrees)
    drivers.add(Merge(admission, worktrees, merger), when=lambda spec, _: spec.HasField("merge"))
    drivers.add(Land(landings, lander, inbox), when=lambda spec, _: spec.HasField("landing"))
    drivers.add(Follow(pull_requests, inbox), when=lambda spec, _: spec.HasField("follow"))
    drivers.add(Batch(batches, landings), when=lambda spec, _: spec.items)
    drivers.add(Compact(converse), when=lambda spec, _: spec.compact)
    drivers.add(ThenLand(BestOf(admission, worktrees), landings), when=lambda spec, _: spec.best_of)
    drivers.add(ThenLand(Delegate(converse), landings), when=lambda spec, _: spec.delegate_to)
    drivers.add(ThenLand(converse, landings), when=lambda *_: True)

    server = grpc.aio.server(
        interceptors=[Interceptor(busy, wanted_keys, store.database)], options=transport.OPTIONS
    )
    await _add_services(
        server,
        AgentService(home, library, models, store),
        ArtifactService(home, store),
        BatchService(batches, store.queries, idempotency),
        ContextService(home, library, models),
        DaemonService(home, library, scheduler, workers, inbox, models, wanted_keys, stop, on_demand),
        LandingService(landings, pull_requests),
        McpService(home, mcp, inbox),
        MemoryService(store),
        ModelService(home, models, keys, wanted_keys),
        PermissionService(home, library, consent),
        PluginService(home),
        RequestService(home, store.queries, inbox, idempotency),
        RunService(store, sessions, scheduler, admission, workers, idempotency, landings, reviews),
        SearchService(home, searcher),
        SessionService(store, sessions, SessionChoices(sessions, scheduler, preparer), idempotency),
        SettingsService(home),
        SkillService(home, library),
        SpendService(store.database),
        ToolService(home, library),
        UndoService(store, sessions, undoer, worktrees),
        WorkerService(workers, store.queries, idempotency),
        WorktreeService(worktrees, merger, store, admission, idempotency, landings, reviews),
    )

    async with AsyncExitStack() as closing:
        for part in (store.database, models, mcp, lsp, browsers, searcher, sessions):
            closing.push_async_callback(part.close)
        await worktrees.recover()
        await undoer.recover()
        budget.charge(
            sum(row.cost_usd + row.unconfirmed_usd for row in await read_spend(store.database, days=1))
        )
        closing.push_async_callback(server.stop, _GRACE_SECONDS)
        closing.push_async_callback(scheduler.close, settings.daemon.stop_timeout)
        guard = CrashLoopGuard(store.live_runs)
        recovery = Recovery(
            store, sessions, scheduler, preparer, drivers, inbox, wanted_keys, keys, guard, settings
        )
        await recovery.recover(after_crash=after_crash)
        closing.callback(workers.close)
        await workers.open()
        home.stopped.unlink(missing_ok=True)
        await _listen(server, home)
        logger.info("blitzd %s listens on %s", __version__, home.socket)
        on_ready()
        cleanup = IdleCleanup(busy, store.database, sessions)
        closing.callback(asyncio.create_task(cleanup.run()).cancel)

        reasons: list[asyncio.Future[Any]] = [asyncio.create_task(stop.wait()), store.database.broken]
        if on_demand:
            reasons.append(asyncio.create_task(busy.until_idle_for(settings.daemon.idle_timeout)))
        await asyncio.wait(reasons, return_when=asyncio.FIRST_COMPLETED)
        logger.info("blitzd is stopping")
        store.database.wind_down()
    if store.database.broken.done():
        raise store.database.broken.result()


async def _add_services(server: grpc.aio.Server, *servicers: object) -> None:
    """Register the servicers, each named as its gRPC service is, and the health and reflection services."""
    checks, names = health.aio.HealthServicer(), []
    for servicer in servicers:
        kind = type(servicer)
        stubs = sys.modules[kind.__bases__[0].__module__]
        getattr(stubs, f"add_{kind.__name__}Servicer_to_server")(servicer, server)
        names.append(f"blitz.v1.{kind.__name__}")
        await checks.set(names[-1], health_pb2.HealthCheckResponse.SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    reflection.enable_server_reflection([*names, health.SERVICE_NAME, reflection.SERVICE_NAME], server)


async def _listen(server: grpc.aio.Server, home: Home) -> None:
    try:
        server.add_insecure_port(transport.address(home.socket))
    except RuntimeError as error:
        raise BlitzError(f"can't listen on {home.socket}. Put BLITZ_HOME on a local disk.") from error
    home.socket.chmod(0o600)
    await server.start()
