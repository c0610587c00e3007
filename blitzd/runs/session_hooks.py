"""The hooks at the start of a session or a task, and at the agent's stop."""

from blitz.v1.events_pb2 import Notice
from blitz.words import Level
from blitzd.hooks.runner import Hooks, require_no_halt
from blitzd.library.instructions import Instruction
from blitzd.library.names import short
from blitzd.runs.lifecycle import LiveRun
from blitzd.settings.hooks import HookEvent

_MAX_HOLDS = 8


def is_subagent(run: LiveRun) -> bool:
    """An attempt of a best-of is the run itself, made once more."""
    parent = run.node.parent
    return bool(parent and not (parent.run.best_of and parent.run.agent == run.record.agent))


def identity_of(run: LiveRun) -> dict[str, str]:
    if not is_subagent(run):
        return {"session_id": run.session.id}
    return {"session_id": run.node.root.session.id, "agent_id": run.id, "agent_type": run.record.agent}


async def begin_session(run: LiveRun, hooks: Hooks) -> None:
    """Fire SubagentStart or SessionStart, unless the session has not been left since."""
    session, is_new = run.session, not run.session.transcript.context.entries
    for each in run.config.instructions if is_new and not is_subagent(run) else ():
        if not each.paths:
            await note_loaded(run, each, "session_start")
    if is_subagent(run):
        if is_new:
            answer = await hooks.fire(HookEvent.SUBAGENT_START, {}, _agent_names(run))
            hooks.tell_model(HookEvent.SUBAGENT_START, answer.context)
    elif hooks.has(HookEvent.SESSION_START, HookEvent.SESSION_END):
        was_open = session.on_leave is not None
        session.on_leave = lambda reason: hooks.fire(HookEvent.SESSION_END, {"reason": reason}, [reason])
        if not was_open:
            source = "startup" if is_new else "resume"
            answer = await hooks.fire(
                HookEvent.SESSION_START, {"source": source, "model": run.record.model}, [source]
            )
            require_no_halt(answer)
            hooks.tell_model(HookEvent.SESSION_START, answer.context)


async def note_loaded(run: LiveRun, instruction: Instruction, why: str) -> None:
    if run.hooks:
        scope = "Project" if instruction.path.is_relative_to(run.caller.workspace) else "User"
        fields = {"file_path": str(instruction.path), "memory_type": scope, "load_reason": why}
        await run.hooks.fire(HookEvent.INSTRUCTIONS, fields, [why])


async def may_stop(run: LiveRun, hooks: Hooks) -> None:
    """Fire Stop or SubagentStop. A hook that blocks leaves the model a message, and so it goes on."""
    transcript = run.session.transcript
    holds = len(transcript.held_answers - {transcript.replies})
    fields = {"stop_hook_active": holds > 0, "last_assistant_message": transcript.said}
    event, names = HookEvent.STOP, []
    if is_subagent(run):
        event, names = HookEvent.SUBAGENT_STOP, _agent_names(run)
        fields["agent_transcript_path"] = str(hooks.transcript_path)
    answer = await hooks.fire(event, fields, names)
    if answer.blocks and holds < _MAX_HOLDS:
        hooks.tell_model(event, answer.reason or "You are not finished.")
    elif answer.blocks:
        text = f"A {event} hook has kept the agent going {_MAX_HOLDS} times, so it is no longer heeded."
        run.log.append(Notice(level=Level.WARNING, text=text))


def _agent_names(run: LiveRun) -> list[str]:
    return [run.record.agent, short(run.record.agent)]
