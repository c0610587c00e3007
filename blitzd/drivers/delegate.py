"""A prompt that starts with @name goes to that agent, with no call to the session's model."""

from dataclasses import dataclass

from blitz.v1.events_pb2 import MessageQueued, MessagesDelivered, ModelReplied, RunEnded
from blitz.v1.types_pb2 import Run
from blitz.words import Reason, Sender, State
from blitzd.core.errors import RunEndError, ToolError
from blitzd.core.model import Finish
from blitzd.drivers.converse import Converse
from blitzd.runs.lifecycle import Kind, LiveRun
from blitzd.runs.messages import without_address
from blitzd.runs.tasks import RunTasks, plan_task

_ORIGIN = "mention"


@dataclass(frozen=True)
class Delegate:
    kind = Kind("delegate")

    converse: Converse

    async def work(self, run: LiveRun) -> RunEnded:
        """The session's own model reads any later message, and mends a failed check."""
        async with self.converse.ready(run) as ready:
            if not run.record.turns:
                await _relay_answer(run, ready.tasks)
            return await self.converse.converse(run, ready)


async def _relay_answer(run: LiveRun, tasks: RunTasks) -> None:
    """Log the agent's answer as the run's own."""
    transcript = run.session.transcript
    waiting = transcript.undelivered
    seq, message = next(((seq, each) for seq, each in waiting.items() if each.agent), (0, transcript.request))
    try:
        started = await tasks.started_by(_ORIGIN) or await _start(run, tasks, message)
    except ToolError as error:
        raise RunEndError(State.FAILED, Reason.SETUP, str(error)) from error
    # Blitz's own reminders go in too, or they would wake the model.
    covered = [n for n, each in waiting.items() if n <= seq or each.sender == Sender.BLITZ]
    if covered and not transcript.relayed:
        run.log.append(MessagesDelivered(messages=covered))
    task = await tasks.collect(started.id)
    if not transcript.relayed:
        run.log.append(ModelReplied(model=task.model, text=task.result, finish=Finish.RELAYED))
    if task.state != State.DONE:
        raise RunEndError(
            State(task.state), Reason(task.reason), f"{task.id} {task.state}. {task.error}".strip()
        )


async def _start(run: LiveRun, tasks: RunTasks, message: MessageQueued) -> Run:
    agent = await tasks.find_agent(run.spec.delegate_to)
    plan = plan_task(run, tasks.config, agent, background=False, by_person=True)
    plan.spec.limits.max_turns = min(plan.spec.limits.max_turns, run.record.limits.max_turns)
    if agent.isolation:
        plan.spec.worktree.SetInParent()
    passed = MessageQueued(
        sender=Sender.USER, text=without_address(message.text), attachments=message.attachments
    )
    return await tasks.start_or_resume(plan, passed, _ORIGIN)
