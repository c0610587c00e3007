"""SkillService."""

from dataclasses import dataclass

from blitz.paths import Home
from blitz.v1.skill_service_pb2_grpc import SkillServiceServicer
from blitzd.library.catalogue import Library


@dataclass(frozen=True)
class SkillService(SkillServiceServicer):
    home: Home
    library: Library
