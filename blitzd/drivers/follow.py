"""Following a pull request: its feedback goes to the agent, and each checked revision is pushed."""

import asyncio
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from blitz.errors import BlitzError, ConflictError
from blitz.text import count, format_duration, sendable, some_of
from blitz.v1.events_pb2 import FeedbackRead, Notice, PullRequestPushed, RunEnded
from blitz.v1.landing_service_pb2 import OpenPullRequestRequest
from blitz.v1.types_pb2 import Request
from blitz.words import Level, Outcome, Reason, State
from blitzd.agent.transcript import without_middle
from blitzd.core.errors import RunEndError
from blitzd.core.events import Body, body_of
from blitzd.forges.api import ForgeError
from blitzd.forges.choosing import forge_of
from blitzd.forges.forge import Forge, PullRequest
from blitzd.forges.texts import feedback_prompt
from blitzd.masking.secrets import Secrets
from blitzd.runs.first_events import notices
from blitzd.runs.inbox import Inbox
from blitzd.runs.lifecycle import Kind, LiveRun
from blitzd.runs.pull_requests import PullRequests, StaleError
from blitzd.runs.revisions import Reviser
from blitzd.worktrees.worktree import Worktree

_FEEDBACK_CHARS = 24_000
_MAX_AT_ONCE = 20
_MAX_DIFF_CHARS = 100_000
# A forge runs these with the project's secrets, as soon as they are pushed.
_CI_FILE = re.compile(
    r"\.github/(workflows|actions)/|\.gitlab(-ci|/)|\.circleci/|\.buildkite/|Jenkinsfile|azure-pipelines"
)


@dataclass(frozen=True)
class Follow:
    kind = Kind(
        "follow",
        uses_agent=False,
        queues_prompt=False,
        no_messages="{run} only follows a pull request. Send to its change's run: see `blitz agents`.",
        id_prefix="pr",
    )

    pull_requests: PullRequests
    inbox: Inbox

    async def work(self, run: LiveRun) -> RunEnded:
        landings = self.pull_requests.landings
        follower = _Follower(
            self, run, Reviser(landings.admission, landings.worktrees, run, run.spec.follow.worktree)
        )
        limits, told = run.settings.pull_requests, ""
        await run.log.journal.flush()
        events, _ = await landings.admission.store.queries.events(
            run.session.id, run.session.progress.started_seq - 1
        )
        deadline = events[0].time.seconds + limits.follow_timeout
        while time.time() < deadline:
            pause = limits.poll_interval
            try:
                with suppress(StaleError):
                    if ending := await follower.step():
                        return ending
            except BlitzError as error:
                if not (isinstance(error, ForgeError) and error.may_pass):
                    return RunEnded(state=State.FAILED, reason=Reason.MERGE, error=sendable(str(error)))
                pause = max(pause, error.wait_seconds or 0)
                if told != (told := str(error)):
                    run.log.append(*notices([told]))
            run.activity.pause(Reason.REVIEW)
            await asyncio.sleep(pause)
        said = f"It has followed {run.spec.follow.url} for {format_duration(limits.follow_timeout)}."
        return RunEnded(state=State.LIMITED, reason=Reason.TIMEOUT, error=said)


@dataclass(frozen=True)
class _Follower:
    driver: Follow
    run: LiveRun
    reviser: Reviser

    async def step(self) -> RunEnded | None:
        """Look once, and see any revision through. Returns the run's end, if it has come."""
        run, worktrees = self.run, self.reviser.worktrees
        caller = await run.caller_with_keys()
        if not (entry := await worktrees.table.at(self.reviser.path)):
            raise ConflictError(f"{self.reviser.path} has been removed.")
        worktree = await worktrees.finder.open(entry, caller)
        forge = await forge_of(worktree.repository, await worktree.remote())
        if (request := await forge.get(run.spec.follow.number)).state != "open":
            return RunEnded(state=State.DONE, result=f"{run.spec.follow.url} is {request.state}.")
        steps = [
            body for body in await run.history() if isinstance(body, PullRequestPushed) or _prompt_of(body)
        ]
        rounds = sum(isinstance(body, FeedbackRead) for body in steps)
        revisions = sum(isinstance(body, PullRequestPushed) and bool(body.commit) for body in steps)
        # The last daemon may have died before the revision was pushed.
        if not (prompt := _prompt_of(steps[-1]) if steps else ""):
            feedback = await self._read(forge, request, worktree)
            if feedback.prompt and revisions >= run.settings.pull_requests.max_revisions:
                error = f"{run.spec.follow.url} has more feedback after {count(revisions, 'revision')}."
                return RunEnded(state=State.LIMITED, reason=Reason.MAX_TURNS, error=error)
            if feedback.ids:
                await run.log.append(feedback)
            prompt, rounds = feedback.prompt, rounds + 1
        if prompt:
            await self._revise(worktree, request, prompt, rounds)
        return None

    async def _read(self, forge: Forge, request: PullRequest, worktree: Worktree) -> FeedbackRead:
        run, seen = self.run, await self._seen()
        comments = [each for each in await forge.comments(request.number) if each.id not in seen][
            :_MAX_AT_ONCE
        ]
        jobs = [each for each in await forge.failed_jobs(request) if each.id not in seen]
        writers = {author for author in {each.author for each in comments} if await forge.may_write(author)}
        logs = [(job.name, await job.log()) for job in jobs[:_MAX_AT_ONCE]]
        if ignored := sorted({each.name for each in comments if each.author not in writers}):
            text = f"Ignored the comments of {some_of(ignored, 5)}, who can't be shown to have write access."
            run.log.append(Notice(level=Level.INFO, text=sendable(text)))
        feedback = FeedbackRead(ids=[each.id for each in comments] + [each.id for each in jobs])
        if (comments := [each for each in comments if each.author in writers]) or logs:
            tree = worktree.repository.tree
            secrets = Secrets([tree], run.caller.env, workspace=tree)
            feedback.prompt = await asyncio.to_thread(
                feedback_prompt, comments, logs, _FEEDBACK_CHARS, secrets.for_model
            )
        return feedback

    async def _seen(self) -> set[str]:
        """The feedback that any run which followed this pull request has seen through."""
        queries, seen = self.reviser.admission.store.queries, set[str]()
        await self.run.log.journal.flush()
        for session in await queries.follower_sessions(await self.run.prompt()):
            unanswered: Sequence[str] = ()
            async for event in queries.whole_log(session):
                match body := body_of(event):
                    case FeedbackRead() if body.prompt:
                        unanswered = body.ids
                    case FeedbackRead():
                        seen.update(body.ids)
                    case PullRequestPushed():
                        seen.update(unanswered)
        return seen

    async def _revise(self, worktree: Worktree, request: PullRequest, prompt: str, number: int) -> None:
        run, git = self.run, worktree.repository
        if not await self.reviser.has_started(number):
            await self.reviser.idle_worktree()
            if not await git.is_ancestor(request.head, worktree.ref):
                raise ConflictError(
                    f"someone else has pushed to {worktree.checkout.branch}. Merge that into "
                    f"{worktree.checkout.path}, then: blitz resume {run.id}"
                )
            await self.reviser.start(prompt, number)
        entry = await self.reviser.finish()
        tree = (await (await self.reviser.worktrees.finder.open(entry, run.caller)).work()).tree
        changed = await git.paths("diff-tree", "-r", "--name-only", request.head, tree)
        if risky := [path for path in changed if _CI_FILE.match(path)]:
            await self._ask(await git.raw("diff-tree", "-r", "--patch", request.head, tree), tree, risky)
        pushed = PullRequestPushed(url=run.spec.follow.url)
        if changed:
            _, pushed = await self.driver.pull_requests.publish(
                entry, OpenPullRequestRequest(), run.caller, tree
            )
        await run.log.append(pushed)

    async def _ask(self, diff: str, tree: str, risky: list[str]) -> None:
        request = Request(
            call=tree,
            tool="push",
            summary=f"a revision to {self.run.spec.follow.url}",
            detail=sendable(without_middle(diff, _MAX_DIFF_CHARS)),
            detail_format="diff",
            reason=f"it changes {some_of(risky, 3)}, which the forge would run with the project's secrets",
        )
        if (await self.driver.inbox.review(self.run, request)).outcome != Outcome.APPROVED:
            raise RunEndError(State.STOPPED, Reason.USER, "you denied the push.")


def _prompt_of(body: Body) -> str:
    return body.prompt if isinstance(body, FeedbackRead) else ""
