"""The system prompt, and what the model is told about its mode."""

import platform
from collections.abc import Sequence
from datetime import date

from blitz.text import sendable
from blitz.v1.events_pb2 import SystemChanged
from blitz.words import Agency, Mode
from blitzd.library.agents import Agent
from blitzd.library.instructions import Instruction
from blitzd.system.workspace import Shell
from blitzd.tools.base import Tool
from blitzd.tools.shell import RunShellCommand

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


def system_for(
    agent: Agent,
    agency: Agency,
    tools: Sequence[type[Tool]],
    shell: Shell,
    instructions: Sequence[Instruction],
    sandbox: str,
) -> SystemChanged:
    """Holds nothing that changes from one step to the next, so that prompt caches hit."""
    parts = [agent.prompt.replace("{agency_instructions}", _AGENCY[agency])]
    if tools:
        parts.append(_surroundings(shell) + (f"\n{sandbox}" if RunShellCommand in tools else ""))
    if instructions:
        parts.append("# The user's instructions\n\nWhere two of these files disagree, the later one wins.")
        parts += [f'<instructions path="{each.path}">\n{each.text}\n</instructions>' for each in instructions]
    return SystemChanged(prompt=sendable("\n\n".join(parts)), tools=[tool.spec() for tool in tools])


def mode_reminder(before: str, now: Mode) -> str | None:
    """A message, and no part of the system prompt, since the mode changes within a session."""
    if now is Mode.PLAN:
        return (
            "You are in plan mode: read and think, but change nothing. If the request calls for changes, "
            "work out a plan and present it with `exit_plan_mode`."
        )
    return "Plan mode is over. You may now make changes." if before == Mode.PLAN else None


def _surroundings(shell: Shell) -> str:
    kind = "a git repository" if (shell.workspace / ".git").exists() else "not a git repository"
    lines = [f"Workspace: {shell.workspace} ({kind}). Paths are relative to it, and commands start there."]
    if shell.directory != shell.workspace:
        lines.append(f"The user is in its folder {shell.directory.relative_to(shell.workspace)}.")
    lines.append(f"System: {platform.system().replace('Darwin', 'macOS')}. Date: {date.today()}.")
    return "\n".join(lines)
