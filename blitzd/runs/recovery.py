"""What an earlier daemon left unfinished."""

from blitz.v1.events_pb2 import RunEnded, UsageRecorded
from blitz.words import Reason, State
from blitzd.runs.posts import find_post
from blitzd.runs.relay import Relay
from blitzd.runs.runner import end_run
from blitzd.runs.sessions import Sessions
from blitzd.store.journal import RunLog
from blitzd.store.queries import Queries


async def end_abandoned_runs(queries: Queries, sessions: Sessions) -> None:
    """Such a run is dead, and must not be listed as running. Tasks go first, so that their parents hear."""
    for run in reversed(await queries.live_runs()):
        post = await find_post(run, queries, sessions)
        log = RunLog(post.session.journal, run, [Relay(post)])
        if cut := post.session.memory.reservation:
            log.append(UsageRecorded(model=cut.model, purpose="reply", cost_usd=0, unconfirmed_usd=cut.usd))
        ending = RunEnded(
            state=State.FAILED, reason=Reason.INTERNAL, error="the daemon died while it worked."
        )
        await end_run(post.session, log, ending)
