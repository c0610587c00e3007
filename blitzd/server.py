"""Wires the daemon's parts together, and serves until it is told to stop."""

import asyncio
import logging
import signal
from collections.abc import Callable
from contextlib import AsyncExitStack
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from blitz import __version__, transport
from blitz.errors import BlitzError
from blitz.paths import Home
from blitz.v1.agent_service_pb2_grpc import add_AgentServiceServicer_to_server
from blitz.v1.daemon_service_pb2_grpc import add_DaemonServiceServicer_to_server
from blitz.v1.model_service_pb2_grpc import add_ModelServiceServicer_to_server
from blitz.v1.permission_service_pb2_grpc import add_PermissionServiceServicer_to_server
from blitz.v1.request_service_pb2_grpc import add_RequestServiceServicer_to_server
from blitz.v1.run_service_pb2_grpc import add_RunServiceServicer_to_server
from blitz.v1.session_service_pb2_grpc import add_SessionServiceServicer_to_server
from blitz.v1.settings_service_pb2_grpc import add_SettingsServiceServicer_to_server
from blitz.v1.spend_service_pb2_grpc import add_SpendServiceServicer_to_server
from blitz.v1.undo_service_pb2_grpc import add_UndoServiceServicer_to_server
from blitz.v1.worktree_service_pb2_grpc import add_WorktreeServiceServicer_to_server
from blitzd.core.busy import Busy
from blitzd.core.clock import Clock
from blitzd.core.threads import Threads
from blitzd.core.wallet import Wallet
from blitzd.library.catalogue import Library
from blitzd.models.registry import Models
from blitzd.rpc.agents import AgentService
from blitzd.rpc.calls import Guard, Once
from blitzd.rpc.daemon import DaemonService
from blitzd.rpc.models import ModelService
from blitzd.rpc.permissions import PermissionService
from blitzd.rpc.requests import RequestService
from blitzd.rpc.runs import RunService
from blitzd.rpc.sessions import SessionService
from blitzd.rpc.settings import SettingsService
from blitzd.rpc.spend import SpendService
from blitzd.rpc.undo import UndoService
from blitzd.rpc.worktrees import WorktreeService
from blitzd.runs.admission import Admission
from blitzd.runs.budget import Budget
from blitzd.runs.choosing import Chooser
from blitzd.runs.ground import Groundwork
from blitzd.runs.inbox import Inbox
from blitzd.runs.probation import Probation
from blitzd.runs.recovery import Recovery
from blitzd.runs.resting import Rest
from blitzd.runs.revival import Means
from blitzd.runs.scheduler import Scheduler, Shared
from blitzd.runs.sessions import Sessions
from blitzd.runs.setup import Preparer
from blitzd.runs.timekeeper import Timekeeper
from blitzd.runs.verification import Verifier
from blitzd.runs.worktrees import Worktrees
from blitzd.settings.keys import KeyStore
from blitzd.settings.layers import load_user_settings
from blitzd.store.live_runs import LiveRuns
from blitzd.store.log import Store
from blitzd.store.spend import read_spend
from blitzd.system.snapshots.store import Snapshots

logger = logging.getLogger(__name__)

_SERVICES = [
    f"blitz.v1.{name}Service"
    for name in [
        "Agent",
        "Daemon",
        "Model",
        "Permission",
        "Request",
        "Run",
        "Session",
        "Settings",
        "Spend",
        "Undo",
        "Worktree",
    ]
]

# Time for watchers to be sent the last events.
_GRACE_SECONDS = 0.5
_THREADS = 128


async def serve(
    home: Home, *, on_demand: bool, on_ready: Callable[[], None], after_crash: bool = False
) -> None:
    """`after_crash`: the last daemon died of a fault of its own, and was not killed."""
    settings = load_user_settings(home).settings
    stop, busy, wallet = asyncio.Event(), Busy(), Wallet()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)

    # The default pool is so small that one run's searches would hold up every other call.
    asyncio.get_running_loop().set_default_executor(Threads(_THREADS, "worker"))

    store = await Store.open(home.database)
    keys, live = KeyStore(home), LiveRuns(store.database)
    clock = Clock(is_held_up=lambda: store.database.stall.done())
    models, sessions, inbox = Models(keys, clock), Sessions(store, home), Inbox(store)
    library, once = Library(home), Once(store.queries)
    budget = Budget()
    worktrees, snapshots = Worktrees(home, store), Snapshots(home)
    groundwork = Groundwork(worktrees, store.queries, sessions)
    timekeeper = Timekeeper(clock, live, keep_awake=settings.daemon.keep_awake)
    scheduler = Scheduler(
        Shared(store, library, inbox, budget, groundwork, snapshots, live, timekeeper), busy
    )
    admission = Admission(store, sessions, scheduler, Preparer(home, models, library, worktrees))

    server = grpc.aio.server(interceptors=[Guard(busy, wallet, store.database)], options=transport.OPTIONS)
    add_AgentServiceServicer_to_server(AgentService(home, library, models, store), server)
    add_SpendServiceServicer_to_server(SpendService(store.database), server)
    add_DaemonServiceServicer_to_server(
        DaemonService(home, scheduler, inbox, models, wallet, stop, on_demand), server
    )
    add_ModelServiceServicer_to_server(ModelService(home, models, keys, wallet), server)
    add_PermissionServiceServicer_to_server(PermissionService(home, library), server)
    add_RequestServiceServicer_to_server(RequestService(home, store.queries, inbox, once), server)
    add_RunServiceServicer_to_server(RunService(store, sessions, scheduler, admission, once), server)
    add_SessionServiceServicer_to_server(SessionService(store, sessions, Chooser(admission), once), server)
    add_SettingsServiceServicer_to_server(SettingsService(home), server)
    add_UndoServiceServicer_to_server(UndoService(home, store, sessions, snapshots, worktrees), server)
    add_WorktreeServiceServicer_to_server(
        WorktreeService(worktrees, store.queries, Verifier(home, worktrees)), server
    )
    await _add_standard_services(server)

    async with AsyncExitStack() as closing:
        closing.push_async_callback(store.database.close)
        closing.push_async_callback(models.close)
        closing.push_async_callback(sessions.close)
        await worktrees.recover()
        budget.charge(
            sum(row.cost_usd + row.unconfirmed_usd for row in await read_spend(store.database, days=1))
        )
        closing.push_async_callback(server.stop, _GRACE_SECONDS)
        closing.push_async_callback(scheduler.close, settings.daemon.stop_timeout)
        means = Means(admission, inbox, wallet, keys, Probation(live))
        await Recovery(home, live, means, settings).recover(after_crash=after_crash)
        home.stopped.unlink(missing_ok=True)
        await _listen(server, home)
        logger.info("blitzd %s listens on %s", __version__, home.socket)
        on_ready()
        rest = Rest(busy, store.database, sessions, scheduler, snapshots)
        resting = asyncio.create_task(rest.between_uses())
        closing.callback(resting.cancel)

        reasons: list[asyncio.Future[Any]] = [asyncio.create_task(stop.wait()), store.database.broken]
        if on_demand:
            reasons.append(asyncio.create_task(busy.until_idle_for(settings.daemon.idle_timeout)))
        await asyncio.wait(reasons, return_when=asyncio.FIRST_COMPLETED)
        logger.info("blitzd is stopping")
        store.database.wind_down()
    if store.database.broken.done():
        raise store.database.broken.result()


async def _add_standard_services(server: grpc.aio.Server) -> None:
    checks = health.aio.HealthServicer()
    for service in _SERVICES:
        await checks.set(service, health_pb2.HealthCheckResponse.SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    reflection.enable_server_reflection([*_SERVICES, health.SERVICE_NAME, reflection.SERVICE_NAME], server)


async def _listen(server: grpc.aio.Server, home: Home) -> None:
    try:
        server.add_insecure_port(transport.address(home.socket))
    except RuntimeError as error:
        raise BlitzError(f"can't listen on {home.socket}. Put BLITZ_HOME on a local disk.") from error
    home.socket.chmod(0o600)
    await server.start()
