"""What is not yet committed in a checkout."""

from collections.abc import Sequence

from blitz.text import sendable
from blitzd.system.worktrees.changes import snapshot
from blitzd.system.worktrees.git import Git

# Past this a command line may be too long, and nearly all that has changed is among them anyway.
_MOST_PATHS = 2000


async def uncommitted_diff(git: Git, only: Sequence[str] = ()) -> str:
    git = await git.with_env(GIT_LITERAL_PATHSPECS="1").without_scripts()
    head = await git.commit_of("HEAD") or await git.text("mktree")
    paths = only if len(only) <= _MOST_PATHS else ()
    return sendable(
        await git.raw("diff-tree", "-r", "-M", "--patch", head, await snapshot(git), "--", *paths)
    )
