"""The system prompt, and what the model is told about its mode."""

import platform
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from blitz.text import one_line, sendable
from blitz.v1.events_pb2 import SystemChanged
from blitz.v1.types_pb2 import Check, Checkout
from blitz.words import Agency, Mode
from blitzd.core.caller import Caller
from blitzd.library.agents.agent import BUILT_IN, Agent
from blitzd.library.catalogue import Catalogue
from blitzd.library.instructions import Instruction
from blitzd.library.skills import roster_lines
from blitzd.tools.base import Tool
from blitzd.tools.delegation import InvokeAgent
from blitzd.tools.shell import RunShellCommand
from blitzd.tools.skills import ActivateSkill, ListOrSearchSkills

_AGENCY = {
    Agency.LOW: (
        "Take one step at a time. After each, sum it up and use `ask_user_question` to ask whether to go "
        "on. Do nothing weighty that the user has not approved."
    ),
    Agency.MEDIUM: (
        "Do routine work unasked. At each milestone, sum it up and use `ask_user_question` to ask whether "
        "to go on."
    ),
    Agency.HIGH: (
        "Work straight through to the end. Make reasonable assumptions and state them. Ask only if you are "
        "stuck, or about to do something that can't be undone."
    ),
    Agency.EXTREME: (
        "Work straight through to the end, and wait for the tasks and processes that you started before you "
        "finish. Make reasonable assumptions and state them. Ask only before what can't be undone."
    ),
}

_MAX_NAMED_AGENTS = 20

_AS_TASK = (
    "Another agent gave you this job, and sees only your last message. Put everything in it that that agent "
    "needs: what you found or changed, where, how you checked it, and what is left."
)


@dataclass(frozen=True)
class SystemPrompt:
    agent: Agent
    agency: Agency
    persona: str
    tools: Sequence[type[Tool]]
    caller: Caller
    instructions: Sequence[Instruction]
    sandbox: str
    delegates: str
    is_task: bool
    arrangements: str
    catalogue: Catalogue

    def system(self) -> SystemChanged:
        """Holds nothing that changes from one step to the next, so that prompt caches hit."""
        parts = [
            self.agent.prompt.replace("{agency_instructions}", _AGENCY[self.agency]),
            self.persona,
            _AS_TASK if self.is_task else "",
            self.delegates if InvokeAgent in self.tools else "",
            self._skills() if ActivateSkill in self.tools else "",
            _environment_section(self.caller) if self.tools else "",
            self.arrangements,
            self.sandbox if RunShellCommand in self.tools else "",
        ]
        if self.instructions:
            parts.append(
                "# The user's instructions\n\nWhere two of these files disagree, the later one wins."
            )
            parts += [each.tagged(each.path) for each in self.instructions]
        prompt = sendable("\n\n".join(filter(None, parts)))
        return SystemChanged(prompt=prompt, tools=[tool.spec() for tool in self.tools])

    def _skills(self) -> str:
        offered = self.catalogue.skills.offered_to(self.agent)
        lines = roster_lines(offered)
        if more := len(offered) - len(lines):
            how = " Search them with `list_or_search_skills`." if ListOrSearchSkills in self.tools else ""
            lines.append(f"There are {more} more.{how}")
        use = "When a job fits one of these, load it with `activate_skill` before you begin."
        return "\n".join(["# Skills", "", use, *lines])


def arrangements(checkout: Checkout | None, check: Check | None, added: Sequence[Path]) -> str:
    lines = [f"You may also read and change {folder}. Name its files by full paths." for folder in added]
    if checkout:
        lines.append(
            f"The workspace is a git worktree of your own, on the branch {checkout.branch}. "
            f"Stay out of the main checkout, {checkout.workspace}. "
            "The user will review and merge what you leave here, committed or not."
        )
    if check:
        lines.append(f"When you give your final answer, this is run and must pass: {check.command}")
    return "\n".join(lines)


def delegates_section(own: Agent, agents: Iterable[Agent]) -> str:
    """Names a bounded number of agents, so that the prompt stays small however many there are."""
    others = [agent for agent in agents if agent is not own]
    built_in = [agent.name for agent in others if agent.source == BUILT_IN]
    others = [agent for agent in others if agent.source != BUILT_IN]
    lines = [f"- {agent.name}: {one_line(agent.description, 200)}" for agent in others[:_MAX_NAMED_AGENTS]]
    if len(others) > _MAX_NAMED_AGENTS:
        lines.append(f"There are {len(others) - _MAX_NAMED_AGENTS} more. Search them with `list_agents`.")
    return "\n".join([f"Agents for `invoke_agent`: {', '.join(built_in)}.", *lines])


def mode_reminder(before: str, now: Mode, *, can_leave: bool) -> str | None:
    """Sent as a message, not in the system prompt, since the mode changes within a session."""
    if now is Mode.PLAN:
        leaving = " If the request calls for changes, work out a plan and present it with `exit_plan_mode`."
        return "You are in plan mode: read and think, but change nothing." + (leaving if can_leave else "")
    return "Plan mode is over. You may now make changes." if before == Mode.PLAN else None


def _environment_section(caller: Caller) -> str:
    # A workspace that does not exist is a worktree that is yet to be made.
    is_git = (caller.workspace / ".git").exists() or not caller.workspace.exists()
    kind = "a git repository" if is_git else "not a git repository"
    lines = [f"Workspace: {caller.workspace} ({kind}). Paths are relative to it, and commands start there."]
    if caller.directory != caller.workspace:
        lines.append(f"The user is in its folder {caller.directory.relative_to(caller.workspace)}.")
    lines.append(f"System: {platform.system().replace('Darwin', 'macOS')}. Date: {date.today()}.")
    return "\n".join(lines)
