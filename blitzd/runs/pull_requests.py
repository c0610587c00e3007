"""Pushing a worktree as a pull request, and starting the run that follows it."""

from dataclasses import dataclass

from blitz.errors import ConflictError, UsageError
from blitz.text import one_line, sendable
from blitz.v1.events_pb2 import MessageQueued, PullRequestPushed
from blitz.v1.landing_service_pb2 import OpenPullRequestRequest, OpenPullRequestResponse
from blitz.v1.run_spec_pb2 import FollowSpec, RunSpec
from blitz.v1.types_pb2 import Proof
from blitz.v1.worktree_service_pb2 import PushWorktreeRequest
from blitzd.core.caller import Caller
from blitzd.forges.choosing import forge_of
from blitzd.forges.forge import Draft
from blitzd.forges.texts import description
from blitzd.runs.admission import Submission
from blitzd.runs.landings import Landings
from blitzd.runs.messages import PreparedMessage
from blitzd.runs.tree import find_if_kept
from blitzd.store.tables import WorktreeRow
from blitzd.worktrees.merger import Merger
from blitzd.worktrees.worktree import Worktree


class StaleError(Exception):
    """The worktree or its pull request is no longer as the caller saw it."""


@dataclass(frozen=True)
class PullRequests:
    landings: Landings
    merger: Merger

    async def open(self, asked: OpenPullRequestRequest, caller: Caller) -> OpenPullRequestResponse:
        admission, worktrees = self.landings.admission, self.merger.worktrees
        entry = await worktrees.finder.named(asked.name, caller)
        path = entry.checkout.path
        if asked.HasField("title") and not asked.title.strip():
            raise UsageError("the title is empty. Give some text, or leave out --title.")
        if asked.follow and not (await worktrees.table.check(path)).command:
            raise UsageError(
                f"--follow pushes only what has passed a check, and {entry.checkout.name} has none."
            )
        await worktrees.finder.require_finished(asked.name)
        response, _ = await self.publish(entry, asked, caller)
        # The work now lands on the forge.
        await self.landings.withdraw(path, follower_too=False)
        if live := admission.scheduler.looking_after(path):
            response.follower = live[0].id
        elif asked.follow:
            follow = FollowSpec(worktree=path, number=response.number, url=response.url)
            spec = RunSpec(follow=follow, background=True, starts_runs=True)
            prompt = PreparedMessage(MessageQueued(text=f"Follow {response.url}"))
            response.follower = (await admission.start(Submission(spec, caller, prompt))).run
        return response

    async def publish(
        self, entry: WorktreeRow, asked: OpenPullRequestRequest, caller: Caller, revision: str = ""
    ) -> tuple[OpenPullRequestResponse, PullRequestPushed]:
        """Push the worktree if it passes its check, and open or update its pull request.

        Given the tree of a `revision`, it raises StaleError unless that is the work and a request is open.
        """
        worktrees = self.merger.worktrees
        async with worktrees.finder.idle(entry, caller) as found:
            worktree, git = found.worktree, found.worktree.repository
            if found.record.empty:
                raise ConflictError(f"{found.record.name} has no changes, so there is nothing to propose.")
            forge = await forge_of(git, remote := await worktree.remote())
            # Before the push, so that a missing login changes nothing.
            earlier = await forge.find(worktree.checkout.branch)
            if revision and (earlier is None or found.work.tree != revision):
                raise StaleError
            pushed = await self.merger.push(found, caller, PushWorktreeRequest())
            work = await worktree.work()
            async with self.merger.committer.open(worktree, caller, [], with_hooks=False) as commits:
                message = await commits.squash_message(await worktree.since(work), work)
            subject, _, about = message.partition("\n")
            check = (await worktrees.table.check(entry.checkout.path)).command
            proof = await worktrees.table.proof(entry.checkout.path, work.tree) or Proof()
            body = description(about.strip() or subject, check, proof, earlier.body if earlier else "")
            title = one_line(asked.title or (earlier.title if earlier else subject), 250)
            if earlier:
                request = await forge.update(earlier.number, title, body)
            else:
                base = asked.base or await _users_branch(worktree, remote)
                request = await forge.create(Draft(worktree.checkout.branch, base, title, body, asked.draft))
        event = PullRequestPushed(url=sendable(request.url), commit=work.parents[0])
        run = await self.landings.subject_of(entry)
        if run and (node := await find_if_kept(run.id, self.landings.admission.sessions)):
            await node.session.journal.append(event, run=node.id)
        response = OpenPullRequestResponse(
            url=event.url,
            number=request.number,
            title=sendable(request.title),
            created=not earlier,
            warnings=pushed.warnings,
        )
        return response, event


async def _users_branch(worktree: Worktree, remote: str) -> str | None:
    """The branch that the user is on, if the remote has it."""
    branch = await worktree.repository.maybe("symbolic-ref", "-q", "--short", "HEAD")
    is_there = branch and await worktree.repository.commit_of(f"refs/remotes/{remote}/{branch}")
    return branch if is_there and branch != worktree.checkout.branch else None
