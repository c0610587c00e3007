"""SettingsService."""

import asyncio
from dataclasses import dataclass

from blitz.paths import Home
from blitz.v1 import settings_service_pb2 as pb
from blitz.v1 import types_pb2
from blitz.v1.settings_service_pb2_grpc import SettingsServiceServicer
from blitz.words import Layer
from blitzd.core.caller import Caller
from blitzd.rpc.calls import Context
from blitzd.settings.editing import list_settings, parse_key, write_setting
from blitzd.settings.files import canonical, dotted_key
from blitzd.settings.layers import PER_PROJECT, LayeredSettings, load_settings, settings_file


async def settings_of(sent: types_pb2.Caller, home: Home) -> LayeredSettings:
    caller = Caller.of(sent)
    return await asyncio.to_thread(load_settings, home, caller.workspace, caller.env)


@dataclass(frozen=True)
class SettingsService(SettingsServiceServicer):
    home: Home

    async def GetSettings(self, request: pb.GetSettingsRequest, context: Context) -> pb.GetSettingsResponse:
        layered = await settings_of(request.caller, self.home)
        return pb.GetSettingsResponse(settings=list_settings(layered, request.key), warnings=layered.warnings)

    async def SetSetting(self, request: pb.SetSettingRequest, context: Context) -> pb.SetSettingResponse:
        layer = request.layer or await self._default_layer(request)
        path = settings_file(self.home, Caller.of(request.caller).workspace, layer)
        value = request.value if request.HasField("value") else None
        key = await asyncio.to_thread(write_setting, path, request.key, value)
        layered = await settings_of(request.caller, self.home)
        [setting] = list_settings(layered, dotted_key(key))
        if value is not None and setting.layer != layer and setting.source:
            layered.problems.append(f"It was written to {path}, but here {setting.source} decides.")
        return pb.SetSettingResponse(setting=setting, warnings=layered.warnings)

    async def _default_layer(self, request: pb.SetSettingRequest) -> str:
        key = canonical(parse_key(request.key))
        if key not in PER_PROJECT:
            return Layer.USER
        if request.HasField("value"):
            return Layer.WORKSPACE
        layer, _ = (await settings_of(request.caller, self.home)).origins.get(key, (Layer.WORKSPACE, ""))
        return Layer.USER if layer is Layer.USER else Layer.WORKSPACE
