"""PluginService."""

from dataclasses import dataclass

from blitz.paths import Home
from blitz.v1.plugin_service_pb2_grpc import PluginServiceServicer


@dataclass(frozen=True)
class PluginService(PluginServiceServicer):
    home: Home
