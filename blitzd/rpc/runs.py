"""RunService."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing, nullcontext
from dataclasses import dataclass
from pathlib import Path

from blitz.errors import NotFoundError
from blitz.v1 import run_service_pb2 as pb
from blitz.v1.events_pb2 import Event, RunEnded
from blitz.v1.run_service_pb2_grpc import RunServiceServicer
from blitz.words import LandingState, Reason, State
from blitzd.core.caller import Caller
from blitzd.drivers.compact import COMPACT
from blitzd.rpc.calls import Context, Idempotency, in_parts
from blitzd.runs.admission import Admission, Admitted, Submission
from blitzd.runs.batches import as_it_stands
from blitzd.runs.landings import Landings
from blitzd.runs.messages import UserInput
from blitzd.runs.reviews import Reviews
from blitzd.runs.scheduler import Scheduler
from blitzd.runs.spec import asked_in, for_message, for_prompt
from blitzd.sandbox.forwarding import forwarding
from blitzd.sessions.sessions import Sessions
from blitzd.store.feed import watch_runs
from blitzd.store.overview import watch_overview
from blitzd.store.store import Store
from blitzd.workers.registry import Workers


@dataclass(frozen=True)
class RunService(RunServiceServicer):
    store: Store
    sessions: Sessions
    scheduler: Scheduler
    admission: Admission
    workers: Workers
    idempotency: Idempotency
    landings: Landings
    reviews: Reviews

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
        queries = self.store.queries
        return pb.GetRunResponse(run=await as_it_stands(await queries.run(request.id), queries))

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
            yield pb.ListRunsResponse(runs=[await as_it_stands(run, queries) for run in runs])

    async def WatchRuns(
        self, request: pb.WatchRunsRequest, context: Context
    ) -> AsyncIterator[pb.WatchRunsResponse]:
        async with aclosing(watch_runs(self.store.queries, self.store.feed, request.ids)) as runs:
            async for run in runs:
                yield pb.WatchRunsResponse(run=run)

    async def WatchOverview(
        self, request: pb.WatchOverviewRequest, context: Context
    ) -> AsyncIterator[pb.WatchOverviewResponse]:
        async with aclosing(watch_overview(self.store, as_it_stands, everything=request.all)) as responses:
            async for response in responses:
                yield response

    async def SendMessage(self, request: pb.SendMessageRequest, context: Context) -> pb.SendMessageResponse:
        async with self.idempotency.earlier(request.idempotency_key) as event:
            admitted = _as_before(event) if event else await self._send(request)
        run = await self.store.queries.run(admitted.run)
        warnings = list(admitted.warnings)
        if (
            admitted.started
            and not run.landing.state
            and (target := self.landings.target_in_review(run.worktree))
        ):
            warnings.append(
                f"If {run.id} passes its check, it takes the place of the change that waits for your review. "
                f"Unless it needs a review too, it lands on {target}."
            )
        return pb.SendMessageResponse(
            run=run, started=admitted.started, after_seq=admitted.after_seq, warnings=warnings
        )

    async def StopRun(self, request: pb.StopRunRequest, context: Context) -> pb.StopRunResponse:
        run = await self.store.queries.run(request.id)
        # A task may be a guest in its parent's worktree, whose landing is not its own.
        if not run.parent or run.HasField("landing") or run.HasField("pull_request"):
            await self.landings.withdraw(run.worktree)
        await self.scheduler.stop(run.id, RunEnded(state=State.STOPPED, reason=Reason.USER))
        # It may have finished, and joined the queue, in the meantime.
        if run.landing.state == LandingState.PLANNED:
            await self.landings.withdraw((await self.store.queries.run(run.id)).worktree)
        return pb.StopRunResponse(run=await self.store.queries.run(run.id))

    async def ResumeRun(self, request: pb.ResumeRunRequest, context: Context) -> pb.ResumeRunResponse:
        async with self.idempotency.earlier(request.idempotency_key) as event:
            admitted = _as_before(event) if event else await self._resume(request)
        run = await self.store.queries.run(admitted.run)
        return pb.ResumeRunResponse(run=run, after_seq=admitted.after_seq, warnings=admitted.warnings)

    async def WatchForward(
        self, request: pb.WatchForwardRequest, context: Context
    ) -> AsyncIterator[pb.WatchForwardResponse]:
        run = await self.store.queries.run(request.id)
        async with self.sessions.hold(run.session) as session:
            sandbox = session.sandbox_session
        local_port = request.local_port if request.HasField("local_port") else None
        async with forwarding(sandbox, run.id, request.port, local_port) as (port, warnings):
            yield pb.WatchForwardResponse(local_port=port, warnings=warnings)
            # `session` keeps it loaded, so the port leads to the servers of its later runs too.
            await asyncio.Event().wait()

    async def _start(self, request: pb.StartRunRequest) -> Admitted:
        caller, spec = Caller.of(request.caller), for_prompt(request)
        if spec.HasField("after"):
            spec.after = (await self.store.queries.run(spec.after)).id
        prompt = f"{COMPACT} {request.prompt}".strip() if request.compact else request.prompt
        asked = Submission(
            spec, caller, UserInput(prompt, request.input, request.uploads), request.idempotency_key
        )
        if request.HasField("conversation"):
            async with self.sessions.claim(request.conversation) as session:
                if session is None:
                    return await self.admission.start(asked, request.conversation)
        elif request.HasField("session"):
            session = (await self.store.queries.session(request.session)).id
        elif request.continue_latest:
            session = await self.store.queries.latest_session(str(caller.workspace))
            if session is None:
                raise NotFoundError(f"{caller.workspace} has no session to continue. Leave out --continue.")
        else:
            return await self.admission.start(asked)
        return await self.admission.start_in(session, asked)

    async def _send(self, request: pb.SendMessageRequest) -> Admitted:
        session, caller = await self.store.queries.session(request.id), Caller.of(request.caller)
        text = UserInput(request.text, request.input, request.uploads)
        return await self.reviews.send(
            session.id, Submission(for_message(request), caller, text, request.idempotency_key)
        )

    async def _resume(self, request: pb.ResumeRunRequest) -> Admitted:
        run = await self.store.queries.run(request.id)
        asked = Submission(asked_in(request), Caller.of(request.caller), key=request.idempotency_key)
        async with self.workers.alone(Path(run.workspace), run.worker) if run.worker else nullcontext():
            return await self.admission.resume(run.id, asked)


def _as_before(event: Event) -> Admitted:
    return Admitted(event.run, event.seq - 1, started=not event.HasField("message_queued"))
