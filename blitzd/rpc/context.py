"""ContextService."""

import asyncio
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from blitz.paths import Home
from blitz.text import one_line, sendable
from blitz.v1 import context_service_pb2 as pb
from blitz.v1.context_service_pb2_grpc import ContextServiceServicer
from blitz.v1.run_spec_pb2 import RunSpec
from blitz.v1.types_pb2 import Choices
from blitz.words import Verdict
from blitzd.agent.transcript import BYTES_PER_TOKEN
from blitzd.core.caller import Caller
from blitzd.core.rules import Rule
from blitzd.core.unused import Unused
from blitzd.fs.walking import walk
from blitzd.hooks.definitions import gather_hooks
from blitzd.library.catalogue import Catalogue, Library
from blitzd.library.instructions import InstructionReader, files_above
from blitzd.library.invocations import invocable
from blitzd.library.unused_parts import unused_parts
from blitzd.mcp.definitions import read_definitions
from blitzd.models.registry import Models
from blitzd.policy.run_policy import RunPolicy, load_policy
from blitzd.rpc.calls import Context
from blitzd.rpc.settings import settings_of
from blitzd.runs.config import is_for_no_tool
from blitzd.runs.selection import Selection
from blitzd.runs.spec import Inherited
from blitzd.settings.layers import LayeredSettings
from blitzd.settings.trust import UNTRUSTED
from blitzd.tools.base import Tool
from blitzd.tools.deferred import offered_tools

_Found = pb.ContextItem | Unused


@dataclass(frozen=True)
class ContextService(ContextServiceServicer):
    home: Home
    library: Library
    models: Models

    async def GetContext(self, request: pb.GetContextRequest, context: Context) -> pb.GetContextResponse:
        caller, choices = Caller.of(request.caller), Choices(agent=request.agent or None)
        layered = await settings_of(request.caller, self.home)
        catalogue = await asyncio.to_thread(self.library.read, caller)
        selection = Selection(
            RunSpec(choices=choices), caller, Inherited(), choices, layered.settings, catalogue, self.models
        )
        agent = selection.agent()
        policy, tools = await load_policy(caller, layered, choices, self.home, agent), selection.tools(agent)
        response = pb.GetContextResponse(warnings=[*layered.unreadable, *layered.problems])

        def gather() -> Iterator[_Found]:
            yield from _instructions(caller, policy, response)
            yield from _library(catalogue, {skill.name for skill in catalogue.skills.offered_to(agent)})
            yield from _hooks(layered, catalogue)
            yield from _permissions(policy.gate.rules, tools)
            yield from self._servers(caller, layered, response)
            yield from _tools(tools)
            yield from (*layered.unused, *policy.unused, *unused_parts(catalogue))

        for each in await asyncio.to_thread(list, gather()):
            if isinstance(each, Unused):
                name, source, reason = map(sendable, (each.name, each.source, each.reason.rstrip(".")))
                response.unused.add(kind=each.kind, name=name, source=source, reason=reason)
            else:
                response.items.append(each)
        return response

    async def ListCommands(
        self, request: pb.ListCommandsRequest, context: Context
    ) -> pb.ListCommandsResponse:
        known = invocable(await asyncio.to_thread(self.library.read, Caller.of(request.caller)))
        return pb.ListCommandsResponse(
            commands=[
                pb.SlashCommand(
                    name=name,
                    description=each.description,
                    argument_hint=each.argument_hint,
                    source=sendable(str(each.path)),
                )
                for name, each in sorted(known.items())
            ]
        )

    def _servers(
        self, caller: Caller, layered: LayeredSettings, response: pb.GetContextResponse
    ) -> Iterator[_Found]:
        found = read_definitions(self.home, caller, layered)
        yield from (
            _item("server", each.name, each.source, "", "`blitz mcp list --check` shows its tools")
            for each in found.servers
        )
        for each in (*found.unused, *found.hidden):
            yield Unused(
                "server",
                each.name,
                each.source,
                each.why or (UNTRUSTED if each.status == "untrusted" else "it is disabled"),
            )
        if not found.unused:
            response.warnings.extend(found.warnings)


def _item(kind: str, name: str, source: object, text: str, when: str) -> pb.ContextItem:
    tokens = round(len(sendable(text).encode()) / BYTES_PER_TOKEN)
    return pb.ContextItem(
        kind=kind, name=sendable(name), source=sendable(str(source)), tokens=tokens, when=sendable(when)
    )


def _instructions(caller: Caller, policy: RunPolicy, response: pb.GetContextResponse) -> Iterator[_Found]:
    reader, root = InstructionReader(caller, policy.gate.is_private), caller.workspace
    first, folders = reader.at_start(), {Path(each.path).parent for each in walk(root, root)}
    folders = {above for folder in folders for above in (folder, *folder.parents)} - set(reader.first_folders)
    always = {each.key for each in first.always}
    for found in (first, *(reader.in_folder(each) for each in sorted(folders) if each.name != ".claude")):
        response.warnings.extend(map(sendable, found.cuts))
        yield from found.unused
        for each in found.found:
            files = ", ".join(str(each.folder / glob) for glob in each.paths) or f"a file in {each.folder}/"
            if found is first or each.key not in always:
                when = "always" if found is first and not each.paths else f"on touching {files}"
                yield _item("instructions", each.path.name, each.path, each.text, when)
    loaded = {each.path for each in first.found}
    why = "it is above the workspace. Import it from ~/.claude/CLAUDE.md"
    yield from (
        Unused("instructions", path.name, str(path), why) for path in files_above(root) if path not in loaded
    )


def _library(catalogue: Catalogue, offered: set[str]) -> Iterator[_Found]:
    known = invocable(catalogue)
    for name, command in catalogue.commands.by_name.items():
        if known[name] is command:
            yield _item("command", f"/{name}", command.path, command.template.body, "when you type it")
        else:
            yield Unused("command", name, str(command.path), f"the skill in {known[name].path} has that name")
    for name, skill in catalogue.skills.by_name.items():
        yield _item(
            "skill",
            name,
            skill.path,
            skill.body,
            "when it is loaded" if name in offered else "when you type it",
        )
    for name, agent in catalogue.agents.items():
        yield _item("agent", name, agent.source, agent.prompt, "when it works")


def _hooks(layered: LayeredSettings, catalogue: Catalogue) -> Iterator[_Found]:
    hooks, unused = gather_hooks(layered, catalogue.plugins)
    yield from (_item("hook", one_line(hook.line, 70), hook.source, "", hook.name) for hook in hooks)
    yield from unused


def _permissions(rules: Sequence[Rule], tools: Sequence[type[Tool]]) -> Iterator[_Found]:
    for rule in sorted(rules, key=lambda rule: -list(Verdict).index(rule.verdict)):
        if is_for_no_tool(rule, tools):
            yield Unused(
                "permission", f"the {rule.verdict} rule {rule}", rule.source, "there is no such tool"
            )
        else:
            yield _item("permission", str(rule), rule.source, "", rule.verdict)


def _tools(tools: Sequence[type[Tool]]) -> Iterator[_Found]:
    specs = [tool.spec() for tool in tools]
    offered = {spec.name for spec in offered_tools(specs)}
    for spec in specs:
        when = "always" if spec.name in offered else "when it is loaded"
        yield _item("tool", spec.name, "built-in", spec.description + spec.parameters, when)
