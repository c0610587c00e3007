"""WorkerService."""

from dataclasses import dataclass

from blitz.paths import Home
from blitz.v1.worker_service_pb2_grpc import WorkerServiceServicer


@dataclass(frozen=True)
class WorkerService(WorkerServiceServicer):
    home: Home
