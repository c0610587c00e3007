"""The `skills` commands, which list, show and check skills."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from blitz.text import count
from blitz.v1 import skill_service_pb2 as pb
from blitz.v1.types_pb2 import Caller
from blitzctl.commands.common import completer, connect, dir_option, examples, json_option
from blitzctl.connection.caller import this_caller
from blitzctl.render.checks import report_checks
from blitzctl.render.json import as_dict as to_json
from blitzctl.render.json import print_json
from blitzctl.render.runs import short_path
from blitzctl.render.table import print_fields, print_table
from blitzctl.render.text import hint, out, say, warn

if TYPE_CHECKING:
    from blitzctl.connection.client import Client


@completer
def _complete(client: "Client") -> Iterable[tuple[str, str]]:
    listed = client.call(client.skills.ListSkills, pb.ListSkillsRequest(caller=this_caller()))
    return ((each.name, each.description) for each in listed.skills)


@click.group(epilog=examples("blitz skills list", "blitz skills check"))
def skills() -> None:
    """List, show and check skills.

    A skill is a folder with a SKILL.md: instructions that an agent loads when a job calls for them.
    """


@skills.command("list", epilog=examples("blitz skills list", "blitz skills list --json"))
@dir_option
@json_option
def list_(caller: Caller, as_json: bool) -> None:
    """List the skills that you have here."""
    client = connect()
    listed = client.call(client.skills.ListSkills, pb.ListSkillsRequest(caller=caller))
    warn(*listed.warnings)
    if as_json:
        print_json(listed.skills)
    elif not listed.skills:
        say("No skills. To add one, write .agents/skills/NAME/SKILL.md.")
    else:
        print_table(
            ["NAME", "FOR", "FROM", "DESCRIPTION"],
            (
                [s.name, _users(s), short_path(Path(s.source).parents[1]), s.description]
                for s in listed.skills
            ),
            dispensable=["FROM", "FOR"],
        )
        if flawed := sum(bool(each.warnings) for each in listed.skills):
            hint(f"{count(flawed, 'skill')} with warnings: blitz skills check")


@skills.command(epilog=examples("blitz skills show release"))
@click.argument("name", shell_complete=_complete)
@dir_option
@json_option
def show(name: str, caller: Caller, as_json: bool) -> None:
    """Show a skill's instructions and files."""
    client = connect()
    got = client.call(client.skills.GetSkill, pb.GetSkillRequest(caller=caller, name=name))
    found = got.skill
    if as_json:
        more = {"instructions": got.instructions, "files": list(got.files), "more_files": got.more_files}
        print_json(to_json(found) | more)
        return
    warn(*found.warnings)
    print_fields(
        [
            ("Name", found.name),
            ("Description", found.description),
            ("From", found.source),
            ("For", _users(found)),
            ("Files", ", ".join(got.files) + (", and more" if got.more_files else "")),
        ]
    )
    out()
    say(got.instructions)


@skills.command(epilog=examples("blitz skills check", "blitz skills check drafts/release"))
@click.argument("targets", metavar="[NAME|PATH]...", nargs=-1, type=click.Path(readable=False))
@dir_option
@json_option
def check(targets: Sequence[str], caller: Caller, as_json: bool) -> int:
    """Report what is wrong with skills. Exits 1 if one does not load."""
    client = connect()
    request = pb.CheckSkillsRequest(caller=caller, targets=targets)
    return report_checks(client.call(client.skills.CheckSkills, request).checks, as_json)


def _users(skill: pb.Skill) -> str:
    users = {"agents": skill.model_invocable, "you": skill.user_invocable}
    return ", ".join(user for user, may in users.items() if may) or "nobody"
