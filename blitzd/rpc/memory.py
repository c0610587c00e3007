"""MemoryService."""

from dataclasses import dataclass

from blitz.v1.memory_service_pb2_grpc import MemoryServiceServicer
from blitzd.store.log import Store


@dataclass(frozen=True)
class MemoryService(MemoryServiceServicer):
    store: Store
