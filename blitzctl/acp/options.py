"""What an editor lets a person choose: modes, config options and /commands."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from acp import schema

from blitz.errors import BlitzError, UsageError
from blitz.text import one_line, sendable
from blitz.v1.session_service_pb2 import Outlook
from blitz.v1.types_pb2 import Choices
from blitz.words import Agency, Effort, Mode
from blitzctl.slash.choosing import agents_of, models_of
from blitzctl.slash.registry import COMMANDS, with_help
from blitzctl.slash.seat import Seat
from blitzctl.slash.skills import skill_commands

Option = schema.SessionConfigOptionSelect | schema.SessionConfigOptionBoolean

SLASH_COMMANDS = with_help([command for command in COMMANDS if not command.moves])

_MODES = {
    Mode.PLAN: "Changes nothing until you accept a plan",
    Mode.DONT_ASK: "Refuses whatever no rule allows",
    Mode.DEFAULT: "Asks before edits and commands",
    Mode.ACCEPT_EDITS: "Edits and runs sandboxed commands unasked",
    Mode.AUTO: "Also lets a reviewer allow the network",
    Mode.BYPASS: "Also uses the network unasked",
}
_FIELDS = {
    "mode": "permission_mode",
    "model": "model",
    "agent": "agent",
    "effort": "effort",
    "agency": "agency",
}
_USUAL_EFFORT = "usual"


@dataclass(frozen=True)
class Menu:
    outlook: Outlook
    options: list[Option]

    @property
    def modes(self) -> schema.SessionModeState:
        """The older form of the first option."""
        modes = [schema.SessionMode(id=mode, name=mode, description=does) for mode, does in _MODES.items()]
        return schema.SessionModeState(current_mode_id=self.outlook.permission_mode, available_modes=modes)


def read_menu(seat: Seat) -> Menu:
    now = seat.outlook()
    options: list[Option] = [
        _select("mode", "mode", now.permission_mode, _MODES.items()),
        _select("model", "model", now.model, ((name, "") for name in models_of(seat))),
        _select("agent", None, now.agent, ((agent.name, agent.description) for agent in agents_of(seat))),
        _select(
            "effort",
            "thought_level",
            now.effort or _USUAL_EFFORT,
            ((e, "") for e in (_USUAL_EFFORT, *Effort)),
        ),
        _select("agency", None, now.agency, ((level, "") for level in Agency)),
    ]
    return Menu(now, options)


def choices_for(option: str, value: str | bool) -> Choices:
    if option not in _FIELDS or not isinstance(value, str) or not value:
        raise UsageError(f"can't set {option} to {value!r}. Give a name for one of {', '.join(_FIELDS)}.")
    choices = Choices(model_for_all=True if option == "model" else None)
    setattr(choices, _FIELDS[option], "" if (option, value) == ("effort", _USUAL_EFFORT) else sendable(value))
    return choices


def available_commands(seat: Seat) -> schema.AvailableCommandsUpdate:
    skills = []
    with suppress(BlitzError):
        skills = skill_commands(seat, SLASH_COMMANDS)
    commands = [
        schema.AvailableCommand(
            name=command.name,
            description=command.about,
            input=schema.AvailableCommandInput(schema.UnstructuredCommandInput(hint=command.arguments))
            if command.arguments
            else None,
        )
        for command in (*SLASH_COMMANDS, *skills)
    ]
    return schema.AvailableCommandsUpdate(available_commands=commands)


def _select(name: str, category: str | None, current: str, values: Iterable[tuple[str, str]]) -> Option:
    described = dict(values)
    described.setdefault(current, "")
    options = [
        schema.SessionConfigSelectOption(value=value, name=value, description=one_line(about, 120) or None)
        for value, about in described.items()
    ]
    return schema.SessionConfigOptionSelect(
        id=name, name=name.capitalize(), category=category, current_value=current, options=options
    )
