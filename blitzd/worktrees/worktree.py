"""One worktree, and the work in it."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from blitz.errors import ConflictError, NotFoundError
from blitz.text import sendable
from blitz.v1.types_pb2 import Checkout
from blitzd.process.git import Git
from blitzd.worktrees import commits, making
from blitzd.worktrees.agent_repository import AgentRepository
from blitzd.worktrees.changes import Changes, changes_between, nested_work, snapshot
from blitzd.worktrees.commits import MERGED, MergeRecord

REMOVED = "refs/blitz/removed/"
"""Where the last commit of each removed worktree is kept, by the name of its folder."""

KEPT = "refs/blitz/kept/"
"""Where the other branches and the stash of each removed worktree's agent are kept."""

BUILT = "refs/blitz/built/"
"""Where the ignored build output of each removed worktree is kept. A rebuilt worktree does not get it."""

REVIEWED = "refs/blitz/reviewed/"
"""Where each worktree's work is kept as it was when a person last handed it back."""

_KEEP_MERGED_SECONDS = _KEEP_BUILT_SECONDS = 30 * 24 * 3600


@dataclass(frozen=True)
class Work:
    """All that a worktree holds at one moment."""

    tree: str
    parents: list[str]
    """The worktree's HEAD, and the other side of a merge that is under way."""
    committed: bool
    obstacle: str | None = None
    """Why one commit can't hold all of the work, with the remedy."""


@dataclass(frozen=True)
class WorktreeStatus:
    changes: Changes
    empty: bool
    merged: bool
    """Merged into the HEAD of the checkout that the worktree was opened from. False if it is empty."""


@dataclass(frozen=True)
class Worktree:
    checkout: Checkout
    repository: Git
    agents: AgentRepository | None
    """The worktree's own repository. None if its folder is gone, which leaves what was committed."""

    @classmethod
    async def open(cls, checkout: Checkout, env: Mapping[str, str], repository: Git | None = None) -> Self:
        repository = repository or await Git.open(Path(checkout.workspace), env)
        agents = await making.enter(repository, Path(checkout.path), f"refs/heads/{checkout.branch}")
        return cls(checkout, repository, agents)

    @property
    def git(self) -> Git | None:
        return self.agents.git if self.agents else None

    @property
    def ref(self) -> str:
        return f"refs/heads/{self.checkout.branch}"

    @property
    def removed_ref(self) -> str:
        return REMOVED + Path(self.checkout.path).name

    @property
    def kept_refs(self) -> str:
        return f"{KEPT}{Path(self.checkout.path).name}/"

    @property
    def built_ref(self) -> str:
        return BUILT + Path(self.checkout.path).name

    @property
    def merged_ref(self) -> str:
        return MERGED + Path(self.checkout.path).name

    @property
    def reviewed_ref(self) -> str:
        return REVIEWED + Path(self.checkout.path).name

    async def work(self) -> Work:
        if (agents := self.agents) is None:
            tip = await self.repository.commit_of(self.ref) or await self.repository.commit_of(
                self.removed_ref
            )
            tip = tip or self.checkout.base
            return Work(await self.repository.tree_of(tip), [tip], committed=True)
        git = agents.git
        await agents.publish()
        branch = await self.repository.commit_of(self.ref)
        head = agents.resolve("HEAD") or branch or self.checkout.base
        parents = [head, *filter(None, [agents.resolve("MERGE_HEAD")])]
        tree, nested = await asyncio.gather(snapshot(git), nested_work(git, self.checkout.base))
        await agents.export(tree, *parents)
        obstacle = None
        if nested:
            obstacle = (
                f"{sendable(', '.join(nested))} in {self.checkout.path} is a repository with work of its "
                "own. Commit and push that work from there, or delete it."
            )
        elif branch and branch != head and not await git.is_ancestor(branch, head):
            obstacle = (
                f"{self.checkout.path} has left its branch. Run `git switch {self.checkout.branch}` there."
            )
        return Work(tree, parents, parents == [head] and tree == await git.tree_of(head), obstacle)

    async def status(self, work: Work, *, own: bool = False) -> WorktreeStatus:
        """`changes` is all that the user's branch would gain or, with `own`, only the agent's work."""
        since = await self.since(work)
        sides = (since, work.tree) if own else await self._gain(work, since)
        changes = await changes_between(self.repository, *sides)
        if work.obstacle:
            return WorktreeStatus(changes, empty=False, merged=False)
        empty = work.tree == await self.repository.tree_of(since)
        return WorktreeStatus(changes, empty, merged=not empty and await self._is_merged(work))

    async def diff(
        self, work: Work | None = None, *, stat: bool = False, own: bool = False, since_review: bool = False
    ) -> str:
        work = work or await self.work()
        since = await self.since(work)
        if since_review:
            sides = await self._as_reviewed(since), work.tree
        else:
            sides = (since, work.tree) if own else await self._gain(work, since)
        form = "--stat" if stat else "--patch"
        return sendable(await self.repository.raw("diff-tree", "-r", "-M", form, *sides))

    async def mark_reviewed(self, work: Work) -> None:
        await self.repository.raw("update-ref", "--no-deref", self.reviewed_ref, await self.trial_tip(work))

    async def _as_reviewed(self, since: str) -> str:
        """The reviewed work, with the user's commits that the worktree has taken in since then."""
        git, name = self.repository, self.checkout.name
        if not (reviewed := await git.commit_of(self.reviewed_ref)):
            raise ConflictError(
                f"{name} has had no review. Leave out --since-review, then send your comments from the "
                "page or with `blitz send`."
            )
        return (await commits.merge_trees(git, reviewed, since)).tree

    async def _gain(self, work: Work, since: str) -> tuple[str, str]:
        """The two sides of a diff of what a merge would bring, including new commits that it was cut from."""
        git, own = self.repository, (since, work.tree)
        if await git.is_ancestor(since, "HEAD") or work.tree == await git.tree_of(since):
            return own
        if not (head := await git.commit_of("HEAD")):
            return own
        tip = await self.trial_tip(work)
        target = await self.as_target(head, tip)
        if await git.is_ancestor(since, target) or not (fork := await git.maybe("merge-base", target, tip)):
            return own
        merged = await commits.merge_trees(git, target, tip)
        if merged.conflicts:
            return fork, work.tree
        return own if merged.tree == await git.tree_of(head) else (head, merged.tree)

    async def _is_merged(self, work: Work) -> bool:
        head = await self.repository.commit_of("HEAD")
        if not head or await self._is_own_target():
            return False
        tip = await self.trial_tip(work)
        return await commits.contains(self.repository, await self.as_target(head, tip), tip)

    async def as_target(self, head: str, tip: str) -> str:
        """`head`, with an earlier squash of this worktree or of its base counted as a merge."""
        git, base = self.repository, self.checkout.base
        if record := await MergeRecord.read(git, self.merged_ref):
            return await record.graft(git, head, tip)
        if await git.is_ancestor(base, head) or not await commits.contains(git, head, base):
            return head
        return await commits.trial_commit(git, await git.tree_of(head), [head, base])

    async def since(self, work: Work, branch: str = "HEAD") -> str:
        """Where the unmerged work begins: the base, or a later commit that the user's branch also has."""
        git, base = self.repository, self.checkout.base
        if work.parents == [base] or not (head := await git.commit_of(branch)):
            return base
        tip = await self.trial_tip(work)
        shared = await git.maybe("merge-base", await self.as_target(head, tip), tip)
        if shared and await git.tree_of(shared) != work.tree and await git.is_ancestor(base, shared):
            return shared
        return base

    async def trial_tip(self, work: Work) -> str:
        if work.committed:
            return work.parents[0]
        return await commits.trial_commit(self.repository, work.tree, work.parents)

    async def tip(self, work: Work, message: str) -> str:
        """A commit with all of the work, on no branch yet."""
        if work.obstacle:
            raise ConflictError(work.obstacle)
        published = [self.checkout.base, "HEAD", "--remotes"]
        parents = [await commits.signed(self.repository, parent, published) for parent in work.parents]
        if work.committed:
            return parents[0]
        return await commits.commit(self.repository, work.tree, parents, message)

    async def advance(self, tip: str) -> None:
        """Put the branch at a commit that matches the files."""
        if self.agents:
            await self.agents.advance(tip)
        else:
            await self.repository.raw("update-ref", "--no-deref", self.ref, tip)

    async def push(self) -> tuple[str, str]:
        """Push the branch. Returns the remote, and what it said, such as where to open a pull request."""
        git, remote = self.repository, await self.remote()
        large_files = await git.maybe("config", "lfs.storage") or "lfs"
        if await asyncio.to_thread((git.common / large_files / "objects").exists):
            # Git LFS normally pushes from a hook, and hooks are off.
            await git.raw("lfs", "push", remote, self.checkout.branch)
        pushed = await git.run("push", "--set-upstream", "--", remote, f"{self.ref}:{self.ref}")
        if pushed.code:
            raise ConflictError(
                f"the push to {remote} failed ({pushed.complaint}). The work is committed; to try it "
                f"yourself: git push {remote} {self.checkout.branch}"
            )
        said = [
            line.removeprefix("remote:") for line in pushed.err.splitlines() if line.startswith("remote:")
        ]
        return remote, sendable("\n".join(filter(None, map(str.strip, said))))

    async def save(self, work: Work, ignored: Sequence[str] = ()) -> None:
        """Keep the worktree's last state at `removed_ref`, with these ignored files."""
        if work.obstacle:
            raise ConflictError(work.obstacle)
        if ignored and self.agents:
            work = Work(await snapshot(self.agents.git, ignored), work.parents, committed=False)
            await self.agents.export(work.tree)
        tip = await self.trial_tip(work)
        await self.repository.raw("update-ref", "--create-reflog", self.removed_ref, tip)
        for name, commit in (await self.other_work(work)).items():
            await self.repository.raw("update-ref", f"{self.kept_refs}{name}", commit)

    async def save_build_output(self, paths: Sequence[str]) -> None:
        """Keep build output at `built_ref`, on top of what an earlier removal left there."""
        assert self.agents
        git, tree = self.repository, await snapshot(self.agents.git, paths)
        await self.agents.export(tree)
        earlier = await git.commit_of(self.built_ref)
        commit = await commits.trial_commit(git, tree, [earlier] if earlier else [], "Build output")
        await git.raw("update-ref", "--no-deref", self.built_ref, commit)

    async def other_work(self, work: Work) -> dict[str, str]:
        """The agent's branches and stashes that hold what its HEAD lacks, by short name."""
        found = {}
        for name, commit in self.agents.own_refs().items() if self.agents else ():
            assert self.agents
            if await self.agents.git.commit_of(commit):
                await self.agents.export(commit)
                if not await commits.contains(self.repository, await self.trial_tip(work), commit):
                    found[name.removeprefix("refs/").removeprefix("heads/")] = commit
        return found

    async def discard(self) -> None:
        await making.unmake(self.repository, Path(self.checkout.path))
        await making.delete_branch(self.repository, self.checkout.branch)
        await self.repository.run("update-ref", "--no-deref", "-d", self.reviewed_ref)
        await self._expire_merged()
        await self._expire_built()

    async def _expire_built(self) -> None:
        """Delete old build output. Nearly every run leaves some, so the repository would grow without end."""
        git = self.repository
        listed = await git.text("for-each-ref", "--format=%(refname) %(committerdate:unix)", BUILT)
        for ref, saved_at in map(str.split, listed.splitlines()):
            if ref != self.built_ref and time.time() - int(saved_at) > _KEEP_BUILT_SECONDS:
                await git.run("update-ref", "--no-deref", "-d", ref)

    async def _expire_merged(self) -> None:
        """Let go of the commits of removed worktrees whose work the user's branch has long had.

        Each `removed_ref` stays, on a commit of that branch: it keeps the folder's name for its session.
        """
        git = self.repository
        records = await git.text("for-each-ref", "--format=%(refname:lstrip=3) %(committerdate:unix)", MERGED)
        for name, merged_at in map(str.split, records.splitlines()):
            folder = Path(self.checkout.path).with_name(name)
            if time.time() - int(merged_at) < _KEEP_MERGED_SECONDS or await asyncio.to_thread(folder.exists):
                continue
            record = await MergeRecord.read(git, MERGED + name)
            if record and await git.is_ancestor(record.commit, "HEAD"):
                # Both refs change or neither, and neither if the worktree held anything after that merge.
                steps = f"update {REMOVED}{name} {record.commit} {record.tip}\ndelete {MERGED}{name}\n"
                await git.run("update-ref", "--no-deref", "--stdin", input=steps)

    async def _is_own_target(self) -> bool:
        on_branch = await self.repository.maybe("symbolic-ref", "-q", "HEAD") == self.ref
        return on_branch or self.repository.tree == Path(self.checkout.path)

    async def remote(self) -> str:
        if preferred := await self.repository.maybe("config", "remote.pushDefault"):
            return preferred
        remotes = (await self.repository.text("remote")).split()
        if "origin" in remotes:
            return "origin"
        if len(remotes) == 1:
            return remotes[0]
        remedy = "git config remote.pushDefault NAME" if remotes else "git remote add origin URL"
        raise NotFoundError(f"there is no remote to push to. Set one: {remedy}")
