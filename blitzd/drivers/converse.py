"""The usual kind of work: the agent's loop, then its tasks, its hooks and the user's check."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial

from blitz.errors import BlitzError
from blitz.text import one_line, sendable
from blitz.v1.events_pb2 import CommandFinished, MessageQueued, Notice, ProofRecorded, RunEnded, ToolStarted
from blitz.words import Access, Agency, Level, Mode, Reason, Sender, State
from blitzd.agent.answers import valid_answer
from blitzd.agent.guards import asks_something
from blitzd.agent.loop import Loop
from blitzd.core.effects import Execute
from blitzd.core.errors import RefusedError, RunEndError, ToolError
from blitzd.core.model import ModelError
from blitzd.hooks.runner import Hooks
from blitzd.mcp.pool import McpPool
from blitzd.runs.admission import Admission
from blitzd.runs.checkouts import Checkouts, OpenCheckout
from blitzd.runs.first_events import notices
from blitzd.runs.head_start import give_head_start
from blitzd.runs.inbox import Inbox, InboxPerson
from blitzd.runs.lifecycle import Kind, LiveRun
from blitzd.runs.loops import LoopBuilder
from blitzd.runs.mcp_tools import mcp_tools
from blitzd.runs.session_hooks import begin_session, may_stop
from blitzd.runs.tasks import RunTasks
from blitzd.sandbox.workdir import Workdir, require_root
from blitzd.tools.base import Tool
from blitzd.tools.mcp import without_servers
from blitzd.undo.calls import CallSnapshot, log_other_changes
from blitzd.worktrees import ignored
from blitzd.worktrees.checks import failure_feedback, run_command, run_logged
from blitzd.worktrees.commit_hooks import HookRunner, hooks_of
from blitzd.worktrees.preflight import missing_program
from blitzd.worktrees.verifying import CheckSite, Verifier

_MAX_SCHEMA_RETRIES = 3
_INVALID = "Your answer is not valid for the JSON Schema:"


@dataclass(frozen=True)
class Conversation:
    """A run that is ready for the model's first turn."""

    checkout: OpenCheckout
    tasks: RunTasks
    hooks: Hooks
    loop: Loop


@dataclass(frozen=True)
class Converse:
    kind = Kind("converse")

    admission: Admission
    checkouts: Checkouts
    loops: LoopBuilder
    mcp: McpPool
    inbox: Inbox
    verifier: Verifier

    async def work(self, run: LiveRun) -> RunEnded:
        async with self.ready(run) as ready:
            return await self.converse(run, ready)

    @asynccontextmanager
    async def ready(self, run: LiveRun) -> AsyncIterator[Conversation]:
        """Open the run's checkout and start its MCP servers. A failure inside waits for its tasks first."""
        checkout = await self.checkouts.open(run)
        await _require_check(run, checkout.workdir)
        hooks = self.loops.begin(run, checkout.workdir)
        try:
            await begin_session(run, hooks)
            async with mcp_tools(self.mcp, self.inbox, run, checkout.workdir) as mcp:
                _offer(run, mcp.tools, mcp.warnings)
                tasks = RunTasks(
                    run, replace(run.config, tools=[*run.config.tools, *mcp.tools]), self.admission
                )
                loop = self.loops.build(run, checkout, tasks, hooks, mcp.logins)
                await loop.prepare()
                yield Conversation(checkout, tasks, hooks, loop)
        except (RunEndError, ModelError) as error:
            is_capped = isinstance(error, RunEndError) and error.reason is Reason.MAX_COST
            if run.id in run.session.tasks.live.values() and not is_capped:
                text = f"{error} The run can't go on. Its tasks' results will be there for a resume."
                run.log.append(Notice(level=Level.WARNING, text=text))
                await _await_tasks(run, or_message=False)
            raise

    async def converse(self, run: LiveRun, ready: Conversation) -> RunEnded:
        """Each step after the loop may leave the model something to read, and then the loop goes on."""
        checkout, transcript = ready.checkout, run.session.transcript
        ending = RunEnded(state=State.DONE)
        await give_head_start(run, checkout)
        # The first search for secret files lists the whole tree, so do it while the model answers.
        asyncio.get_running_loop().run_in_executor(None, checkout.workdir.secrets.refresh)
        while True:
            await ready.loop.work()
            require_root(checkout.workdir.root)
            await _await_tasks(run, or_message=True)
            if not transcript.undelivered and _is_check_in(run):
                try:
                    # A check-in is a question that belongs to no call.
                    await InboxPerson(self.inbox, run, ToolStarted()).answer(transcript.said.strip(), [])
                except RefusedError as refusal:
                    ending.needs_person = refusal.needs_person
            if not transcript.undelivered:
                await may_stop(run, ready.hooks)
            if not transcript.undelivered and run.spec.json_schema:
                ending.result = await _structured_result(run)
            if not transcript.undelivered:
                await self._check(run, checkout)
            if not transcript.undelivered:
                await self._prove(run, checkout)
            if not transcript.undelivered:
                ending.no_changes = await _has_no_changes(run, checkout)
            if not transcript.undelivered:
                return ending

    async def _prove(self, run: LiveRun, checkout: OpenCheckout) -> None:
        check, worktree, checks = run.config.check, checkout.own_worktree, run.config.settings.checks
        if not (check and worktree and checks.prove) or run.record.HasField("proof"):
            return
        target = run.record.landing.target
        try:
            async with run.activity.step():
                if (work := await worktree.work()).obstacle:
                    return
                site = await CheckSite.of(worktree, work, check.command, run.caller, run.config)
                since = await worktree.since(work, f"refs/heads/{target}" if target else "HEAD")
                run.log.append(
                    ProofRecorded(proof=await self.verifier.prove(site, work, since, checks.test_files))
                )
        except (BlitzError, OSError) as error:
            run.log.append(*notices([f"The change could not be proved: {error}"]))

    async def _check(self, run: LiveRun, checkout: OpenCheckout) -> None:
        """Git's hooks come first, so that the check sees what they rewrite."""
        transcript, check, workdir = run.session.transcript, run.config.check, checkout.workdir
        if check or checkout.own_worktree:
            try:
                await CallSnapshot(run.session.recorder, workdir).cover([Execute("")])
            except ToolError as error:
                raise RunEndError(State.FAILED, Reason.SETUP, str(error)) from None
        ran = transcript.hooks or await _run_hooks(run, checkout)
        if check and (ran is None or ran.passed):
            seconds = run.config.settings.tools.check_timeout
            work = partial(run_command, workdir, "check", check.command, seconds, Access.SANDBOX)
            if worktree := checkout.own_worktree:
                work = partial(self.verifier.check_run, worktree, workdir, check.command, run.config, run.log)
            ran = transcript.check or await run_logged(run.log, run.activity, "check", check.command, work)
        if ran and not ran.passed:
            run.log.append(failure_feedback(check, ran, transcript.failed_checks))


async def _structured_result(run: LiveRun) -> str:
    """The answer as JSON that is valid for the run's schema. Otherwise the model is told what is wrong."""
    result, fault = await asyncio.to_thread(valid_answer, run.session.transcript.said, run.spec.json_schema)
    if fault:
        told = (body for body in await run.history() if isinstance(body, MessageQueued))
        if sum(message.text.startswith(_INVALID) for message in told) >= _MAX_SCHEMA_RETRIES:
            raise RunEndError(
                State.FAILED, Reason.SCHEMA, f"its answer is not valid for the schema: {fault}."
            )
        text = f"{_INVALID} {fault}. Give it again, as JSON alone."
        run.log.append(MessageQueued(sender=Sender.BLITZ, text=sendable(text)))
    return result


async def _has_no_changes(run: LiveRun, checkout: OpenCheckout) -> bool:
    """Whether a worktree run has changed nothing, or has taken back all that it changed."""
    worktree, record = checkout.own_worktree, run.record
    if not (worktree and worktree.agents) or run.session.processes.running:
        return False
    with suppress(BlitzError, OSError):
        async with run.activity.step():
            if recorder := run.session.recorder:
                await log_other_changes(recorder, run.log, goes_on=True)
                if not (record.changed_files or record.undoable):
                    return True
            work = await worktree.work()
            if not work.obstacle and work.tree == await worktree.repository.tree_of(worktree.checkout.base):
                return not (await ignored.unsaved(worktree.agents, work.tree)).work
    return False


def _offer(run: LiveRun, tools: Sequence[type[Tool]], warnings: Sequence[str]) -> None:
    """Tell the model of its MCP servers' tools, in the place of any that an earlier run had."""
    logged = run.session.transcript.system
    system = without_servers(logged)
    system.tools.extend(tool.spec() for tool in tools)
    if events := [*([system] if system != logged else []), *notices(warnings)]:
        run.log.append(*events)


async def _require_check(run: LiveRun, workdir: Workdir) -> None:
    """Fail early if the check can't start. Once it has run, that is for the agent to mend."""
    check, session = run.config.check, run.session
    if not check or run.record.turns or check.command in session.config.started_checks:
        return
    prompt = " ".join(
        each.text for each in session.transcript.undelivered.values() if each.sender == Sender.USER
    )
    async with run.activity.step():
        missing = await missing_program(workdir, check.command, prompt)
    if missing:
        error = f"the check `{one_line(check.command, 80)}` can't start: {missing[:80]} is not found."
        raise RunEndError(
            State.FAILED, Reason.SETUP, f"{error} Install it and resume, or give another check."
        )


async def _run_hooks(run: LiveRun, checkout: OpenCheckout) -> CommandFinished | None:
    worktree = checkout.own_worktree
    if not worktree or run.config.policy.trouble or run.record.permission_mode == Mode.PLAN:
        return None
    try:
        if not (hooks := await hooks_of(worktree)):
            return None
        runner = HookRunner(worktree, hooks, checkout.workdir, run.config.settings.tools.check_timeout)
        return await run_logged(run.log, run.activity, "hook", "pre-commit", runner.judge_work)
    except BlitzError as error:
        raise RunEndError(State.FAILED, Reason.SETUP, str(error)) from error


def _is_check_in(run: LiveRun) -> bool:
    """A model that was told to check in may do it in plain words. With nobody reading, that is no end."""
    told_to = run.config.agency in (Agency.LOW, Agency.MEDIUM) and not run.spec.interactive
    return told_to and asks_something(run.session.transcript.said)


async def _await_tasks(run: LiveRun, *, or_message: bool) -> None:
    session = run.session

    def must_wait() -> bool:
        return run.id in session.tasks.live.values() and not (or_message and session.transcript.undelivered)

    async def sleep() -> None:
        while must_wait():
            await session.journal.next_event()

    if must_wait() and not run.spec.interactive:
        await run.activity.wait(Reason.TASKS, sleep())
