"""What a prompt that starts with /NAME comes to: a command or a skill, with its arguments filled in."""

import os
from dataclasses import dataclass, field

from blitz.errors import UsageError
from blitz.text import SEE_COMMANDS, one_line, sendable, slash_command
from blitz.v1.events_pb2 import Invocation, InvocationPart
from blitzd.core.caller import Caller
from blitzd.library.catalogue import Catalogue
from blitzd.library.commands import Command
from blitzd.library.names import nearest, resolve
from blitzd.library.skills import Skill, invocation_parts, standing_key
from blitzd.library.templates import command_text
from blitzd.settings.trust import UNTRUSTED_REASON


@dataclass(frozen=True)
class Expansion:
    invocation: Invocation
    standing: str | None = None
    """As in MessageQueued. A skill's instructions stay, and a command's are for one run."""
    model: str = ""
    warnings: list[str] = field(default_factory=list)

    @property
    def text(self) -> str:
        return command_text(self.invocation.parts)


def invocable(catalogue: Catalogue) -> dict[str, Command | Skill]:
    """What /NAME can stand for. A skill hides a command of its name."""
    skills = {name: skill for name, skill in catalogue.skills.by_name.items() if skill.for_user}
    return {**catalogue.commands.by_name, **skills}


def expand(text: str, catalogue: Catalogue) -> Expansion | None:
    """None if the text is an ordinary prompt. Raises UsageError. Call it in a thread."""
    if not (typed := slash_command(text)):
        return None
    known, arguments = invocable(catalogue), sendable(typed[1])
    broken = {each.name: each for each in (*catalogue.commands.skipped, *catalogue.skills.skipped)}
    name = resolve(typed[0].lower(), {*known, *broken})
    match found := known.get(name):
        case Skill():
            parts = invocation_parts(found, arguments)
            invocation = Invocation(name=name, source=sendable(str(found.path)), parts=parts, deny=found.deny)
            return Expansion(invocation, standing_key(name))
        case Command():
            return _of_command(found, arguments, catalogue)
    if name in broken:
        raise UsageError(broken[name].error)
    if resolve(name, catalogue.skills.by_name) in catalogue.skills.by_name:
        raise UsageError(f"{name} has `user-invocable: false`. Ask the agent to use it.")
    advice = nearest(name, known, "/")
    if _is_path(typed[0], catalogue.caller) or ("." in name and not advice):
        return None
    raise UsageError(
        f"no command /{one_line(typed[0], 80)}. {advice.strip() or SEE_COMMANDS} "
        "To send it as a message, put a space before it."
    )


def _of_command(command: Command, arguments: str, catalogue: Catalogue) -> Expansion:
    invocation = Invocation(
        name=command.name,
        source=sendable(str(command.path)),
        parts=[InvocationPart(text="That command stands for this:\n\n"), *command.template.parts(arguments)],
        allow=command.allow,
        deny=command.deny,
        reach=sendable(str(command.reach)) if command.reach else None,
    )
    grant = catalogue.commands.grants.get(command.name)
    held = (
        [f"{invocation.source}: held back allowed-tools, {UNTRUSTED_REASON}"]
        if grant and not grant.trusted
        else []
    )
    return Expansion(invocation, None, command.model, held)


def _is_path(name: str, caller: Caller) -> bool:
    """As in "/tmp is full", or "/src needs tests"."""
    return any(os.path.lexists(f"{folder}/{name}") for folder in ("", caller.workspace))
