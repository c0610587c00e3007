"""The commits that Blitz makes of a worktree's work: passed by the project's hooks, and well described."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import Path
from typing import Protocol

from blitz.errors import ConflictError
from blitz.text import sendable
from blitz.v1.events_pb2 import CommandFinished
from blitz.v1.types_pb2 import Checkout, Run
from blitzd.agent.transcript import without_middle
from blitzd.core.caller import Caller
from blitzd.core.concurrency import uncancellable
from blitzd.fs import paths
from blitzd.fs.paths import small_text
from blitzd.settings.schema import Settings
from blitzd.store.queries import Queries
from blitzd.worktrees.commit_hooks import HookRunner, hooks_of
from blitzd.worktrees.commits import MergeRecord
from blitzd.worktrees.intents import Step
from blitzd.worktrees.manager import Worktrees
from blitzd.worktrees.merging import PlannedMerge
from blitzd.worktrees.messages import CommitStyle, from_reply, plain_message
from blitzd.worktrees.shells import WorktreeShell, WorktreeShells
from blitzd.worktrees.worktree import Work, Worktree

_OUTPUT_CHARACTERS = 4000
_MAX_DIFFED_FILES = 200
_MAX_DIFF_CHARS = 24_000
_MAX_REQUEST_CHARS = 2000
_MAX_EXAMPLE_CHARS = 400
_WHOLE_EXAMPLES = 3
_DESCRIBED = "described-run"
"""A file in git's record of a worktree: the latest run whose work Blitz has committed."""

NO_SANDBOX = "The project's hooks were not run, since there is no sandbox to run them in. See `blitz doctor`."


@dataclass(frozen=True)
class CommitPrompt:
    """What a model is told so that it can write a commit message."""

    recent: Sequence[str]
    requests: Sequence[str]
    diff: str
    refusal: str = ""
    """An earlier attempt at the message, and what the project's hook said of it."""

    def text(self, context_window: int) -> str:
        whole = [message[:_MAX_EXAMPLE_CHARS] for message in self.recent[:_WHOLE_EXAMPLES]]
        subjects = [
            message.partition("\n")[0][:_MAX_EXAMPLE_CHARS] for message in self.recent[_WHOLE_EXAMPLES:]
        ]
        parts = {
            "recent_messages": "\n---\n".join([*whole, *subjects]),
            "request": without_middle("\n\n".join(self.requests), _MAX_REQUEST_CHARS),
            "diff": without_middle(self.diff, min(_MAX_DIFF_CHARS, context_window)),
            "refused_by_the_commit_msg_hook": without_middle(self.refusal, _MAX_REQUEST_CHARS),
        }
        tagged = [f"<{tag}>\n{text}\n</{tag}>" for tag, text in parts.items() if text]
        return "\n\n".join(["Write the commit message for this change.", *tagged])


class MessageWriter(Protocol):
    async def write(self, run: str, brief: CommitPrompt, caller: Caller, settings: Settings) -> str:
        """A commit message from the run's model. Empty if the model gives none."""
        ...


@dataclass
class CommitBuilder:
    """Makes the commits of one merge or push."""

    worktree: Worktree
    shell: WorktreeShell
    hooks: HookRunner | None
    writer: MessageWriter
    runs: Sequence[Run]
    """The runs that have worked in the worktree since its last merge, the latest first."""
    chosen: str | None
    """The user's own message."""
    _messages: dict[tuple[str, str], str] = field(default_factory=dict)

    async def pass_hooks(self, *, keeps_commits: bool = True) -> None:
        """Run the project's hooks, which may rewrite files. Raises ConflictError if one refuses."""
        if self.hooks and not (ran := await self.hooks.judge_work(keeps_commits=keeps_commits)).passed:
            run = self.runs[0].id if self.runs else "RUN"
            raise self._refusal(ran, f'To have it fixed: blitz send {run} "make the {ran.command} hook pass"')

    async def tip(self, work: Work) -> str:
        """A commit with all of the work, on no branch yet."""
        if work.obstacle:
            raise ConflictError(work.obstacle)
        if work.committed:
            return await self.worktree.tip(work, "")
        if len(work.parents) > 1:
            return await self.worktree.tip(
                work, await self.message(await self.worktree.since(work), work.tree)
            )
        described = small_text(self.worktree.agents.record / _DESCRIBED) if self.worktree.agents else ""
        runs = list(takewhile(lambda run: run.id != described, self.runs))
        return await self.worktree.tip(work, await self.message(work.parents[0], work.tree, runs))

    def note_committed(self) -> None:
        if self.runs and self.worktree.agents:
            paths.write(self.worktree.agents.record / _DESCRIBED, self.runs[0].id.encode())

    async def message(self, old: str, new: str, runs: Sequence[Run] = ()) -> str:
        """The message for the change between two trees. Raises ConflictError if the hook accepts none."""
        key = await self.worktree.repository.tree_of(old), new
        if key not in self._messages:
            self._messages[key] = await self._message(*key, runs or self.runs)
        return self._messages[key]

    async def squash_message(self, since: str, work: Work) -> str:
        """The message for all of the work as one commit. If it is one already, that keeps its message."""
        if work.committed and (own := await self._only_message(since, work.parents[0])):
            ran, message = await self._judged(own)
            if ran.passed:
                return message
        return await self.message(since, work.tree)

    async def merge_message(self, head: str, work: Work, tip: str) -> str:
        """The message for a merge commit, which describes all that the branch gains."""
        git = self.worktree.repository
        message = await self._only_message(head, tip) or await self.message(
            await self.worktree.since(work), work.tree
        )
        if self.chosen or (await CommitStyle.of(git)).is_conventional:
            return message
        ran, titled = await self._judged(f"Merge {self.worktree.checkout.branch}: {message}")
        return titled if ran.passed else message

    async def _only_message(self, since: str, tip: str) -> str:
        git = self.worktree.repository
        gained = (await git.text("rev-list", "--no-merges", f"{since}..{tip}")).split()
        if len(gained) != 1 or self.chosen:
            return ""
        return sendable(await git.text("log", "-1", "--no-show-signature", "--format=%B", gained[0]))

    async def _message(self, old: str, new: str, runs: Sequence[Run]) -> str:
        ran = CommandFinished()
        if self.chosen:
            ran, message = await self._judged(self.chosen)
            if not ran.passed:
                raise self._refusal(ran, "Give another message.")
            return message
        git, shell = self.worktree.repository, self.shell
        files = {path: each.status for path, each in (await git.changes(old, new)).items()}
        style = await CommitStyle.of(git)
        # A run that changed none of the files was a question. Later runs are follow-ups, like "try again".
        # One that was sent back from landing is the job, though all of its change may have been replaced.
        jobs = [run for run in runs if run.changed_files and run.landing.run and not run.undone]
        authors = [run for run in runs if files.keys() & run.changed_files or run in jobs]
        prompts = [run.prompt for run in reversed(authors or runs)]
        brief = CommitPrompt(style.recent, prompts, await self._diff(old, new, files))
        for _ in range(2 if runs else 0):
            reply = await self.writer.write(runs[0].id, brief, shell.caller, shell.settings)
            if (written := from_reply(reply, files, style)) is None:
                break
            ran, message = await self._judged(written)
            if ran.passed:
                return message
            brief = replace(brief, refusal=f"{written}\n\n{ran.output}")
        hint = prompts[0] if prompts else self.worktree.checkout.name.replace("-", " ")
        ran, message = await self._judged(plain_message(hint, files, style))
        if not ran.passed:
            raise self._refusal(ran, "Give a message that it takes, with -m TEXT.")
        return message

    async def _diff(self, old: str, new: str, files: Mapping[str, str]) -> str:
        """The diff of the files that the model may read. Lock files are the first to be left out."""
        git, root = (
            self.worktree.repository.with_env(GIT_LITERAL_PATHSPECS="1"),
            Path(self.worktree.checkout.path),
        )
        names = sorted(files, key=lambda name: "lock" in Path(name).name)[:_MAX_DIFFED_FILES]
        shown = [name for name in names if not self.shell.policy.gate.is_private(root / name)]
        options = ("-r", "-M", "--stat", "--patch", "--irreversible-delete")
        return sendable(await git.raw("diff-tree", *options, old, new, "--", *shown)) if shown else ""

    async def _judged(self, message: str) -> tuple[CommandFinished, str]:
        return (
            await self.hooks.judge_message(message) if self.hooks else (CommandFinished(passed=True), message)
        )

    def _refusal(self, ran: CommandFinished, remedy: str) -> ConflictError:
        return ConflictError(
            f"the project's {ran.command} hook refuses the work in {self.worktree.checkout.name}, so nothing "
            f"was committed. {remedy}\n\n{ran.output[-_OUTPUT_CHARACTERS:]}"
        )


@dataclass(frozen=True)
class Committer:
    worktrees: Worktrees
    queries: Queries
    shells: WorktreeShells
    writer: MessageWriter

    @asynccontextmanager
    async def open(
        self,
        worktree: Worktree,
        caller: Caller,
        warnings: list[str],
        message: str | None = None,
        *,
        with_hooks: bool = True,
    ) -> AsyncIterator[CommitBuilder]:
        """The caller holds the worktree's lock."""
        async with self.shells.open(caller, worktree.checkout, worktree.agents) as shell:
            runner, hooks = None, await hooks_of(worktree) if with_hooks else None
            if hooks and shell.policy.trouble:
                warnings.append(NO_SANDBOX)
            elif hooks:
                runner = HookRunner(
                    worktree, hooks, await shell.workdir(), shell.settings.tools.check_timeout
                )
            yield CommitBuilder(worktree, shell, runner, self.writer, await self._runs(worktree), message)

    async def advance(self, commits: CommitBuilder, tip: str) -> None:
        """Put the worktree's branch at a commit of its work. The caller holds its lock."""
        async with self.worktrees.intents.during(commits.worktree, Step(kind="commit")):
            await commits.worktree.advance(tip)
        commits.note_committed()

    async def hand_over(self, commits: CommitBuilder, merge: PlannedMerge) -> None:
        """Commit the work, and begin the opposite merge in its worktree. The caller holds its lock."""
        tip = await commits.tip(merge.work)
        async with self.worktrees.intents.during(
            merge.worktree, Step(kind="hand over", head=merge.head, tip=tip)
        ):
            await uncancellable(merge.hand_over(tip))
        commits.note_committed()

    async def commit_for_follower(self, checkout: Checkout, caller: Caller) -> None:
        """Commit a worktree's work, so that another run can be cut from its branch."""
        async with self.worktrees.locks[checkout.path]:
            if (worktree := await self.worktrees.open(checkout, caller.env)).agents:
                async with self.open(worktree, caller, []) as commits:
                    await commits.pass_hooks()
                    await self.advance(commits, await commits.tip(await worktree.work()))

    async def _runs(self, worktree: Worktree) -> list[Run]:
        entry = await self.worktrees.table.at(worktree.checkout.path)
        if not entry or not (latest := await self.queries.find_run(entry.run)):
            return []
        merge_record = await MergeRecord.read(worktree.repository, worktree.merged_ref)
        runs = self.queries.runs(everything=True, session=latest.session)
        there = [run async for run in runs if run.worktree == worktree.checkout.path]
        return list(takewhile(lambda run: not merge_record or run.id != merge_record.run, there)) or [latest]
