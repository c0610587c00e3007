"""The flags that say where a new run works, and what it must pass."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import click

from blitz.errors import UsageError
from blitz.v1.run_service_pb2 import NewWorktree, StartRunRequest
from blitz.v1.types_pb2 import Check
from blitzctl.commands.common import Count, complete_runs, gathered

_OPTIONS = [
    click.option("--worktree", metavar="[=NAME]", help="Work in a git worktree of its own, on blitz/NAME."),
    click.option("--base", metavar="REF", help="Cut the worktree from this, not from HEAD."),
    click.option("--include-changes", is_flag=True, help="Bring your uncommitted work into the worktree."),
    click.option("--check", metavar="CMD", help="It is done only once this command passes."),
    click.option(
        "--check-attempts", type=click.IntRange(0, 100), metavar="N", help="Hand back so many failures (3)."
    ),
    click.option(
        "--best-of", type=Count(), metavar="N", help="Make N attempts in N worktrees, and rank them."
    ),
    click.option("--after", metavar="ID", shell_complete=complete_runs, help="Queue until that run is done."),
]


class RunCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """A bare --worktree takes no value, so it never swallows the prompt."""
        end = args.index("--") if "--" in args else len(args)
        flags = ["--worktree=" if argument == "--worktree" else argument for argument in args[:end]]
        return super().parse_args(ctx, flags + args[end:])


@dataclass(frozen=True)
class PlaceFlags:
    worktree: str | None
    base: str | None
    include_changes: bool
    check: str | None
    check_attempts: int | None
    best_of: int | None
    after: str | None

    def request(self, models: Sequence[str]) -> StartRunRequest:
        """Their part of the request."""
        in_worktree = self.worktree is not None or self.best_of is not None
        if not in_worktree and (self.base is not None or self.include_changes):
            raise UsageError("--base and --include-changes are about a worktree. Add --worktree.")
        if self.check is None and self.check_attempts is not None:
            raise UsageError("--check-attempts needs a check. Add --check CMD.")
        worktree = NewWorktree(
            name=self.worktree or None, base=self.base, include_changes=self.include_changes
        )
        return StartRunRequest(
            worktree=worktree if in_worktree else None,
            check=None if self.check is None else Check(command=self.check, attempts=self.check_attempts),
            best_of=self.best_of,
            models=models if self.best_of else (),
            after=self.after,
        )


def place_options(command: Callable[..., int]) -> Callable[..., Any]:
    """Adds the flags, and hands them to the command as `where`."""
    return gathered(command, "where", PlaceFlags, _OPTIONS)
