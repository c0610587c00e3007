"""Commands about the project's agents, skills and specs. A built-in agent does the writing."""

from blitz.errors import UsageError
from blitz.text import one_line
from blitz.v1.agent_service_pb2 import Agent
from blitzctl.render.runs import model_label
from blitzctl.session import Prompt, SessionHandle
from blitzctl.slash.command import Command, Output, table
from blitzctl.slash.skills import list_skills

_INIT = (
    "Study this project, and write AGENTS.md at its root for agents that will work here: how to build, "
    "test and lint it, how the code is laid out, and the conventions that a newcomer would get wrong. "
    "State only what you have checked, in at most 60 lines. If it has an AGENTS.md or a CLAUDE.md, "
    "improve that one instead."
)


def _invoke(agent: str, job: str, more: str) -> Output:
    # In a message that steers a run, the @ would invoke nobody.
    return Output(prompt=Prompt(f"@{agent} {job} {more}".strip(), may_steer=False))


async def _spec(session: SessionHandle, text: str) -> Output:
    return _invoke("project-spec", "Interview me, and write the specification.", text)


async def _setup(session: SessionHandle, text: str) -> Output:
    return _invoke("project-setup", "Set this project up for agents.", text)


async def _init(session: SessionHandle, wishes: str) -> Output:
    return Output(prompt=Prompt(f"{_INIT} {wishes}".strip(), may_steer=False))


def _update(kind: str, text: str) -> Output:
    verb, _, more = text.partition(" ")
    if verb != "update":
        raise UsageError(f"write /{kind} update, to revise this project's {kind} against its specs.")
    return _invoke("harness-update", f"Revise this project's {kind} against its specs and code.", more)


async def _agents(session: SessionHandle, text: str) -> Output:
    if text:
        return _update("agents", text)
    rows = map(_agent_row, await session.agents())
    how = "To work as one: /agent NAME. To hand one a job: @NAME TEXT"
    return Output(f"{table(['Agent', 'Model', 'Does'], rows)}\n\n{how}")


def _agent_row(agent: Agent) -> list[str]:
    model = model_label(agent.model)
    return [agent.name, f"{model} (pinned)" if agent.pinned else model, one_line(agent.description, 70)]


async def _skills(session: SessionHandle, text: str) -> Output:
    return _update("skills", text) if text else await list_skills(session)


PROJECT_COMMANDS = [
    Command("agents", "[update]", "List the agents, or revise the project's", _agents, ["update"]),
    Command("skills", "[update]", "List the skills, or revise the project's", _skills, ["update"]),
    Command("spec", "[IDEA]", "Be interviewed for a specification", _spec),
    Command("init", "[WISHES]", "Write the project's AGENTS.md", _init, gives_way=True),
    Command("setup", "[WISHES]", "Write the project's instructions, skills and agents", _setup),
]
