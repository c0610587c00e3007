"""ArtifactService."""

from dataclasses import dataclass

from blitz.paths import Home
from blitz.v1.artifact_service_pb2_grpc import ArtifactServiceServicer
from blitzd.store.log import Store


@dataclass(frozen=True)
class ArtifactService(ArtifactServiceServicer):
    home: Home
    store: Store
