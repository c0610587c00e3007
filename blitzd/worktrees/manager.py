"""The worktrees of runs: planned at admission, made when the run starts, and kept until removed."""

import asyncio
import logging
import re
import unicodedata
from collections.abc import AsyncIterator, Container, Mapping
from contextlib import asynccontextmanager, suppress
from itertools import count
from pathlib import Path

from blitz.errors import ConflictError, UsageError
from blitz.paths import Home
from blitz.text import one_line, sendable, some_of
from blitz.v1.run_service_pb2 import NewWorktree
from blitz.v1.types_pb2 import Checkout
from blitzd.core.caller import Caller
from blitzd.core.concurrency import KeyedLocks
from blitzd.process.git import Git, join_paths
from blitzd.store.store import Store
from blitzd.store.tables import WorktreeTable
from blitzd.worktrees import commits, folders, ignored, making
from blitzd.worktrees.agent_repository import AgentRepository
from blitzd.worktrees.changes import Changes
from blitzd.worktrees.finding import FoundWorktree, WorktreeFinder
from blitzd.worktrees.intents import Intent, Intents, Step, recover_intent
from blitzd.worktrees.worktree import REMOVED, Worktree

logger = logging.getLogger(__name__)

_NAME = re.compile(r"(?!.*\.\.|.*\.lock$|.*\.$)[A-Za-z0-9][A-Za-z0-9._-]{0,79}")
_ID = re.compile(r"(run|task|s)-\d+")
_FILLERS = {"a", "an", "the", "please", "to", "of", "in", "for", "and", "that", "this", "is"}

CHECK_PREFIX = "check-"
"""The prefix of the folders in Blitz's home that hold the output of a merge's check."""

UNPREPARED = "BLITZ_UNPREPARED"
"""A ref in the repository of a worktree that was rebuilt outside a run, and so has not been set up."""

_BRANCHES = "refs/heads/blitz/"
_NAMED_CHANGES = 3


def check_name(name: str) -> None:
    if not _NAME.fullmatch(name) or _ID.fullmatch(name):
        raise UsageError(
            f"{one_line(name, 90)!r} can't name a worktree. Use letters, digits, dashes, dots and "
            "underscores, as in fix-cart, and nothing that looks like a run's id."
        )


def slug(hint: str) -> str:
    plain = unicodedata.normalize("NFKD", hint[:400]).encode("ascii", "ignore").decode().lower()
    words = [word for word in re.findall(r"[a-z0-9]+", plain) if word not in _FILLERS]
    return "-".join(words[:4])[:32].rstrip("-") or "work"


def unused(name: str, taken: Container[str]) -> str:
    """`name`, numbered if it is taken. `taken` is in lower case, since some file systems ignore case."""
    if _ID.fullmatch(name) or _ID.fullmatch(f"{name}-2"):
        name += "-work"
    tries = (name if n == 1 else f"{name}-{n}" for n in count(1))
    return next(each for each in tries if each.lower() not in taken)


async def _left_behind(git: Git) -> list[str]:
    """A warning, if that checkout has uncommitted work."""
    options = ("--porcelain", "-z", "--no-renames", "--ignore-submodules=dirty", "-unormal")
    status = await git.with_env(GIT_OPTIONAL_LOCKS="0").raw("status", *options)
    paths = [entry[3:] for entry in status.split("\0") if entry]
    named = some_of(paths, _NAMED_CHANGES)
    warning = (
        f"Your uncommitted changes ({named}) are not in the worktree. To bring them, add --include-changes."
    )
    return [warning] if paths else []


class Worktrees:
    def __init__(self, home: Home, store: Store) -> None:
        self.table = WorktreeTable(store.database, store.feed)
        self.locks = KeyedLocks()
        """A lock for each worktree's path, held while the worktree is made, merged or removed."""
        self.finder = WorktreeFinder(home, self.table, store.queries, self.locks)
        self.intents = Intents(home.root / "intents")
        self._home = home
        self._queries = store.queries
        self._planned: dict[Path, str] = {}

    async def plan(
        self,
        caller: Caller,
        asked: NewWorktree,
        hint: str,
        *,
        within: Checkout | None = None,
        for_worker: bool = False,
    ) -> tuple[Checkout, list[str]]:
        """Choose a name and a base, with warnings. The name is held until `ensure` or `abandon`."""
        source = await self._source(caller, within)
        git = source.repository if source else await Git.open(caller.workspace, caller.env)
        start = asked.base or "HEAD"
        if source and re.match(r"(HEAD|@)($|[~^])", start):
            start = re.sub("HEAD|@", (await source.work()).parents[0], start, count=1)
        base = await git.commit_of(start)
        if base is None and asked.base:
            raise UsageError(f"--base {asked.base} is no branch, tag or commit here. See `git branch -a`.")
        if base is None:
            raise UsageError(f"{git.tree} has no commit to cut a worktree from. Make a first commit.")
        if await git.commit_of(_BRANCHES.rstrip("/")):
            raise ConflictError("your branch `blitz` rules out branches under blitz/. Rename it.")
        # A worker always starts from a commit, and has no such flag.
        should_warn = not (asked.include_changes or for_worker)
        warnings = await _left_behind((source and source.git) or git) if should_warn else []
        name, path = await self._reserve(git, asked, hint)
        checkout = Checkout(
            workspace=str(git.tree), name=name, path=str(path), branch=f"blitz/{name}", base=base
        )
        return checkout, warnings

    async def landing_branch(self, caller: Caller, base: str = "") -> str:
        """The branch to land on: `base` if that is one of the user's, or else the one that they are on."""
        if await self.table.at(str(caller.workspace)):
            raise UsageError(f"{caller.workspace} is a run's worktree. Land from your own checkout.")
        git = await Git.open(caller.workspace, caller.env)
        if not f"refs/heads/{base}".startswith(_BRANCHES) and await git.maybe(
            "show-ref", "--verify", f"refs/heads/{base}"
        ):
            return base
        if not (ref := await git.maybe("symbolic-ref", "-q", "HEAD")):
            raise UsageError(f"{git.tree} is on no branch. Switch to the one to land on.")
        return ref.removeprefix("refs/heads/")

    async def recover(self) -> None:
        """Finish or take back what an earlier daemon left half done."""
        await self.table.fill_in_checks()
        for note in self.intents.left():
            try:
                await recover_intent(Intent.model_validate_json(note.read_bytes()), self.table)
            except Exception:
                logger.exception("can't mend what %s describes", note)
            # If the note were kept for a later start, it could undo work that is done meanwhile.
            with suppress(OSError):
                note.unlink()
        for folder in self._home.root.glob(f"{CHECK_PREFIX}*"):
            with suppress(OSError):
                await asyncio.to_thread(folders.delete, folder)

    def hold(self, checkout: Checkout) -> None:
        """Reserve the name of a worktree that an earlier daemon planned."""
        self._planned[Path(checkout.path)] = checkout.name

    def abandon(self, checkout: Checkout) -> None:
        self._planned.pop(Path(checkout.path), None)

    async def ensure(
        self,
        checkout: Checkout,
        caller: Caller,
        *,
        run: str,
        check: str | None = None,
        include_changes: bool = False,
        after: Checkout | None = None,
    ) -> tuple[Checkout, bool]:
        """Make or rebuild a missing worktree. Returns it with its true base, and whether its folder is new.

        `after` is the worktree whose last commit it starts from. With no `check`, it keeps its present one.
        """
        async with self.locks[checkout.path], self._releasing(checkout):
            path, known = Path(checkout.path), await self.table.at(checkout.path)
            git = await Git.open(Path(checkout.workspace), caller.env)
            checkout = Checkout.FromString((known.checkout if known else checkout).SerializeToString())
            if not known:
                await self._refuse_if_reused(checkout)
            is_there = await asyncio.to_thread(path.exists) and (known or await making.is_complete(git, path))
            worktree = Worktree(checkout, git, None)
            if is_there:
                if after and not known:
                    checkout.base = await git.commit_of(worktree.ref) or checkout.base
                await self.table.record(checkout, run, check)
                return checkout, not known
            source = await self.git_at(caller) if include_changes and not known else None
            step = Step(
                kind="rebuild" if known else "make", cuts_branch=not await git.commit_of(worktree.ref)
            )
            async with self.intents.during(worktree, step):
                await self._make(git, checkout, source, None if known else after)
                await self.table.record(checkout, run, check)
            return checkout, True

    async def remove(self, found: FoundWorktree) -> None:
        """Remove a worktree, keeping its last state at `removed_ref`. The caller holds its lock."""
        worktree, unsaved = found.worktree, found.unsaved
        if unsaved.unsavable and not found.work.obstacle:
            raise ConflictError(
                f"{worktree.checkout.name} has ignored files that git can't keep, since they are in another "
                f"repository or come to over {ignored.MAX_SAVED_MIB} MiB: "
                f"{one_line(sendable(', '.join(unsaved.unsavable)), 200)}. "
                f"Move them out of {worktree.checkout.path}, or delete them."
            )
        await worktree.save(found.work, unsaved.work)
        if unsaved.build_output:
            await worktree.save_build_output(unsaved.build_output)
            found.record.build_output_ref = worktree.built_ref
        async with self.intents.during(worktree, Step(kind="remove")):
            await worktree.discard()
            await self.table.forget(worktree.checkout.path)

    async def restore(self, checkout: Checkout, caller: Caller, *, run: str, check: str) -> None:
        """Rebuild a removed worktree. The next run there installs its packages."""
        git = await Git.open(Path(checkout.workspace), caller.env)
        worktree, known = Worktree(checkout, git, None), await self.table.at(checkout.path)
        is_there = await asyncio.to_thread(Path(checkout.path).exists)
        if known and is_there:
            raise ConflictError(f"{checkout.name} has not been removed. See `blitz worktrees list`.")
        if not (known or await git.commit_of(worktree.removed_ref)):
            raise ConflictError(f"nothing of {checkout.name} is kept: {worktree.removed_ref} is gone.")
        if not known and await git.commit_of(worktree.ref):
            raise ConflictError(
                f"the branch {checkout.branch} is in use again. Remove its worktree or rename it, or take "
                f"the old work with: git branch NAME {worktree.removed_ref}"
            )
        checkout, _ = await self.ensure(checkout, caller, run=run, check=check)
        if agents := (await self.open(checkout, caller.env)).agents:
            agents.set_ref(UNPREPARED, checkout.base)

    async def changes(self, checkout: Checkout, env: Mapping[str, str]) -> Changes:
        """Commits, edits and untracked files, against the base."""
        worktree = await self.open(checkout, env)
        status = await worktree.status(await worktree.work(), own=True)
        await self.table.settle(checkout.path, status.empty or status.merged)
        return status.changes

    async def diff(self, checkout: Checkout, env: Mapping[str, str], *, own: bool = False) -> str:
        return await (await self.open(checkout, env)).diff(own=own)

    async def open(self, checkout: Checkout, env: Mapping[str, str]) -> Worktree:
        known = await self.table.at(checkout.path)
        return await Worktree.open(known.checkout if known else checkout, env)

    async def git_at(self, caller: Caller) -> Git:
        """A `Git` on the files of the caller's checkout, which may be a worktree."""
        source = await self._source(caller, None)
        return (source.git or source.repository) if source else await Git.open(caller.workspace, caller.env)

    @asynccontextmanager
    async def _releasing(self, checkout: Checkout) -> AsyncIterator[None]:
        try:
            yield
        finally:
            self.abandon(checkout)

    async def _source(self, caller: Caller, within: Checkout | None) -> Worktree | None:
        """The worktree that the caller works in, if any."""
        if within is None and (entry := await self.table.at(str(caller.workspace))):
            within = entry.checkout
        return await Worktree.open(within, caller.env) if within else None

    async def _reserve(self, git: Git, asked: NewWorktree, hint: str) -> tuple[str, Path]:
        folder = folders.folder_of(self._home, git.common)
        # A worktree that is made meanwhile leaves `_planned`, and may be too late for the reads below.
        held = dict(self._planned)
        refs = (await git.text("for-each-ref", "--format=%(refname)", _BRANCHES, REMOVED)).lower().split()
        held |= {Path(checkout.path): checkout.name for checkout, _ in await self.table.all()}
        present = await asyncio.to_thread(lambda: list(folder.glob("*")))
        held |= self._planned
        names = {name.lower() for path, name in held.items() if path.parent == folder}
        names |= {ref.split("/")[3] for ref in refs if ref.startswith(_BRANCHES)}
        # A removed worktree keeps its path, by which its session can rebuild it.
        leaves = {path.name.lower() for path in (*held, *present) if path.parent == folder}
        leaves |= {ref.removeprefix(REMOVED) for ref in refs}
        if asked.name:
            check_name(asked.name)
            if asked.name.lower() in names:
                raise ConflictError(
                    f"the worktree or branch blitz/{asked.name} exists. Choose another name, or go on "
                    "there with `blitz send`; see `blitz worktrees list`."
                )
        name = asked.name or unused(slug(hint), names | leaves)
        path = folder / unused(name, leaves)
        self._planned[path] = name
        return name, path

    async def _refuse_if_reused(self, checkout: Checkout) -> None:
        for other, run in await self.table.all():
            if other.name == checkout.name and Path(other.path).parent == Path(checkout.path).parent:
                raise ConflictError(f"the worktree {other.name} now belongs to {run}. Start a new run.")

    async def _make(self, git: Git, checkout: Checkout, source: Git | None, after: Checkout | None) -> None:
        """Make the worktree's folder and branch, and correct `checkout.base` in place."""
        worktree, path = Worktree(checkout, git, None), Path(checkout.path)
        has_branch = await git.commit_of(worktree.ref)
        start = await git.commit_of(worktree.removed_ref)
        if start:
            source, head = None, await git.commit_of("HEAD")
            if (
                head
                and not has_branch
                and await commits.contains(git, await worktree.as_target(head, start), start)
            ):
                start = checkout.base = head
        elif after:
            checkout.base = (await (await self.open(after, git.env)).work()).parents[0]
        agents = await making.make_on_branch(
            git, path, checkout.branch, start or checkout.base, changes_of=source
        )
        is_backup = start and not has_branch and await commits.is_trial(git, start)
        if is_backup and not await git.commit_of(f"{start}^2"):
            # Make the backup's work uncommitted again, so that a merge gives it a message and an author.
            agents.set_ref(worktree.ref, await git.commit_of(f"{start}^"))
            await agents.publish()
            await _unstage_ignored(agents)


async def _unstage_ignored(agents: AgentRepository) -> None:
    """Ignored files that were saved with a worktree come back in its index, where a merge would take them."""
    git = agents.git
    added = await git.paths("diff-index", "--cached", "--name-only", "--diff-filter=A", "HEAD")
    if paths := set(added).intersection(await git.paths("ls-files", "-c", "--ignored", "--exclude-standard")):
        ignored.note_restored(agents, paths)
        await git.raw("update-index", "--force-remove", "-z", "--stdin", input=join_paths(paths))
