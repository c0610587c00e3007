"""The commands and skills of the user, the project and the plugins."""

from collections.abc import Sequence
from functools import partial

from blitz.text import one_line
from blitz.v1.context_service_pb2 import ListCommandsRequest
from blitz.v1.skill_service_pb2 import ListSkillsRequest, ListSkillsResponse
from blitzctl.session import Prompt, SessionHandle
from blitzctl.slash.command import Command, Output, paragraphs, table


async def own_commands(session: SessionHandle, built_in: Sequence[Command]) -> list[Command]:
    """Those that no built-in command hides, for help and completion."""
    taken, client = {command.name for command in built_in if not command.gives_way}, session.client
    listed = await client.call(client.context.ListCommands, ListCommandsRequest(caller=session.caller))
    return [
        Command(
            each.name,
            each.argument_hint or "[ARGUMENTS]",
            one_line(each.description, 100),
            partial(_invoke, each.name),
        )
        for each in listed.commands
        if each.name not in taken
    ]


async def list_skills(session: SessionHandle) -> Output:
    listed = await _listed(session)
    if not listed.skills:
        return paragraphs(
            "There are no skills. To add one, write .agents/skills/NAME/SKILL.md.", *listed.warnings
        )
    rows = (
        [f"/{s.name}" if s.user_invocable else s.name, one_line(s.description, 70)] for s in listed.skills
    )
    notes = paragraphs("To use one: /NAME ARGUMENTS", *listed.warnings)
    return Output(f"{table(['Skill', 'Does'], rows)}\n\n{notes.markdown}")


async def _listed(session: SessionHandle) -> ListSkillsResponse:
    return await session.client.call(
        session.client.skills.ListSkills, ListSkillsRequest(caller=session.caller)
    )


async def _invoke(name: str, session: SessionHandle, arguments: str) -> Output:
    return Output(prompt=Prompt(f"/{name} {arguments}".strip()))
