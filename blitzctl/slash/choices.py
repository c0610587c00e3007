"""Commands that choose the agent, the model, the effort and the permission mode."""

from dataclasses import replace

from blitz.errors import UsageError
from blitz.text import one_line
from blitz.v1.agent_service_pb2 import PinAgentRequest
from blitz.v1.types_pb2 import Choices
from blitz.words import ENDED, Agency, Effort, Mode
from blitzctl.render.runs import model_label
from blitzctl.session import Prompt, SessionHandle
from blitzctl.slash.command import Command, Output, paragraphs, table

_SETTINGS = {
    "agency": "agency",
    "agency_level": "agency",
    "effort": "effort",
    "mode": "permission_mode",
    "permission_mode": "permission_mode",
    "persona": "persona",
}
_PLAN_MARKS = {"yes": "yes", "no": "", "read-only": "read-only"}


async def _from_when(session: SessionHandle) -> str:
    now = await session.get()
    return " It holds from the next run." if now.runs and now.state not in ENDED else ""


async def _agent(session: SessionHandle, name: str) -> Output:
    if name:
        outlook, when = await session.choose(Choices(agent=name.removeprefix("@"))), await _from_when(session)
    else:
        outlook, when = await session.outlook(), ""
    return paragraphs(f"The agent is {outlook.agent}, on {model_label(outlook.model)}.{when}")


async def _model(session: SessionHandle, name: str) -> Output:
    if not name:
        model = model_label((await session.outlook()).model)
        return paragraphs(f"The model is {model}. To change it: /model PROVIDER/MODEL")
    outlook = await session.choose(Choices(model=name, model_for_all=True))
    model = model_label(outlook.model)
    pinned = [agent.name for agent in await session.agents() if agent.pinned]
    if outlook.agent in pinned:
        return paragraphs(f"{outlook.agent} stays pinned to {model}. To free it: /unpin")
    others = f"Still pinned: {', '.join(pinned)}." if pinned else ""
    return paragraphs(f"The model is {model}.{await _from_when(session)} {others}")


async def _pin(session: SessionHandle, agent: str, model: str | None = None) -> Output:
    """Pin an agent to a model. With no model, remove its pin."""
    request = PinAgentRequest(
        caller=session.caller, name=agent or (await session.outlook()).agent, model=model
    )
    pin = await session.client.call(session.client.agents.PinAgent, request)
    now = f"is pinned to {model_label(pin.model)}" if pin.model else "has no pin"
    return paragraphs(f"{pin.name} {now} in this workspace.")


async def _pin_model(session: SessionHandle, text: str) -> Output:
    match text.split(maxsplit=1):
        case [agent, model]:
            return await _pin(session, agent, model)
        case [model]:
            return await _pin(session, "", model)
    raise UsageError("name a model: /pin_model [AGENT] MODEL")


async def _set(session: SessionHandle, text: str) -> Output:
    key, _, value = text.lower().replace("=", " ", 1).strip().partition(" ")
    value = value.strip()
    if key not in _SETTINGS or not value:
        raise UsageError(
            "write it like /set agency=medium, for agency, effort, mode or persona. "
            "Other settings are changed by `blitz config set`."
        )
    choices = Choices()
    setattr(choices, _SETTINGS[key], value)
    await session.choose(choices)
    when = "" if choices.permission_mode else await _from_when(session)
    return paragraphs(f"The {key} is {value}.{when}")


async def _effort(session: SessionHandle, level: str) -> Output:
    if level:
        return await _set(session, f"effort {level}")
    effort = (await session.outlook()).effort or "the usual one"
    return paragraphs(f"The effort is {effort}. Choose from {', '.join(Effort)}.")


async def _mode(session: SessionHandle, mode: str) -> Output:
    if mode:
        return await _set(session, f"mode {mode}")
    mode = (await session.outlook()).permission_mode
    return paragraphs(f"The mode is {mode}. Choose from {', '.join(Mode)}.")


async def _plan(session: SessionHandle, text: str) -> Output:
    if not text and (await session.outlook()).permission_mode == Mode.PLAN:
        return await _mode(session, Mode.DEFAULT)
    await session.choose(Choices(permission_mode=Mode.PLAN))
    output = paragraphs("The mode is plan: nothing is changed until you accept a plan.")
    return replace(output, prompt=Prompt(text)) if text else output


async def _tools(session: SessionHandle, _: str) -> Output:
    outlook = await session.outlook()
    if not outlook.tools:
        return paragraphs(f"{outlook.agent} has no tools.")
    rows = (
        [tool.name, _PLAN_MARKS.get(tool.in_plan_mode, ""), one_line(tool.description.partition(". ")[0], 60)]
        for tool in outlook.tools
    )
    return Output(table(["Tool", "In plan mode", "Does"], rows))


_AGENTS, _MODELS = SessionHandle.agent_names, SessionHandle.model_names
CHOICE_COMMANDS = [
    Command("agent", "[NAME]", "Show or change the agent", _agent, _AGENTS),
    Command("model", "[MODEL]", "Show the model, or change it for every agent with no pin", _model, _MODELS),
    Command("pin_model", "[AGENT] MODEL", "Pin an agent to a model in this workspace", _pin_model, _AGENTS),
    Command("unpin", "[AGENT]", "Take its pin away", _pin, _AGENTS),
    Command("set", "KEY=VALUE", "Set agency, effort, mode or persona", _set, [f"agency={a}" for a in Agency]),
    Command("effort", "[LEVEL]", "Show or change how hard the model thinks", _effort, list(Effort)),
    Command("mode", "[MODE]", "Show or change what needs your approval", _mode, list(Mode)),
    Command("plan", "[PROMPT]", "Enter plan mode, or leave it", _plan),
    Command("tools", "", "List the agent's tools", _tools),
]
