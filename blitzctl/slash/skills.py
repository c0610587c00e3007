"""Skills as /commands."""

from collections.abc import Sequence
from functools import partial

from blitz.text import one_line
from blitz.v1.skill_service_pb2 import ExpandSkillRequest, ListSkillsRequest, ListSkillsResponse
from blitzctl.session import Prompt, SessionHandle
from blitzctl.slash.command import Command, Output, paragraphs, table


async def skill_commands(session: SessionHandle, built_in: Sequence[Command]) -> list[Command]:
    """A command for each skill that a person may invoke, unless a built-in command has its name."""
    taken = {command.name for command in built_in}
    return [
        Command(
            skill.name,
            skill.argument_hint or "[ARGUMENTS]",
            one_line(skill.description, 100),
            partial(_invoke, skill.name),
        )
        for skill in (await _listed(session)).skills
        if skill.user_invocable and skill.name not in taken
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
    request = ExpandSkillRequest(caller=session.caller, name=name, arguments=arguments)
    skill = await session.client.call(session.client.skills.ExpandSkill, request)
    return Output(prompt=Prompt(f"/{name} {arguments}".strip(), input=skill.text))
