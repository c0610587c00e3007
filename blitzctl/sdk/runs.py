"""Plans that start, follow and end runs."""

from asyncio import CancelledError
from contextlib import suppress
from typing import Unpack

from blitz.durations import format_duration
from blitz.errors import BlitzError
from blitz.v1 import run_service_pb2 as pb
from blitz.v1.types_pb2 import Run
from blitz.words import ENDED
from blitzctl.caller import new_key
from blitzctl.sdk.options import (
    Duration,
    RunOptions,
    StartOptions,
    as_prompt,
    choices_of,
    chosen,
    limits_of,
    refuse_unknown,
    seconds,
    start_request,
)
from blitzctl.sdk.plans import Origin, Plan, call, read


def id_of(run: Run | str) -> str:
    return run if isinstance(run, str) else run.id


def start(self: Origin, prompt: str, **options: Unpack[StartOptions]) -> Plan[Run]:
    """Start a run and return at once, as `blitz --bg` does. What needs approval waits for an answer."""
    request = start_request(self, prompt, options, background=True)
    return (yield from call(self.stubs.runs.StartRun, request)).run


def run(self: Origin, prompt: str, **options: Unpack[StartOptions]) -> Plan[Run]:
    """Work a prompt to its end, and return the run whatever its state.

    What needs approval is refused, unless `no_input` is False. Ctrl+C or a cancel stops the run.
    """
    request = start_request(self, prompt, options, background=False)
    started = (yield from call(self.stubs.runs.StartRun, request)).run
    try:
        return (yield from wait(self, started))
    except (KeyboardInterrupt, CancelledError):
        # The caller never learns its id, so could not stop it.
        with suppress(BlitzError):
            yield from stop(self, started)
        raise


def get_run(self: Origin, run: Run | str) -> Plan[Run]:
    """A run or task as it is now. A session's id or name means its latest run, here and elsewhere."""
    return (yield from call(self.stubs.runs.GetRun, pb.GetRunRequest(id=id_of(run)))).run


def list_runs(self: Origin, *, all: bool = False, session: str | None = None) -> Plan[list[Run]]:
    """Runs of every workspace, newest first: by default the live, the unmerged and the last 20 others."""
    runs: list[Run] = []
    request = pb.ListRunsRequest(all=all, session=session)
    yield from read(self.stubs.runs.ListRuns, request, lambda part: runs.extend(part.runs))
    return runs


def send(self: Origin, run: Run | str, text: str, *, input: str | None = None) -> Plan[Run]:
    """Steer a live run, or start its session's next in the background. Returns the run that will read it."""
    request = pb.SendMessageRequest(
        caller=self.caller(),
        id=id_of(run),
        text=as_prompt(text),
        input=as_prompt(input),
        idempotency_key=new_key(),
    )
    return (yield from call(self.stubs.runs.SendMessage, request)).run


def resume(self: Origin, run: Run | str, **options: Unpack[RunOptions]) -> Plan[Run]:
    """Continue a limited, stopped or failed run under the same id, and return at once. Limits are totals.

    A background run stays one. Any other refuses what would ask, unless `no_input` is False.
    """
    refuse_unknown(options, RunOptions.__annotations__)
    before = yield from get_run(self, run)
    background = chosen(options.get("background"), before.background)
    request = pb.ResumeRunRequest(
        caller=self.caller(),
        id=before.id,
        limits=limits_of(options),
        choices=choices_of(options),
        background=background,
        no_input=chosen(options.get("no_input"), not background),
        idempotency_key=new_key(),
    )
    return (yield from call(self.stubs.runs.ResumeRun, request)).run


def wait(
    self: Origin, run: Run | str, *, timeout: Duration | None = None, no_input: bool = False
) -> Plan[Run]:
    """The run once it has ended; or, with `no_input`, as soon as it or a task of its waits for a person.

    After `timeout` it raises TimeoutError, and the run goes on.
    """
    limit = seconds(timeout)
    latest = yield from get_run(self, run)

    def settles(now: Run) -> bool:
        nonlocal latest
        latest = now
        return now.state in ENDED or (no_input and now.open_requests > 0)

    if not settles(latest):
        request = pb.WatchRunsRequest(ids=[latest.id])
        try:
            yield from read(self.stubs.runs.WatchRuns, request, lambda change: settles(change.run), limit)
        except TimeoutError:
            within = format_duration(limit or 0)
            raise TimeoutError(f"{latest.id} did not end within {within}, and will go on.") from None
    return latest


def stop(self: Origin, run: Run | str) -> Plan[Run]:
    """Stop a run with all that it started, and return when they are gone. An ended run stays as it is."""
    return (yield from call(self.stubs.runs.StopRun, pb.StopRunRequest(id=id_of(run)))).run
