"""ModelService."""

from dataclasses import dataclass

from blitz.paths import Home
from blitz.v1 import model_service_pb2 as pb
from blitz.v1.model_service_pb2_grpc import ModelServiceServicer
from blitzd.models.registry import Models
from blitzd.rpc.calls import Context
from blitzd.rpc.keys import import_keys, list_keys, set_key
from blitzd.rpc.settings import settings_of
from blitzd.settings.keys import KeyStore, WantedKeys


@dataclass(frozen=True)
class ModelService(ModelServiceServicer):
    home: Home
    models: Models
    keys: KeyStore
    wanted_keys: WantedKeys

    async def ListModels(self, request: pb.ListModelsRequest, context: Context) -> pb.ListModelsResponse:
        settings = (await settings_of(request.caller, self.home)).settings
        env = dict(request.caller.env)
        found = await self.models.catalog(settings, env, everything=request.all, containing=request.query)
        return pb.ListModelsResponse(models=found)

    async def ListKeys(self, request: pb.ListKeysRequest, context: Context) -> pb.ListKeysResponse:
        settings = (await settings_of(request.caller, self.home)).settings
        return pb.ListKeysResponse(keys=await list_keys(self.keys, settings, dict(request.caller.env)))

    async def SetKey(self, request: pb.SetKeyRequest, context: Context) -> pb.SetKeyResponse:
        settings = (await settings_of(request.caller, self.home)).settings
        key = await set_key(self.keys, settings, dict(request.caller.env), request.provider, request.secret)
        self.wanted_keys.offer([request.secret])
        return pb.SetKeyResponse(key=key)

    async def ImportKeys(self, request: pb.ImportKeysRequest, context: Context) -> pb.ImportKeysResponse:
        settings = (await settings_of(request.caller, self.home)).settings
        return pb.ImportKeysResponse(keys=await import_keys(self.keys, settings, dict(request.caller.env)))

    async def DeleteKey(self, request: pb.DeleteKeyRequest, context: Context) -> pb.DeleteKeyResponse:
        await self.keys.delete(request.provider)
        return pb.DeleteKeyResponse()
