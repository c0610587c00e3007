"""PluginService."""

import asyncio
from collections.abc import Callable, Iterator, Mapping
from typing import TypeVar

from blitz.paths import Home
from blitz.text import sendable
from blitz.v1 import plugin_service_pb2 as pb
from blitz.v1.plugin_service_pb2_grpc import PluginServiceServicer
from blitzd.core.caller import Caller
from blitzd.library.catalogue import AgentFile, Library
from blitzd.library.discovery import BUILT_INS
from blitzd.library.plugins.store import PluginStore, os_errors_explained
from blitzd.library.skills import Skill
from blitzd.rpc.calls import Context

Value = TypeVar("Value")


class PluginService(PluginServiceServicer):
    def __init__(self, home: Home, library: Library) -> None:
        self._library = library
        self._plugins = PluginStore(home)

    async def InstallPlugin(
        self, request: pb.InstallPluginRequest, context: Context
    ) -> pb.InstallPluginResponse:
        # Its schemas take time to build, and few daemons ever install.
        from blitzd.library.plugins.staging import stage

        caller = Caller.of(request.caller)
        before = await asyncio.to_thread(self._library.read, caller)
        place = await _in_thread(self._plugins.reserve)
        try:
            with os_errors_explained():
                name, record = await stage(request, caller, place)
            response = await _in_thread(self._plugins.add, name, record)
        finally:
            await _in_thread(self._plugins.release, place)
        response.plugin.warnings.extend(_agent_clashes(response.plugin, before.files))
        response.plugin.warnings.extend(_skill_clashes(response.plugin, before.skills.by_name))
        return response

    async def ListPlugins(self, request: pb.ListPluginsRequest, context: Context) -> pb.ListPluginsResponse:
        return await _in_thread(self._plugins.list)

    async def GetPlugin(self, request: pb.GetPluginRequest, context: Context) -> pb.GetPluginResponse:
        return pb.GetPluginResponse(plugin=await _in_thread(self._plugins.show, request.name))

    async def EnablePlugin(
        self, request: pb.EnablePluginRequest, context: Context
    ) -> pb.EnablePluginResponse:
        plugin = await _in_thread(self._plugins.enable, request.name, request.digest)
        return pb.EnablePluginResponse(plugin=plugin)

    async def DisablePlugin(
        self, request: pb.DisablePluginRequest, context: Context
    ) -> pb.DisablePluginResponse:
        return pb.DisablePluginResponse(plugin=await _in_thread(self._plugins.disable, request.name))

    async def DeletePlugin(
        self, request: pb.DeletePluginRequest, context: Context
    ) -> pb.DeletePluginResponse:
        return pb.DeletePluginResponse(name=await _in_thread(self._plugins.remove, request.name))


async def _in_thread(work: Callable[..., Value], *args: object) -> Value:
    with os_errors_explained():
        return await asyncio.to_thread(work, *args)


def _agent_clashes(plugin: pb.Plugin, others: Mapping[str, AgentFile]) -> Iterator[str]:
    for name in plugin.agents:
        if not (other := others.get(name)) or other.folder.plugin == plugin.name:
            continue
        if other.folder.path == BUILT_INS:
            yield f"Its agent {name} is skipped, since a built-in agent has that name."
        elif other.folder.plugin and other.folder.plugin < plugin.name:
            yield f"Its agent {name} is hidden by that of the plugin {other.folder.plugin}."
        else:
            yield sendable(f"Once enabled, its agent {name} hides {other.path}.")


def _skill_clashes(plugin: pb.Plugin, others: Mapping[str, Skill]) -> Iterator[str]:
    for other in filter(None, map(others.get, plugin.skills)):
        if not other.plugin_root or other.plugin_root.name < plugin.name:
            yield sendable(f"Its skill {other.name} is hidden by {other.path}.")
        elif other.plugin_root.name != plugin.name:
            yield f"Once enabled, its skill {other.name} hides that of the plugin {other.plugin_root.name}."
