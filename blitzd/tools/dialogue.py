"""`ask_user_question`, `todo` and `exit_plan_mode`."""

from typing import Literal

from pydantic import BaseModel, Field

from blitz.v1.events_pb2 import ModeChanged, TodoItem, TodoUpdated
from blitz.words import Mode
from blitzd.core.effects import Effect, LeavePlan
from blitzd.core.interfaces import Preview
from blitzd.tools.base import Result, Tool, ToolContext


class AskUserQuestion(Tool):
    """Ask the user and wait for the answer. They may be away: ask only what you can't find out or
    sensibly decide yourself."""

    name = "ask_user_question"
    waits = True

    question: str = Field(min_length=1)
    options: list[str] | None = Field(None, description="Likely answers, the one you recommend first")

    def summary(self) -> str:
        return self.question

    def effects(self, context: ToolContext) -> list[Effect]:
        return []

    async def run(self, context: ToolContext) -> Result:
        answer = await context.person.answer(self.question, self.options or [])
        return Result(f"The user answered: {answer}", brief="answered")


class Step(BaseModel):
    text: str
    status: Literal["pending", "in_progress", "done"]


class Todo(Tool):
    """Show the user your plan for work of three or more steps. Send the whole list each time that a
    step starts or ends."""

    name = "todo"

    items: list[Step]

    def summary(self) -> str:
        return next((step.text for step in self.items if step.status == "in_progress"), "")

    def effects(self, context: ToolContext) -> list[Effect]:
        return []

    async def run(self, context: ToolContext) -> Result:
        progress = f"{sum(step.status == 'done' for step in self.items)} of {len(self.items)} done"
        items = [TodoItem(text=step.text, status=step.status) for step in self.items]
        return Result(f"Noted: {progress}.", brief=progress, events=[TodoUpdated(items=items)])


class ExitPlanMode(Tool):
    """In plan mode only: show your finished plan and ask the user to let you carry it out."""

    name = "exit_plan_mode"

    plan: str = Field(
        min_length=1, description="In Markdown: what you will change, and how you will check it"
    )

    def summary(self) -> str:
        return "accept the plan, and allow its edits"

    def effects(self, context: ToolContext) -> list[Effect]:
        return [LeavePlan()]

    async def preview(self, context: ToolContext) -> Preview:
        return Preview(self.plan, "markdown")

    async def run(self, context: ToolContext) -> Result:
        return Result(
            "The user accepted the plan, and plan mode is over. Carry it out.",
            brief="accepted",
            events=[ModeChanged(permission_mode=Mode.ACCEPT_EDITS, chosen=True)],
        )
