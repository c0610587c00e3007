"""Skills as /commands."""

from collections.abc import Sequence
from functools import partial

from blitz.text import one_line
from blitz.v1.skill_service_pb2 import ExpandSkillRequest, ListSkillsRequest, ListSkillsResponse
from blitzctl.slash.command import Answer, Command, said, table
from blitzctl.slash.seat import Seat


def skill_commands(seat: Seat, built_in: Sequence[Command]) -> list[Command]:
    """One for each skill that a person may invoke, and whose name is free."""
    taken = {command.name for command in built_in}
    return [
        Command(
            skill.name,
            skill.argument_hint or "[ARGUMENTS]",
            one_line(skill.description, 100),
            partial(_invoke, skill.name),
        )
        for skill in _listed(seat).skills
        if skill.user_invocable and skill.name not in taken
    ]


def list_skills(seat: Seat) -> Answer:
    listed = _listed(seat)
    if not listed.skills:
        return said("There are no skills. To add one, write .agents/skills/NAME/SKILL.md.", *listed.warnings)
    rows = (["/" * s.user_invocable + s.name, one_line(s.description, 70)] for s in listed.skills)
    notes = said("To use one: /NAME ARGUMENTS", *listed.warnings)
    return Answer(f"{table(['Skill', 'Does'], rows)}\n\n{notes.markdown}")


def _listed(seat: Seat) -> ListSkillsResponse:
    return seat.client.call(seat.client.skills.ListSkills, ListSkillsRequest(caller=seat.caller))


def _invoke(name: str, seat: Seat, arguments: str) -> Answer:
    request = ExpandSkillRequest(caller=seat.caller, name=name, arguments=arguments)
    skill = seat.client.call(seat.client.skills.ExpandSkill, request).text
    return Answer(sent=seat.say(f"/{name} {arguments}".strip(), skill))
