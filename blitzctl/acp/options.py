"""What an editor lets a person choose: modes, config options and /commands."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from acp import schema

from blitz.errors import BlitzError, UsageError
from blitz.text import one_line, sendable
from blitz.v1.session_service_pb2 import Outlook
from blitz.v1.types_pb2 import Choices
from blitz.words import Agency, Effort, Mode
from blitzctl.session import SessionHandle
from blitzctl.slash.command import Command
from blitzctl.slash.registry import COMMANDS, with_help
from blitzctl.slash.skills import own_commands

Option = schema.SessionConfigOptionSelect | schema.SessionConfigOptionBoolean

SLASH_COMMANDS = with_help([command for command in COMMANDS if not command.switches_session])

_MODES: dict[str, str] = {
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
class Options:
    outlook: Outlook
    config: list[Option]

    @property
    def modes(self) -> schema.SessionModeState:
        """The `mode` config option in the protocol's older form, session modes."""
        modes = [schema.SessionMode(id=mode, name=mode, description=does) for mode, does in _MODES.items()]
        return schema.SessionModeState(current_mode_id=self.outlook.permission_mode, available_modes=modes)


async def read_options(session: SessionHandle) -> Options:
    now = await session.outlook()
    agents = {agent.name: agent.description for agent in await session.agents()}
    efforts = dict.fromkeys([_USUAL_EFFORT, *Effort], "")
    config = [
        _select("mode", "mode", now.permission_mode, _MODES),
        _select("model", "model", now.model, dict.fromkeys(await session.model_names(), "")),
        _select("agent", None, now.agent, agents),
        _select("effort", "thought_level", now.effort or _USUAL_EFFORT, efforts),
        _select("agency", None, now.agency, dict.fromkeys(Agency, "")),
    ]
    return Options(now, config)


def choices_for(option: str, value: str | bool) -> Choices:
    if option not in _FIELDS or not isinstance(value, str) or not value:
        raise UsageError(f"can't set {option} to {value!r}. Give a name for one of {', '.join(_FIELDS)}.")
    choices = Choices(model_for_all=True if option == "model" else None)
    setattr(choices, _FIELDS[option], "" if (option, value) == ("effort", _USUAL_EFFORT) else sendable(value))
    return choices


async def available_commands(session: SessionHandle) -> schema.AvailableCommandsUpdate:
    own = []
    with suppress(BlitzError):
        own = await own_commands(session, SLASH_COMMANDS)
    by_name = {command.name: command for command in (*SLASH_COMMANDS, *own)}
    return schema.AvailableCommandsUpdate(available_commands=[*map(_available, by_name.values())])


def _available(command: Command) -> schema.AvailableCommand:
    hint = schema.AvailableCommandInput(schema.UnstructuredCommandInput(hint=command.arguments))
    return schema.AvailableCommand(
        name=command.name, description=command.about, input=hint if command.arguments else None
    )


def _select(name: str, category: str | None, current: str, descriptions: Mapping[str, str]) -> Option:
    described = dict(descriptions)
    described.setdefault(current, "")
    options = [
        schema.SessionConfigSelectOption(value=value, name=value, description=one_line(about, 120) or None)
        for value, about in described.items()
    ]
    return schema.SessionConfigOptionSelect(
        id=name, name=name.capitalize(), category=category, current_value=current, options=options
    )
