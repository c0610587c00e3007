"""Starting, following and ending runs."""

from asyncio import CancelledError
from contextlib import aclosing, suppress
from typing import Unpack

from blitz.errors import BlitzError
from blitz.text import format_duration
from blitz.v1 import run_service_pb2 as pb
from blitz.v1.daemon_service_pb2 import GetStatusRequest
from blitz.v1.types_pb2 import Run
from blitz.words import ENDED
from blitzctl.connection.caller import new_key
from blitzctl.exits import is_asking
from blitzctl.sdk.base import Methods, id_of
from blitzctl.sdk.options import (
    Duration,
    ResumeOptions,
    StartOptions,
    as_prompt,
    choices_of,
    limits_of,
    or_default,
    refuse_unknown,
    seconds,
    start_request,
)


class RunMethods(Methods):
    async def start(self, prompt: str, **options: Unpack[StartOptions]) -> Run:
        """Start a run and return at once, as `blitz --bg` does. What needs approval waits for an answer."""
        request = start_request(self._caller(options.get("directory")), prompt, options, background=True)
        return (await self._call(self.api.runs.StartRun, request)).run

    async def run(self, prompt: str, **options: Unpack[StartOptions]) -> Run:
        """Work a prompt to its end, and return the run whatever its state.

        What needs approval is refused, unless `no_input` is False. Ctrl+C or a cancel stops the run.
        """
        request = start_request(self._caller(options.get("directory")), prompt, options, background=False)
        # This starts the daemon if need be. An interruption meanwhile has no run to stop.
        await self.api.call(self.api.daemon.GetStatus, GetStatusRequest())
        started = None
        try:
            started = (await self._call(self.api.runs.StartRun, request)).run
            return await self.wait(started)
        except (KeyboardInterrupt, CancelledError):
            # The caller never learns the run's id, so could not stop it.
            with suppress(BlitzError):
                # The daemon completes an abandoned StartRun. The same idempotency key returns that run.
                started = started or (await self.api.call(self.api.runs.StartRun, request)).run
                await self.stop(started)
            raise

    async def get_run(self, run: Run | str) -> Run:
        """A run or task as it is now. In every method, a session's id or name means its latest run."""
        return (await self._call(self.api.runs.GetRun, pb.GetRunRequest(id=id_of(run)))).run

    async def list_runs(self, *, all: bool = False, session: str | None = None) -> list[Run]:
        """Runs of every workspace, newest first: by default the live, the unmerged and the last 20 others."""
        parts = self.api.stream(self.api.runs.ListRuns, pb.ListRunsRequest(all=all, session=session))
        return [run async for part in parts for run in part.runs]

    async def send(self, run: Run | str, text: str, *, input: str | None = None) -> Run:
        """Steer a live run, or start its session's next in the background. Returns the run that reads it."""
        request = pb.SendMessageRequest(
            caller=self._caller(),
            id=id_of(run),
            text=as_prompt(text),
            input=as_prompt(input),
            idempotency_key=new_key(),
        )
        return (await self._call(self.api.runs.SendMessage, request)).run

    async def resume(self, run: Run | str, **options: Unpack[ResumeOptions]) -> Run:
        """Continue a limited, stopped or failed run under the same id, and return at once.

        Limits are totals. A background run stays one.
        Any other refuses what would ask, unless `no_input` is False.
        """
        refuse_unknown(options, ResumeOptions.__annotations__)
        before = await self.get_run(run)
        background = or_default(options.get("background"), before.background)
        request = pb.ResumeRunRequest(
            caller=self._caller(),
            id=before.id,
            limits=limits_of(options),
            choices=choices_of(options),
            background=background,
            no_input=or_default(options.get("no_input"), not background),
            idempotency_key=new_key(),
        )
        return (await self._call(self.api.runs.ResumeRun, request)).run

    async def wait(self, run: Run | str, *, timeout: Duration | None = None, no_input: bool = False) -> Run:
        """The run once it has ended; or, with `no_input`, once it, a task or an item waits for a person.

        After `timeout` it raises TimeoutError, and the run goes on.
        """
        limit = seconds(timeout)
        latest = await self.get_run(run)

        def is_settled() -> bool:
            return latest.state in ENDED or (no_input and is_asking(latest))

        if is_settled():
            return latest
        changes = self.api.stream(
            self.api.runs.WatchRuns, pb.WatchRunsRequest(ids=[latest.id]), timeout=limit
        )
        try:
            async with aclosing(changes):
                async for change in changes:
                    latest = change.run
                    if is_settled():
                        break
        except TimeoutError:
            within = format_duration(limit or 0)
            raise TimeoutError(f"{latest.id} did not end within {within}, and will go on.") from None
        return latest

    async def stop(self, run: Run | str) -> Run:
        """Stop a run with all that it started, and return when they are gone. An ended run is unchanged."""
        return (await self._call(self.api.runs.StopRun, pb.StopRunRequest(id=id_of(run)))).run
