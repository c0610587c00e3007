"""ToolService."""

import asyncio
from dataclasses import dataclass

from blitz.paths import Home
from blitz.text import sendable
from blitz.v1 import tool_service_pb2 as pb
from blitz.v1.tool_service_pb2_grpc import ToolServiceServicer
from blitzd.core.caller import Caller
from blitzd.library.catalogue import Library
from blitzd.rpc.calls import Context
from blitzd.rpc.settings import settings_of
from blitzd.tools.base import ToolConfig
from blitzd.tools.registry import TOOLS, tools_of_agent, with_active_agent_tools


@dataclass(frozen=True)
class ToolService(ToolServiceServicer):
    home: Home
    library: Library

    async def ListTools(self, request: pb.ListToolsRequest, context: Context) -> pb.ListToolsResponse:
        settings = (await settings_of(request.caller, self.home)).settings
        catalogue = await asyncio.to_thread(self.library.read, Caller.of(request.caller))
        agent = catalogue.require(request.agent or settings.blitz.default_agent)
        given, held = (
            ToolConfig(settings, catalogue, agent),
            with_active_agent_tools(agent, tools_of_agent(agent, TOOLS)),
        )
        response = pb.ListToolsResponse(agent=agent.name)
        for tool in dict.fromkeys([*TOOLS, *held]):
            lack = tool.lacks(given)
            response.tools.add(
                name=tool.name,
                description=tool.spec().description,
                available=lack is None,
                missing=lack and sendable(lack),
                held=tool in held,
            )
        return response
