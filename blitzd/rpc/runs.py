"""RunService."""

from collections.abc import AsyncIterator
from contextlib import aclosing, nullcontext
from dataclasses import dataclass
from pathlib import Path

from blitz.errors import NotFoundError, UsageError
from blitz.v1 import run_service_pb2 as pb
from blitz.v1.events_pb2 import Event, RunEnded
from blitz.v1.run_service_pb2_grpc import RunServiceServicer
from blitz.words import Mode, Reason, State
from blitzd.rpc.calls import Context, Idempotency, in_parts
from blitzd.runs.admission import Admission, Admitted
from blitzd.runs.preparing.messages import COMPACT, UserInput
from blitzd.runs.preparing.options import RunOptions
from blitzd.runs.scheduler import Scheduler
from blitzd.runs.sessions import Sessions
from blitzd.runs.workers.registry import Workers
from blitzd.store.overview import watch_overview
from blitzd.store.store import Store
from blitzd.store.watching import watch_runs
from blitzd.system.workspace import Shell


@dataclass(frozen=True)
class RunService(RunServiceServicer):
    store: Store
    sessions: Sessions
    scheduler: Scheduler
    admission: Admission
    workers: Workers
    idempotency: Idempotency

    async def StartRun(self, request: pb.StartRunRequest, context: Context) -> pb.StartRunResponse:
        async with self.idempotency.earlier(request.idempotency_key) as event:
            admitted = _as_before(event) if event else await self._start(request)
        run = await self.store.queries.run(admitted.run)
        return pb.StartRunResponse(
            run=run,
            after_seq=admitted.after_seq,
            warnings=admitted.warnings,
            may_ask_to_install=admitted.may_ask_to_install,
        )

    async def GetRun(self, request: pb.GetRunRequest, context: Context) -> pb.GetRunResponse:
        return pb.GetRunResponse(run=await self.store.queries.run(request.id))

    async def ListRuns(
        self, request: pb.ListRunsRequest, context: Context
    ) -> AsyncIterator[pb.ListRunsResponse]:
        queries = self.store.queries
        session = (await queries.session(request.session)).id if request.session else None
        if request.HasField("tasks_of"):
            listed = queries.tasks(request.tasks_of)
        else:
            listed = queries.runs(everything=request.all, session=session)
        async for runs in in_parts(listed):
            yield pb.ListRunsResponse(runs=runs)

    async def WatchRuns(
        self, request: pb.WatchRunsRequest, context: Context
    ) -> AsyncIterator[pb.WatchRunsResponse]:
        async with aclosing(watch_runs(self.store.queries, self.store.feed, request.ids)) as runs:
            async for run in runs:
                yield pb.WatchRunsResponse(run=run)

    async def WatchOverview(
        self, request: pb.WatchOverviewRequest, context: Context
    ) -> AsyncIterator[pb.WatchOverviewResponse]:
        async with aclosing(watch_overview(self.store, everything=request.all)) as responses:
            async for response in responses:
                yield response

    async def SendMessage(self, request: pb.SendMessageRequest, context: Context) -> pb.SendMessageResponse:
        async with self.idempotency.earlier(request.idempotency_key) as event:
            admitted = _as_before(event) if event else await self._send(request)
        run = await self.store.queries.run(admitted.run)
        return pb.SendMessageResponse(
            run=run, started=admitted.started, after_seq=admitted.after_seq, warnings=admitted.warnings
        )

    async def StopRun(self, request: pb.StopRunRequest, context: Context) -> pb.StopRunResponse:
        run = await self.store.queries.run(request.id)
        await self.scheduler.stop(run.id, RunEnded(state=State.STOPPED, reason=Reason.USER))
        return pb.StopRunResponse(run=await self.store.queries.run(run.id))

    async def ResumeRun(self, request: pb.ResumeRunRequest, context: Context) -> pb.ResumeRunResponse:
        async with self.idempotency.earlier(request.idempotency_key) as event:
            admitted = _as_before(event) if event else await self._resume(request)
        run = await self.store.queries.run(admitted.run)
        return pb.ResumeRunResponse(run=run, after_seq=admitted.after_seq, warnings=admitted.warnings)

    async def _start(self, request: pb.StartRunRequest) -> Admitted:
        shell, key = Shell.of(request.caller), request.idempotency_key
        in_worktree = request.HasField("worktree") or request.HasField("best_of")
        options = RunOptions(
            shell,
            request.choices,
            request.limits,
            background=request.background,
            no_input=request.no_input,
            interactive=request.interactive,
            after=(await self.store.queries.run(request.after)).id if request.HasField("after") else None,
            default_mode=Mode.ACCEPT_EDITS if request.background or in_worktree else Mode.DEFAULT,
            worktree=request.worktree if in_worktree else None,
            check=request.check if request.HasField("check") else None,
            best_of=request.best_of,
            models=request.models,
            compact=request.compact,
        )
        if request.compact and (in_worktree or not request.WhichOneof("target")):
            raise UsageError("a compaction is of a session as it is. Name one, and ask for no worktree.")
        prompt = f"{COMPACT} {request.prompt}".strip() if request.compact else request.prompt
        user_input = UserInput(prompt, request.input, uploads=request.uploads)
        if request.HasField("conversation"):
            async with self.sessions.claim(request.conversation) as session:
                if session is None:
                    return await self.admission.start_session(options, user_input, key, request.conversation)
        elif request.HasField("session"):
            session = (await self.store.queries.session(request.session)).id
        elif request.continue_latest:
            session = await self.store.queries.latest_session(str(shell.workspace))
            if session is None:
                raise NotFoundError(f"{shell.workspace} has no session to continue. Leave out --continue.")
        else:
            return await self.admission.start_session(options, user_input, key)
        return await self.admission.start(session, options, user_input, key)

    async def _send(self, request: pb.SendMessageRequest) -> Admitted:
        session = await self.store.queries.session(request.id)
        shell = Shell.of(request.caller)
        options = RunOptions(
            shell,
            background=not request.interactive,
            interactive=request.interactive,
            default_mode=Mode.DEFAULT if request.interactive else Mode.ACCEPT_EDITS,
        )
        user_input = UserInput(request.text, request.input, uploads=request.uploads)
        return await self.admission.send(session.id, options, user_input, request.idempotency_key)

    async def _resume(self, request: pb.ResumeRunRequest) -> Admitted:
        run = await self.store.queries.run(request.id)
        options = RunOptions(
            Shell.of(request.caller),
            request.choices,
            request.limits,
            background=request.background,
            no_input=request.no_input,
            interactive=request.interactive,
        )
        async with self.workers.alone(Path(run.workspace), run.worker) if run.worker else nullcontext():
            return await self.admission.resume(run.id, options, request.idempotency_key)


def _as_before(event: Event) -> Admitted:
    return Admitted(event.run, event.seq - 1, started=not event.HasField("message_queued"))
