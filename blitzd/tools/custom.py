"""Custom tools, from an agent file or saved by the user: commands that get their arguments on stdin."""

import json
import shlex
from functools import lru_cache
from typing import Any, ClassVar

from pydantic import model_validator

from blitz.v1.events_pb2 import ToolSpec
from blitz.words import Access
from blitzd.core.effects import Effect, Execute
from blitzd.core.errors import ToolError
from blitzd.core.interfaces import Preview
from blitzd.core.json_schemas import fault_in
from blitzd.library.agents.agent import CustomTool
from blitzd.sandbox.workdir import check_line
from blitzd.tools.base import Result, Tool, ToolContext
from blitzd.tools.shell import run_to_end

_MAX_ARGUMENT_BYTES = 100 * 1024


class CustomCall(Tool):
    core = True
    takes_raw_arguments = True
    in_plan_mode = "no"

    definition: ClassVar[CustomTool]

    arguments: str
    """JSON, on one line."""

    @model_validator(mode="before")
    @classmethod
    def _checked(cls, arguments: Any) -> dict[str, str]:
        _validate(arguments, cls.definition)
        return {"arguments": json.dumps(arguments, ensure_ascii=False, allow_nan=False)}

    @classmethod
    def spec(cls) -> ToolSpec:
        tool = cls.definition
        return ToolSpec(name=tool.name, description=tool.description, parameters=tool.parameters)

    def summary(self) -> str:
        return self.arguments

    def effects(self, context: ToolContext) -> list[Effect]:
        if len(self.arguments.encode()) > _MAX_ARGUMENT_BYTES:
            raise ToolError("The arguments are over 100 KiB, so nothing was run. Send less at a time.")
        check_line(self.definition.command)
        return [Execute(self.definition.command, Access.SANDBOX)]

    async def preview(self, context: ToolContext) -> Preview:
        return Preview(f"{self.definition.command}\n# stdin: {self.arguments}", "command")

    async def run(self, context: ToolContext) -> Result:
        # The shell expands nothing in a quoted here-document, and one line of JSON can't end it.
        line = f"exec <<'ARGUMENTS'\n{self.arguments}\nARGUMENTS\n{self.definition.command}"
        if self.definition.folder:
            line = f"export TOOL_DIR={shlex.quote(self.definition.folder)}\n{line}"
        seconds = self.definition.timeout or context.workdir.shell_timeout
        return await run_to_end(
            context.workdir, line, seconds, access=Access.SANDBOX, read_only=context.read_only
        )


@lru_cache(maxsize=256)
def custom_tool(tool: CustomTool) -> type[Tool]:
    class Call(CustomCall):
        name = tool.name
        definition = tool

    return Call


def _validate(arguments: Any, tool: CustomTool) -> None:
    try:
        fault = fault_in(arguments, json.loads(tool.parameters), "arguments")
    except ValueError as error:
        raise ToolError(f"The schema of {tool.name} has a $ref that leads nowhere. Tell the user.") from error
    if fault:
        raise ToolError(f"Nothing was run. {fault}.")
