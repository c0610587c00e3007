"""Commands that choose who works, on what model, and how freely."""

from collections.abc import Sequence

from blitz.errors import UsageError
from blitz.text import one_line
from blitz.v1.agent_service_pb2 import Agent, ListAgentsRequest, PinAgentRequest
from blitz.v1.model_service_pb2 import ListModelsRequest
from blitz.v1.types_pb2 import Choices
from blitz.words import ENDED, Agency, Effort, Mode
from blitzctl.render.words import model_label
from blitzctl.slash.command import Answer, Command, said, table
from blitzctl.slash.seat import Seat

_SETTINGS = {
    "agency": "agency",
    "agency_level": "agency",
    "effort": "effort",
    "mode": "permission_mode",
    "permission_mode": "permission_mode",
    "persona": "persona",
}
_PLAN_MARKS = {"yes": "yes", "no": "", "read-only": "read-only"}


def agents_of(seat: Seat) -> Sequence[Agent]:
    return seat.client.call(seat.client.agents.ListAgents, ListAgentsRequest(caller=seat.caller)).agents


def models_of(seat: Seat) -> list[str]:
    found = seat.client.call(seat.client.models.ListModels, ListModelsRequest(caller=seat.caller))
    return [model.name for model in found.models]


def _agent_names(seat: Seat) -> list[str]:
    return [agent.name for agent in agents_of(seat)]


def _when(seat: Seat) -> str:
    record = seat.record()
    return " It holds from the next run." if record.runs and record.state not in ENDED else ""


def _agent(seat: Seat, name: str) -> Answer:
    outlook = seat.choose(Choices(agent=name.removeprefix("@"))) if name else seat.outlook()
    return said(
        f"The agent is {outlook.agent}, on {model_label(outlook.model)}.{_when(seat) if name else ''}"
    )


def _model(seat: Seat, name: str) -> Answer:
    if not name:
        return said(f"The model is {model_label(seat.outlook().model)}. To change it: /model PROVIDER/MODEL")
    outlook = seat.choose(Choices(model=name, model_for_all=True))
    pins = [agent for agent in agents_of(seat) if agent.pinned]
    if any(agent.name == outlook.agent for agent in pins):
        return said(f"{outlook.agent} stays pinned to {model_label(outlook.model)}. To free it: /unpin")
    others = f"Still pinned: {', '.join(agent.name for agent in pins)}." if pins else ""
    return said(f"The model is {model_label(outlook.model)}.{_when(seat)} {others}")


def _pin(seat: Seat, agent: str, model: str | None) -> Answer:
    request = PinAgentRequest(caller=seat.caller, name=agent or seat.outlook().agent, model=model)
    pin = seat.client.call(seat.client.agents.PinAgent, request)
    now = f"is pinned to {model_label(pin.model)}" if pin.model else "has no pin"
    return said(f"{pin.name} {now} in this workspace.")


def _pin_model(seat: Seat, text: str) -> Answer:
    match text.split(maxsplit=1):
        case [agent, model]:
            return _pin(seat, agent, model)
        case [model]:
            return _pin(seat, "", model)
    raise UsageError("name a model: /pin_model [AGENT] MODEL")


def _set(seat: Seat, text: str) -> Answer:
    key, _, value = text.replace("=", " ", 1).strip().partition(" ")
    if (field := _SETTINGS.get(key.lower())) is None or not value.strip():
        raise UsageError(
            "write it like /set agency=medium, for agency, effort, mode or persona. "
            "Other settings are changed by `blitz config set`."
        )
    choices = Choices()
    setattr(choices, field, value.strip().lower())
    seat.choose(choices)
    return said(
        f"The {key.lower()} is {getattr(choices, field)}.{'' if choices.permission_mode else _when(seat)}"
    )


def _effort(seat: Seat, level: str) -> Answer:
    if level:
        return _set(seat, f"effort {level}")
    return said(f"The effort is {seat.outlook().effort or 'the usual one'}. Choose from {', '.join(Effort)}.")


def _mode(seat: Seat, mode: str) -> Answer:
    if mode:
        return _set(seat, f"mode {mode}")
    return said(f"The mode is {seat.outlook().permission_mode}. Choose from {', '.join(Mode)}.")


def _plan(seat: Seat, prompt: str) -> Answer:
    if not prompt and seat.outlook().permission_mode == Mode.PLAN:
        return _set(seat, f"mode {Mode.DEFAULT}")
    seat.choose(Choices(permission_mode=Mode.PLAN))
    told = said("The mode is plan: nothing is changed until you accept a plan.")
    return Answer(told.markdown, sent=seat.say(prompt)) if prompt else told


def _tools(seat: Seat, _: str) -> Answer:
    outlook = seat.outlook()
    if not outlook.tools:
        return said(f"{outlook.agent} has no tools.")
    rows = (
        [tool.name, _PLAN_MARKS.get(tool.in_plan_mode, ""), one_line(tool.description.partition(". ")[0], 60)]
        for tool in outlook.tools
    )
    return Answer(table(["Tool", "In plan mode", "Does"], rows))


CHOOSING = [
    Command("agent", "[NAME]", "Show or change the agent", _agent, _agent_names),
    Command(
        "model", "[MODEL]", "Show the model, or change it for every agent with no pin", _model, models_of
    ),
    Command(
        "pin_model", "[AGENT] MODEL", "Pin an agent to a model in this workspace", _pin_model, _agent_names
    ),
    Command("unpin", "[AGENT]", "Take its pin away", lambda seat, name: _pin(seat, name, None), _agent_names),
    Command(
        "set",
        "KEY=VALUE",
        "Set agency, effort, mode or persona",
        _set,
        lambda _: [f"agency={a}" for a in Agency],
    ),
    Command("effort", "[LEVEL]", "Show or change how hard the model thinks", _effort, lambda _: Effort),
    Command("mode", "[MODE]", "Show or change what needs your approval", _mode, lambda _: Mode),
    Command("plan", "[PROMPT]", "Enter plan mode, or leave it", _plan),
    Command("tools", "", "List the agent's tools", _tools),
]
