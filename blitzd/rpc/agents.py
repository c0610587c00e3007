"""AgentService."""

import asyncio
import json
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from pathlib import Path

from blitz.errors import NotFoundError, UsageError
from blitz.paths import Home
from blitz.text import one_line, sendable
from blitz.v1 import agent_service_pb2 as pb
from blitz.v1 import types_pb2
from blitz.v1.agent_service_pb2_grpc import AgentServiceServicer
from blitzd.core.caller import Caller
from blitzd.fs.files import digest
from blitzd.library import agent_writing
from blitzd.library.agent_checks import changes, examine, persona_warnings
from blitzd.library.agents.agent import BUILT_IN, Agent
from blitzd.library.agents.amending import as_text, changes_of
from blitzd.library.agents.parsing import canonical, is_key, parse_agent
from blitzd.library.cache import BrokenFile
from blitzd.library.catalogue import Catalogue, Library, set_pin
from blitzd.library.front_matter import UnreadableError, decode, split
from blitzd.mcp.names import is_mcp
from blitzd.models.registry import Models
from blitzd.models.short_names import full_name
from blitzd.rpc.calls import Context
from blitzd.rpc.settings import settings_of
from blitzd.store.store import Store
from blitzd.store.tables import agent_text, versions_of
from blitzd.tools.registry import tool_warnings, tools_of_agent, with_active_agent_tools

_MAX_ENTRIES = 200


@dataclass(frozen=True)
class AgentService(AgentServiceServicer):
    home: Home
    library: Library
    models: Models
    store: Store
    _updating: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Held from reading a file to writing it, so that one of two updates is not lost."""

    async def ListAgents(self, request: pb.ListAgentsRequest, context: Context) -> pb.ListAgentsResponse:
        catalogue = await self._read(request.caller)
        agents = [await _described(agent, catalogue) for agent in catalogue.agents.values()]
        broken = [
            await _checked(each, catalogue) for each in catalogue.skipped if each.name in catalogue.files
        ]
        return pb.ListAgentsResponse(agents=agents, warnings=catalogue.warnings, broken=broken)

    async def GetAgent(self, request: pb.GetAgentRequest, context: Context) -> pb.GetAgentResponse:
        catalogue = await self._read(request.caller)
        agent = catalogue.require(request.name)
        response = await asyncio.to_thread(_as_written, agent, catalogue)
        response.agent.CopyFrom(await _described(agent, catalogue))
        return response

    async def CheckAgents(self, request: pb.CheckAgentsRequest, context: Context) -> pb.CheckAgentsResponse:
        return pb.CheckAgentsResponse(checks=await self._checks(request.caller, request.targets))

    async def WatchAgents(
        self, request: pb.WatchAgentsRequest, context: Context
    ) -> AsyncIterator[pb.WatchAgentsResponse]:
        sent = None
        async with aclosing(changes(self.home, Caller.of(request.caller), request.targets)) as edits:
            async for _ in edits:
                if (checks := await self._checks(request.caller, request.targets)) != sent:
                    yield pb.WatchAgentsResponse(checks=(sent := checks))

    async def CreateAgent(self, request: pb.CreateAgentRequest, context: Context) -> pb.CreateAgentResponse:
        catalogue = await self._read(request.caller)
        if request.adopt:
            await asyncio.to_thread(agent_writing.adopt, catalogue, request.name, project=request.project)
        elif request.HasField("draft"):
            path = agent_writing.new_agent_path(catalogue, request.name, project=request.project)
            await self._check_models(
                request.caller, [pb.AgentKey(key="model", value=request.draft.model), *request.draft.keys]
            )
            await asyncio.to_thread(agent_writing.create, path, request.draft)
        else:
            for project in (request.project, True):
                agent_writing.new_agent_path(catalogue, request.name, project=project)
            return pb.CreateAgentResponse()
        return pb.CreateAgentResponse(agent=await self._agent(request.caller, request.name))

    async def UpdateAgent(self, request: pb.UpdateAgentRequest, context: Context) -> pb.UpdateAgentResponse:
        given = [*((each.key, each.value) for each in request.keys), *((key, None) for key in request.remove)]
        keys = await asyncio.to_thread(changes_of, given)
        await self._check_models(request.caller, request.keys)
        instructions = request.instructions if request.HasField("instructions") else None
        seen = request.digest if request.HasField("digest") else None
        catalogue = await self._read(request.caller)
        async with self._updating:
            name, now = await asyncio.to_thread(
                agent_writing.amend, catalogue, request.name, keys, instructions, seen
            )
        return pb.UpdateAgentResponse(agent=await self._agent(request.caller, name), digest=now)

    async def ResolveTools(
        self, request: pb.ResolveToolsRequest, context: Context
    ) -> pb.ResolveToolsResponse:
        if len(request.entries) > _MAX_ENTRIES:
            raise UsageError(f"a list of tools takes {_MAX_ENTRIES} entries.")
        catalogue, response = await self._read(request.caller), pb.ResolveToolsResponse()
        inherited = tools_of_agent(catalogue.require("blitz"), [])
        for entry in request.entries:
            resolved = response.entries.add(entry=entry)
            with suppress(UsageError, UnreadableError):
                text = f"---\ndescription: Any.\ntools: {json.dumps(entry)}\n---\nAny."
                agent = parse_agent(text, Path("any.md"), foreign=False)
                resolved.tools.extend(tool.name for tool in tools_of_agent(agent, inherited))
        return response

    async def GetAgentFile(
        self, request: pb.GetAgentFileRequest, context: Context
    ) -> pb.GetAgentFileResponse:
        file, content = await asyncio.to_thread(
            agent_writing.editable, await self._read(request.caller), request.name
        )
        agent_writing.refuse_plugin_file(file)
        return pb.GetAgentFileResponse(path=sendable(str(file.path)), content=content, digest=digest(content))

    async def UpdateAgentFile(
        self, request: pb.UpdateAgentFileRequest, context: Context
    ) -> pb.UpdateAgentFileResponse:
        catalogue = await self._read(request.caller)
        async with self._updating:
            name = await asyncio.to_thread(
                agent_writing.update, catalogue, request.name, request.content, request.digest
            )
        return pb.UpdateAgentFileResponse(agent=await self._agent(request.caller, name))

    async def ListAgentVersions(
        self, request: pb.ListAgentVersionsRequest, context: Context
    ) -> pb.ListAgentVersionsResponse:
        catalogue = await self._read(request.caller)
        name = request.name.strip().lower()
        if not await versions_of(self.store.database, name):
            name = catalogue.agent_name(name)
        used = await versions_of(self.store.database, name)
        now = catalogue.agents.get(name) if used else catalogue.require(name)
        response = pb.ListAgentVersionsResponse()
        for each in (each for each in used if each.version.startswith(request.version)):
            version = response.versions.add(version=each.version, source=each.source, last_run=each.last_run)
            version.current = now is not None and (now.version, now.source) == (each.version, each.source)
            version.first_used_at.FromNanoseconds(each.first_used)
            version.last_used_at.FromNanoseconds(each.last_used)
            if request.version:
                version.text = await agent_text(self.store.database, name, each.version)
        if request.version and not response.versions:
            raise NotFoundError(
                f"no version {one_line(request.version, 20)}. See `blitz agent history {name}`."
            )
        return response

    async def PinAgent(self, request: pb.PinAgentRequest, context: Context) -> pb.PinAgentResponse:
        catalogue = await self._read(request.caller)
        name = catalogue.pin_of(catalogue.agent_name(request.name))
        caller, model, warnings = catalogue.caller, None, []
        # The pin of an agent that is gone can still be removed.
        if request.HasField("model") or name not in catalogue.pins:
            catalogue.require(name)
        if request.HasField("model"):
            model = await full_name(request.model.strip())
            settings = (await settings_of(request.caller, self.home)).settings
            model = (await self.models.open(model, settings, caller.env, caller.directory)).info.name
        if not await asyncio.to_thread(set_pin, self.home, caller.workspace, name, model) and not model:
            warnings.append(f"{name} had no pin here.")
        return pb.PinAgentResponse(name=name, model=model, warnings=warnings)

    async def _check_models(self, caller: types_pb2.Caller, keys: Sequence[pb.AgentKey]) -> None:
        for each in keys:
            if (key := canonical(each.key)).endswith("model") and each.value.strip().lower() not in (
                "",
                "inherit",
            ):
                settings = (await settings_of(caller, self.home)).settings
                try:
                    await self.models.check_name(each.value, settings, caller.env)
                except UsageError as error:
                    raise UsageError(f"bad {key}: {error}") from None

    async def _read(self, caller: types_pb2.Caller) -> Catalogue:
        return await asyncio.to_thread(self.library.read, Caller.of(caller))

    async def _agent(self, caller: types_pb2.Caller, name: str) -> pb.Agent:
        catalogue = await self._read(caller)
        return await _described(catalogue.require(name), catalogue)

    async def _checks(self, caller: types_pb2.Caller, targets: Sequence[str]) -> list[pb.AgentCheck]:
        catalogue = await self._read(caller)
        return [
            await _checked(each, catalogue) for each in await asyncio.to_thread(examine, catalogue, targets)
        ]


def _as_written(agent: Agent, catalogue: Catalogue) -> pb.GetAgentResponse:
    response, text = pb.GetAgentResponse(text=agent.text), agent.text
    if agent.source != BUILT_IN:
        # Read again, so that the digest is of the very bytes that the keys come from.
        content = agent_writing.editable(catalogue, agent.name)[1]
        response.digest, text = digest(content), decode(content, agent.source)
    entries, response.instructions = split(text, agent.source, is_key)
    for entry in entries:
        spelling = sendable(entry.key)
        response.keys.add(key=canonical(spelling), value=sendable(as_text(entry.value)), spelling=spelling)
    return response


async def _checked(found: Agent | BrokenFile, catalogue: Catalogue) -> pb.AgentCheck:
    if isinstance(found, BrokenFile):
        return pb.AgentCheck(name=found.name, source=sendable(str(found.path)), error=found.error)
    warnings = (await _described(found, catalogue)).warnings
    return pb.AgentCheck(name=found.name, source=found.source, version=found.version, warnings=warnings)


async def _described(agent: Agent, catalogue: Catalogue) -> pb.Agent:
    default = catalogue.require("blitz")
    tools = tools_of_agent(agent, tools_of_agent(default, []))
    if agent is default:
        tools = with_active_agent_tools(agent, tools)
    listed = (default.tools if agent.tools is None else agent.tools) or ()
    from_servers = [name for name in listed if is_mcp(name) and name not in agent.disallowed_tools]
    warnings = [*agent.warnings, *tool_warnings(agent), *persona_warnings(catalogue, agent)]
    model = catalogue.pins.get(catalogue.pin_of(agent.name)) or agent.model
    try:
        model = model and await full_name(model)
    except UsageError as error:
        warnings.append(f"{agent.source}: {error}")
    return pb.Agent(
        name=agent.name,
        display_name=agent.display_name,
        description=agent.description,
        source=agent.source,
        version=agent.version,
        tools=[*(tool.name for tool in tools), *from_servers],
        inherits_tools=agent.tools is None,
        commands=agent.commands,
        deny=agent.denied,
        model=model,
        pinned=catalogue.pin_of(agent.name) in catalogue.pins,
        permission_mode=agent.permission_mode,
        agency_level=agent.agency,
        max_turns=agent.max_turns,
        warnings=warnings,
        owner=_owner(agent, catalogue),
    )


def _owner(agent: Agent, catalogue: Catalogue) -> str:
    if agent.source == BUILT_IN:
        return "built-in"
    folder = catalogue.files[agent.name].folder
    return "plugin" if folder.plugin else "project" if folder.project else "user"
