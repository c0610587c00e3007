"""Commits and merges made as objects alone, so that no branch moves and no file changes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from blitz.errors import ConflictError
from blitzd.process.git import Git, GitError, split_paths

_ROLES = ("AUTHOR", "COMMITTER")
_BLITZ = {"NAME": "Blitz", "EMAIL": "blitz@localhost"}
_MAX_CANDIDATES = 20
_MAX_PATHS = 50
_TRIAL = "Uncommitted work"
_REVERTED = re.compile(r"^This reverts commit ([0-9a-f]{4,})", re.MULTILINE)

MERGED = "refs/blitz/merged/"
"""Where each worktree's `MergeRecord` is kept, by the name of the worktree's folder."""


class MergedTree(NamedTuple):
    tree: str
    """With markers, where there are conflicts."""
    conflicts: list[str]
    stages: list[str]
    """Each side of each conflict, as an entry for an index."""


async def commit(git: Git, tree: str, parents: Sequence[str], message: str) -> str:
    """As the user, and signed if their commits are. With no identity set, as Blitz."""
    for role in _ROLES:
        if await git.maybe("var", f"GIT_{role}_IDENT") is None:
            git = _as_blitz(git, role)
    signs = await _signs(git)
    signing = "--gpg-sign" if signs else "--no-gpg-sign"
    made = await git.run("commit-tree", signing, *_flags(parents), tree, input=f"{message}\n")
    if made.code:
        remedy = "Mend commit signing, or turn commit.gpgSign off" if signs else "Mend that"
        raise ConflictError(f"git could not commit ({made.complaint}). {remedy}, then try again.")
    return made.out.strip()


async def signed(git: Git, tip: str, published: Sequence[str]) -> str:
    """`tip`, with its commits after `published` signed if the user's are. An agent has no key to do it."""
    if not await _signs(git):
        return tip
    new: dict[str, str] = {}
    for old in (await git.text("rev-list", "--reverse", "--topo-order", tip, "--not", *published)).split():
        head, _, message = (await git.raw("cat-file", "commit", old)).partition("\n\n")
        parents = re.findall(r"^parent (\w+)", head, re.MULTILINE)
        author = re.search(r"^author (.*?) ?<(.*)> (.*)", head, re.MULTILINE)
        if author and ("\ngpgsig" not in head or new.keys() & parents):
            as_author = git.with_env(
                GIT_AUTHOR_NAME=author[1], GIT_AUTHOR_EMAIL=author[2], GIT_AUTHOR_DATE=f"@{author[3]}"
            )
            parents = [new.get(parent, parent) for parent in parents]
            new[old] = await commit(as_author, f"{old}^{{tree}}", parents, message.removesuffix("\n"))
    return new.get(tip, tip)


async def missing_identity(git: Git) -> list[tuple[str, str]]:
    """The settings without which an agent could not commit."""
    has_one = await git.maybe("var", "GIT_COMMITTER_IDENT")
    return [] if has_one else [(f"user.{key.lower()}", value) for key, value in _BLITZ.items()]


async def trial_commit(git: Git, tree: str, parents: Sequence[str], message: str = _TRIAL) -> str:
    """A throwaway commit, for queries or as a backup. It is unsigned, so it can't fail for want of a key."""
    git = _as_blitz(git, *_ROLES)
    return await git.text("commit-tree", "--no-gpg-sign", *_flags(parents), "-m", message, tree)


async def is_trial(git: Git, commit: str) -> bool:
    return await git.text("log", "-1", "--no-show-signature", "--format=%an %s", commit) == f"Blitz {_TRIAL}"


async def merge_trees(git: Git, ours: str, theirs: str) -> MergedTree:
    merged = await git.run("merge-tree", "--write-tree", "--no-messages", "-z", ours, theirs)
    if merged.code > 1 or not merged.out:
        raise GitError(f"git can't merge these ({merged.complaint}). It takes git 2.38 and a shared history.")
    tree, *stages = split_paths(merged.out)
    if merged.code and not stages:
        # Some conflicts belong to no single file.
        return MergedTree(tree, ["(renamed folders)"], [])
    return MergedTree(tree, paths_of(stages), stages)


def paths_of(stages: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(stage.partition("\t")[2] for stage in stages))


async def contains(git: Git, target: str, tip: str) -> bool:
    """Whether `target` has taken in the work of `tip`: by a merge, a squash or a rebase."""
    if await git.is_ancestor(tip, target):
        return True
    fork = await git.maybe("merge-base", target, tip)
    if fork is None:
        return False
    if await _adds_nothing(git, target, tip):
        return True
    # Later commits may have changed the same lines again, so look where a squash could have landed.
    paths = (await git.paths("diff-tree", "-r", "--name-only", fork, tip))[:_MAX_PATHS]
    literal = git.with_env(GIT_LITERAL_PATHSPECS="1")
    touching = await literal.text(
        "rev-list", "--reverse", "--ancestry-path", f"{fork}..{target}", "--", *paths
    )
    for candidate in touching.split()[:_MAX_CANDIDATES]:
        if await _adds_nothing(git, candidate, tip):
            return True
    return False


async def _adds_nothing(git: Git, target: str, tip: str) -> bool:
    return await merge_trees(git, target, tip) == (await git.tree_of(target), [], [])


async def _signs(git: Git) -> bool:
    return await git.maybe("config", "--type=bool", "commit.gpgSign") == "true"


def _as_blitz(git: Git, *roles: str) -> Git:
    return git.with_env(**{f"GIT_{role}_{key}": value for role in roles for key, value in _BLITZ.items()})


def _flags(parents: Sequence[str]) -> list[str]:
    return [word for parent in parents for word in ("-p", parent)]


@dataclass(frozen=True)
class MergeRecord:
    """A worktree's last merge. After a squash, git's history alone does not show that merge."""

    commit: str
    """The commit that the user's branch moved to."""
    tip: str
    """The worktree's commit that was merged."""
    run: str
    """The latest run to have worked in the worktree by then."""

    @classmethod
    async def read(cls, git: Git, ref: str) -> Self | None:
        if not await git.commit_of(ref):
            return None
        run, *parents = (await git.text("log", "-1", "--no-show-signature", "--format=%s %P", ref)).split()
        return cls(parents[0], parents[-1], run)

    async def write(self, git: Git, ref: str) -> None:
        parents = list(dict.fromkeys([self.commit, self.tip]))
        record = await trial_commit(git, await git.tree_of(self.commit), parents, self.run)
        await git.raw("update-ref", "--no-deref", ref, record)

    async def graft(self, git: Git, target: str, tip: str) -> str:
        """`target` as it would be had the squash been a merge, for working out what `tip` adds."""
        if (
            await git.is_ancestor(self.tip, target)
            or await git.is_ancestor(self.commit, tip)
            or not await git.is_ancestor(self.commit, target)
        ):
            return target
        return await trial_commit(git, await git.tree_of(target), [target, self.tip])

    async def reverts(self, git: Git, base: str, head: str) -> list[str]:
        """The commits up to `head` that revert this work and were not reverted in turn, newest first."""
        own = [self.commit, *(await git.text("rev-list", "--first-parent", f"{base}..{self.tip}")).split()]
        options = ("-z", "--topo-order", "--no-show-signature", "--format=%H %h %B")
        log = await git.raw("log", *options, "--grep=This reverts commit", f"{self.commit}..{head}", "--")
        undone: tuple[str, ...] = ()
        in_effect = []
        for entry in filter(None, log.split("\0")):
            commit, short, message = entry.split(" ", 2)
            if not commit.startswith(undone):
                reverted = tuple(_REVERTED.findall(message))
                undone += reverted
                if any(each.startswith(reverted) for each in own):
                    in_effect.append(short)
        return in_effect
