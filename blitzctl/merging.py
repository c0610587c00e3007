"""Starting one merge, following it to its end, and saying how it went."""

import sys
from contextlib import redirect_stdout
from typing import TYPE_CHECKING

from blitz.errors import error_type
from blitz.v1 import worktree_service_pb2 as pb
from blitz.v1.events_pb2 import MergeEnded, ResolverStarted
from blitz.v1.run_service_pb2 import GetRunRequest, StartRunResponse
from blitz.v1.session_service_pb2 import WatchSessionRequest
from blitz.v1.types_pb2 import Run
from blitz.words import State
from blitzctl.exits import DONE, FAILED, STOPPED
from blitzctl.following import Foreground, events_of, find_terminal, stop_on_interrupt
from blitzctl.render.landings import size_of
from blitzctl.render.text import hint, print_error, safe, say, warn, write

if TYPE_CHECKING:
    from blitzctl.connection.client import Client


def merge_one(
    client: "Client", request: pb.StartMergeRequest, as_json: bool
) -> tuple[int, pb.MergeWorktreeResponse | None]:
    """The exit code, and the outcome if it came to one. With `as_json`, it leaves stdout to the caller."""
    with redirect_stdout(sys.stderr if as_json else sys.stdout):
        run, ended, resolver_code = _run_merge(client, request)
    if ended is None and run.state == State.STOPPED:
        hint(f"{run.id} is stopped, and nothing was merged.")
        return STOPPED, None
    if resolver_code:
        hint(f"Nothing was merged. To go on: blitz worktrees merge {request.name} --resolve")
        return resolver_code, None
    if ended is None or ended.error_status:
        raise error_type(ended.error_status if ended else "")(run.error)
    merged = ended.outcome
    warn(*merged.warnings)
    if run.error:
        if output := merged.check_output.rstrip():
            write(sys.stderr, f"{safe(output)}\n")
        print_error(run.error)
    elif not as_json:
        if merged.check:
            say(f"`{merged.check}` passed on the merged tree.")
        say(f"{run.result.removesuffix('.')}: {size_of(merged.worktree)}." if merged.commit else run.result)
    return FAILED if run.error else DONE, merged


def _run_merge(client: "Client", request: pb.StartMergeRequest) -> tuple[Run, MergeEnded | None, int]:
    """Start and follow a merge. Returns its run, its end event and the conflict resolver's exit code.

    Ctrl+C stops the merge. Any other way of leaving does not.
    """
    resolver_code = DONE
    with stop_on_interrupt(client) as to_stop:
        run = client.call(client.worktrees.StartMerge, request).run
        to_stop.set_result(run.id)
        if run.state == State.QUEUED and sys.stderr.isatty():
            hint(f"{run.id} waits for other merges into this branch.")
        for event in events_of(client, WatchSessionRequest(id=run.session, follow=True, until_end=True)):
            if event.HasField("command_started") and sys.stderr.isatty():
                hint(f"{run.id} runs `{event.command_started.command}` on the merged tree.")
            elif event.HasField("resolver_started"):
                resolver_code = _follow_resolver(client, request, run.id, event.resolver_started)
    events = events_of(client, WatchSessionRequest(id=run.session))
    ended = next((event.merge_ended for event in list(events) if event.HasField("merge_ended")), None)
    run = client.call(client.runs.GetRun, GetRunRequest(id=run.id)).run
    return run, ended, DONE if run.state == State.DONE else resolver_code


def _follow_resolver(
    client: "Client", request: pb.StartMergeRequest, merge: str, started: ResolverStarted
) -> int:
    hint(f"Asking the agent of {request.name} to resolve {', '.join(started.conflicts) or 'the conflicts'}.")
    run = client.call(client.runs.GetRun, GetRunRequest(id=started.run)).run
    begun = StartRunResponse(run=run, after_seq=started.after_seq)
    following = Foreground(client, request.caller, "text", find_terminal(), advises=False, stops=merge)
    return following.work(lambda: begun)
