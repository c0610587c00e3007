"""Commands that set one of the built-in agents to work."""

from blitz.errors import UsageError
from blitz.text import one_line
from blitz.v1.run_service_pb2 import StartRunRequest
from blitzctl.render.words import model_label
from blitzctl.slash.choosing import agents_of
from blitzctl.slash.command import Answer, Command, table
from blitzctl.slash.seat import Seat
from blitzctl.slash.skills import list_skills


def _summon(seat: Seat, agent: str, job: str, more: str) -> Answer:
    prompt = f"@{agent} {job} {more}".strip()
    if seat.session is None:
        return Answer(sent=seat.say(prompt))
    # As a message, it would only steer a run that is live.
    return Answer(sent=seat.start(StartRunRequest(prompt=prompt)))


def _spec(seat: Seat, text: str) -> Answer:
    return _summon(seat, "project-spec", "Interview me, and write the specification.", text)


def _setup(seat: Seat, text: str) -> Answer:
    return _summon(seat, "project-setup", "Set this project up for agents.", text)


def _update(seat: Seat, kind: str, text: str) -> Answer:
    verb, _, more = text.partition(" ")
    if verb != "update":
        raise UsageError(f"write /{kind} update, to revise this project's {kind} against its specs.")
    return _summon(seat, "harness-update", f"Revise this project's {kind} against its specs and code.", more)


def _agents(seat: Seat, text: str) -> Answer:
    if text:
        return _update(seat, "agents", text)
    rows = (
        [agent.name, model_label(agent.model) + " (pinned)" * agent.pinned, one_line(agent.description, 70)]
        for agent in agents_of(seat)
    )
    how = "To work as one: /agent NAME. To hand one a job: @NAME TEXT"
    return Answer(f"{table(['Agent', 'Model', 'Does'], rows)}\n\n{how}")


def _skills(seat: Seat, text: str) -> Answer:
    return _update(seat, "skills", text) if text else list_skills(seat)


SUMMONING = [
    Command("agents", "[update]", "List the agents, or revise the project's", _agents, lambda _: ["update"]),
    Command("skills", "[update]", "List the skills, or revise the project's", _skills, lambda _: ["update"]),
    Command("spec", "[IDEA]", "Be interviewed for a specification", _spec),
    Command("setup", "[WISHES]", "Write the project's instructions, skills and agents", _setup),
]
