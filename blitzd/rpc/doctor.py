"""Checks of what a run from some shell would need."""

import asyncio
import re
import shutil

from blitz.errors import BlitzError
from blitz.paths import Home
from blitz.text import sendable
from blitz.v1.daemon_service_pb2 import Finding
from blitz.words import Health
from blitzd.core.caller import Caller, require_access
from blitzd.core.errors import GET_EXTRAS
from blitzd.library.catalogue import Library
from blitzd.library.instructions import InstructionReader
from blitzd.mcp.definitions import read_definitions
from blitzd.models.registry import Models
from blitzd.sandbox.backend import SandboxUnavailableError, find_backend
from blitzd.sandbox.bubblewrap import Bubblewrap
from blitzd.settings.layers import LayeredSettings, load_settings
from blitzd.settings.schema import Settings
from blitzd.store import backups
from blitzd.store.database import Database
from blitzd.tools.base import ToolConfig
from blitzd.tools.registry import OPTIONAL, missing_requirements

_OLDEST_GIT = (2, 38)
_LOW_DISK_BYTES = 512 * 2**20


async def diagnose(caller: Caller, home: Home, models: Models, library: Library) -> list[Finding]:
    try:
        await asyncio.to_thread(require_access, caller.workspace)
    except BlitzError as error:
        return [Finding(name="workspace", status=Health.PROBLEM, detail=str(error)), _disk(home)]
    try:
        layered = await asyncio.to_thread(load_settings, home, caller.workspace, caller.env)
    except BlitzError as error:
        findings = [Finding(name="settings", status=Health.PROBLEM, detail=str(error))]
    else:
        sources = ", ".join(dict.fromkeys(source for _, source in layered.origins.values()))
        findings = _warned("settings", sources or "the defaults", layered.warnings)
        for finding in findings[: len(layered.unreadable)]:
            finding.status = Health.PROBLEM
        findings += [await _model(caller, layered.settings, models), await _sandbox(caller, layered.settings)]
        findings += await asyncio.to_thread(_servers, caller, home, layered)
        findings.append(await asyncio.to_thread(_tools, caller, layered.settings, library))
    instructions = await asyncio.to_thread(InstructionReader(caller, lambda _: False).at_start)
    paths = ", ".join(str(instruction.path) for instruction in instructions.always)
    findings += _warned("instructions", paths or "no AGENTS.md or CLAUDE.md here", instructions.warnings)
    findings[-1].remedy = "To see all that a run gets, and what is not used: blitz context"
    return [*findings, await _git(caller), _disk(home)]


def diagnose_database(database: Database) -> list[Finding]:
    path = database.path
    accounts = [backups.damage_message(aside, path) for aside in backups.damaged(path)]
    findings = _warned("database", str(path), [f"{each} Delete it to end this warning." for each in accounts])
    if database.stall.done():
        detail = f"all runs stand still: {database.stall.result()}"
        stalled = Finding(name="database", status=Health.PROBLEM, detail=detail)
        return [stalled, *findings] if accounts else [stalled]
    return findings


def _warned(name: str, detail: str, warnings: list[str]) -> list[Finding]:
    found = [Finding(name=name, status=Health.WARNING, detail=warning) for warning in warnings]
    return found or [Finding(name=name, status=Health.OK, detail=detail)]


async def _model(caller: Caller, settings: Settings, models: Models) -> Finding:
    try:
        info = (await models.open(None, settings, caller.env, caller.directory)).info
    except BlitzError as error:
        return Finding(name="model", status=Health.PROBLEM, detail=str(error))
    name = f"{info.name} (scripted)" if info.scripted else info.name
    window = "a window" if info.window_is_known or info.scripted else "an assumed window"
    detail = f"{name}, with {window} of {info.context_window:,} tokens"
    if info.price is None:
        remedy = f'To see costs and use a cost cap, set [pricing."{info.name}"].'
        return Finding(
            name="model", status=Health.WARNING, detail=f"{detail} and no known price", remedy=remedy
        )
    return Finding(name="model", status=Health.OK, detail=detail)


async def _sandbox(caller: Caller, settings: Settings) -> Finding:
    if not settings.sandbox.enabled:
        detail = "turned off, so commands run with all your rights"
        return Finding(name="sandbox", status=Health.WARNING, detail=detail)
    try:
        backend = await find_backend(caller.env, caller.workspace)
    except SandboxUnavailableError as error:
        return Finding(name="sandbox", status=Health.WARNING, detail=error.cause, remedy=error.remedy)
    if isinstance(backend, Bubblewrap) and not backend.forbids_namespaces:
        detail = "this bubblewrap lets commands make namespaces, and so get at git's hooks and config"
        return Finding(name="sandbox", status=Health.WARNING, detail=detail, remedy="Install 0.8 or later.")
    return Finding(name="sandbox", status=Health.OK, detail=f"{backend.name} works here")


def _servers(caller: Caller, home: Home, layered: LayeredSettings) -> list[Finding]:
    found = read_definitions(home, caller, layered)
    missing = [
        f"the command of {server.name} is not on PATH: {server.target}"
        for server in found.servers
        if (command := server.entry.command)
        and "/" not in command
        and not shutil.which(command, path=server.entry.env.get("PATH", caller.env.get("PATH")))
    ]
    if not (found.servers or found.warnings):
        return []
    names = ", ".join(server.name for server in found.servers)
    return _warned("mcp", f"{names}; to try them: blitz mcp list --check", [*found.warnings, *missing])


def _tools(caller: Caller, settings: Settings, library: Library) -> Finding:
    """An optional tool that is absent is nothing wrong, so it is no warning."""
    catalogue = library.read(caller)
    lacking = missing_requirements(OPTIONAL, ToolConfig(settings, catalogue, catalogue.require("blitz")))
    if not lacking:
        return Finding(name="tools", status=Health.OK, detail="none is missing")
    lines = [f"{names}: {lack}" for lack, names in lacking.items() if not lack.endswith(GET_EXTRAS)]
    if extras := [names for lack, names in lacking.items() if lack.endswith(GET_EXTRAS)]:
        lines.append(f"{', '.join(extras)}: not installed. {GET_EXTRAS}")
    detail = "all but these optional ones are offered"
    return Finding(name="tools", status=Health.OK, detail=detail, remedy=sendable("\n".join(lines)))


async def _git(caller: Caller) -> Finding:
    remedy = "Install git {}.{} or later.".format(*_OLDEST_GIT)
    git = shutil.which("git", path=caller.env.get("PATH"))
    if git is None:
        return Finding(name="git", status=Health.WARNING, detail="not on PATH", remedy=remedy)
    process = await asyncio.create_subprocess_exec(git, "--version", stdout=asyncio.subprocess.PIPE)
    version = (await process.communicate())[0].decode(errors="replace").strip()
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST_GIT:
        return Finding(name="git", status=Health.WARNING, detail=version, remedy=remedy)
    return Finding(name="git", status=Health.OK, detail=version)


def _disk(home: Home) -> Finding:
    free = shutil.disk_usage(home.root).free
    detail = f"{free / 2**30:.1f} GiB free for {home.root}"
    if free < _LOW_DISK_BYTES:
        remedy = "Free some space; `blitz sessions prune` deletes old sessions."
        return Finding(name="disk", status=Health.WARNING, detail=detail, remedy=remedy)
    return Finding(name="disk", status=Health.OK, detail=detail)
