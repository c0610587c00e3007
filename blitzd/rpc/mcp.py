"""McpService."""

from dataclasses import dataclass

from blitz.paths import Home
from blitz.v1.mcp_service_pb2_grpc import McpServiceServicer
from blitzd.mcp.pool import McpPool


@dataclass(frozen=True)
class McpService(McpServiceServicer):
    home: Home
    pool: McpPool
