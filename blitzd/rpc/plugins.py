"""PluginService."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import TypeVar

from blitz.paths import Home
from blitz.v1 import plugin_service_pb2 as pb
from blitz.v1.plugin_service_pb2_grpc import PluginServiceServicer
from blitzd.core.caller import Caller
from blitzd.library.installed_plugins import Record
from blitzd.library.plugins.store import PluginStore, os_errors_explained
from blitzd.rpc.calls import Context

Value = TypeVar("Value")


class PluginService(PluginServiceServicer):
    def __init__(self, home: Home) -> None:
        self._home = home
        self._plugins = PluginStore(home)

    async def InstallPlugin(
        self, request: pb.InstallPluginRequest, context: Context
    ) -> pb.InstallPluginResponse:
        async with self._staged(request) as (name, record):
            return await _in_thread(self._plugins.add, name, record)

    async def UpdatePlugin(
        self, request: pb.UpdatePluginRequest, context: Context
    ) -> pb.UpdatePluginResponse:
        name, old = await _in_thread(self._plugins.record, request.name)
        again = pb.InstallPluginRequest(
            caller=request.caller, source=old.source, ref=old.ref, plugin=old.entry, name=name
        )
        async with self._staged(again, is_update=True) as (_, record):
            changed = record.fingerprint != old.fingerprint
            # With no change the copy stays, since live runs may be using it.
            if changed:
                await _in_thread(self._plugins.add, name, record)
        plugin = await _in_thread(self._plugins.show, name)
        return pb.UpdatePluginResponse(plugin=plugin, changed=changed, was_enabled=old.enabled)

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

    @asynccontextmanager
    async def _staged(
        self, request: pb.InstallPluginRequest, *, is_update: bool = False
    ) -> AsyncIterator[tuple[str, Record]]:
        # Its schemas take time to build, and few daemons ever install.
        from blitzd.library.plugins.staging import stage

        place = await _in_thread(self._plugins.reserve)
        try:
            with os_errors_explained():
                yield await stage(request, self._home, Caller.of(request.caller), place, is_update=is_update)
        finally:
            await _in_thread(self._plugins.release, place)


async def _in_thread(work: Callable[..., Value], *args: object) -> Value:
    with os_errors_explained():
        return await asyncio.to_thread(work, *args)
