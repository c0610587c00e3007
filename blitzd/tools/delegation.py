"""`list_agents`, `invoke_agent`, `agent_NAME`, `list_tasks`, `task_output` and `stop_task`."""

import re
from abc import abstractmethod
from typing import Literal

from pydantic import Field

from blitz.text import count, one_line
from blitz.v1.types_pb2 import Run
from blitz.words import ENDED, State
from blitzd.core.effects import Delegate, Effect
from blitzd.core.interfaces import Preview
from blitzd.library.names import meanings
from blitzd.tools.base import Result, Tool, ToolContext, best_first

_MAX_LISTED = 30
_MAX_WAIT_SECONDS = 3600
_PROMPT = "The whole job and what to report back. It sees nothing of this conversation"


def report_of(task: Run, result: str, parents_worktree: str) -> str:
    """The text that tells a parent how its task ended."""
    sentences = [f"{task.id} ({task.agent}) ended {_state(task)}.", task.error]
    if task.changed_files:
        sentences.append(f"It changed {', '.join(task.changed_files[:50])}.")
    if task.no_changes:
        sentences.append("It made no changes.")
    elif task.worktree and task.worktree != parents_worktree:
        sentences.append(
            f"It worked in its own git worktree, {task.worktree}, on the branch {task.branch}, "
            "so its changes are not in your checkout. "
            f"Tell the user that they can take them with `blitz worktrees merge {task.id}`."
        )
    lead = "Its answer" if task.state == State.DONE else "It did not finish. The last that it said"
    sentences.append(f"{lead}:\n\n{result}" if result else "It said nothing.")
    return " ".join(filter(None, sentences))


class ListAgents(Tool):
    """Search the agents that you can delegate to."""

    name = "list_agents"
    read_only = True

    query: str | None = Field(default=None, description="Words to look for in names and descriptions")

    def summary(self) -> str:
        return self.query or ""

    def effects(self, context: ToolContext) -> list[Effect]:
        return []

    async def run(self, context: ToolContext) -> Result:
        found = best_first(self.query or "", context.services.tasks.agents())
        lines = [f"{name}: {one_line(about, 400)}" for name, about in found[:_MAX_LISTED]]
        if len(found) > _MAX_LISTED:
            lines.append(f"[{len(found) - _MAX_LISTED} more. Narrow the query.]")
        return Result("\n".join(lines) or "No agent matches.", count(len(found), "agent"))


class _Invocation(Tool):
    waits = True

    prompt: str = Field(min_length=1, description=_PROMPT)
    background: bool | None = Field(default=None, description="Go on working meanwhile")
    isolation: Literal["worktree", "none"] | None = Field(
        default=None, description="worktree, with background: it edits its own copy of the last commit"
    )

    @abstractmethod
    def agent(self) -> str: ...

    def summary(self) -> str:
        return f"{self.agent()}: {self.prompt}"

    def effects(self, context: ToolContext) -> list[Effect]:
        names = meanings(self.agent().lower(), context.services.config.catalogue.files)
        return [Delegate(name) for name in names or [self.agent().lower()]]

    async def preview(self, context: ToolContext) -> Preview:
        return Preview(self.prompt, "markdown")

    async def run(self, context: ToolContext) -> Result:
        tasks = context.services.tasks
        task = await tasks.start(
            self.agent(),
            self.prompt,
            origin=context.call,
            background=self.background,
            isolated=None if self.isolation is None else self.isolation == "worktree",
        )
        if task.background:
            text = f"Started {task.id}. You will be told when it ends, so don't poll it."
            return Result(text, f"{task.id} {task.state}")
        return _outcome(await tasks.wait(task.id, None), context)


class InvokeAgent(_Invocation):
    """Have another agent do a self-contained job in a fresh context, in the same workspace. Returns its
    answer; or with `background` a task id at once, and its answer arrives by itself later. It costs money and
    starts knowing nothing, so use it only when a specialist fits, a long search would crowd your context, or
    parts can proceed apart. Give each file one editor. Check an answer before you rely on it."""

    name = "invoke_agent"

    agent_name: str

    def agent(self) -> str:
        return self.agent_name.strip()


def agent_as_tool(agent_name: str, description: str) -> type[Tool]:
    class AgentTool(_Invocation):
        __doc__ = one_line(description, 300) or f"Delegate to the agent {agent_name}."
        core = True

        # Providers take no dot or colon in a tool's name, and at most 64 characters.
        name = f"agent_{re.sub('[.:]', '_', agent_name)}"[:64]

        def agent(self) -> str:
            return agent_name

    return AgentTool


class ListTasks(Tool):
    """List this session's tasks and their states."""

    name = "list_tasks"
    read_only = True

    def summary(self) -> str:
        return ""

    def effects(self, context: ToolContext) -> list[Effect]:
        return []

    async def run(self, context: ToolContext) -> Result:
        tasks = await context.services.tasks.tasks()
        lines = [f"{task.id} ({task.agent}) {_state(task)}: {one_line(task.prompt, 100)}" for task in tasks]
        return Result("\n".join(lines) or "There are no tasks.", count(len(tasks), "task"))


class TaskOutput(Tool):
    """Get a task's state, and its answer if it has ended."""

    name = "task_output"
    waits = True

    task_id: str
    wait_seconds: float | None = Field(default=None, ge=0, description="Wait up to this long for its end")

    def summary(self) -> str:
        return self.task_id

    def effects(self, context: ToolContext) -> list[Effect]:
        return []

    async def run(self, context: ToolContext) -> Result:
        tasks = context.services.tasks
        task = await tasks.wait(self.task_id, min(self.wait_seconds or 0, _MAX_WAIT_SECONDS))
        if task.state in ENDED:
            return _outcome(task, context)
        text = (
            f"{task.id} is {_state(task)}, after {count(task.turns, 'turn')}. You will be told when it ends."
        )
        return Result(text, _state(task), polled=bool(self.wait_seconds))


class StopTask(Tool):
    """Stop a task, with all that it started."""

    name = "stop_task"

    task_id: str

    def summary(self) -> str:
        return self.task_id

    def effects(self, context: ToolContext) -> list[Effect]:
        return []

    async def run(self, context: ToolContext) -> Result:
        tasks = context.services.tasks
        task = await tasks.stop(self.task_id)
        return Result(
            report_of(task, task.result, str(context.workdir.root)),
            _state(task),
            events=tasks.take_report(task.id),
        )


def _state(task: Run) -> str:
    return f"{task.state}: {task.reason}" if task.reason else task.state


def _outcome(task: Run, context: ToolContext) -> Result:
    report = report_of(task, task.result, str(context.workdir.root))
    return Result(
        report,
        f"{task.id} {_state(task)}",
        failed=task.state != State.DONE,
        events=context.services.tasks.take_report(task.id),
    )
