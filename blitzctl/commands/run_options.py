"""The flags of a run: those that `run` and `resume` share, and those that only a new run takes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from enum import StrEnum
from functools import wraps
from pathlib import Path
from typing import Any

import click

from blitz.errors import UsageError
from blitz.transport import MAX_SCHEMA_BYTES
from blitz.v1.run_service_pb2 import NewWorktree, StartRunRequest
from blitz.v1.types_pb2 import Check, Choices, Limits
from blitz.words import Agency, Effort, Mode
from blitzctl.commands.common import Count, Duration, complete_runs
from blitzctl.render.text import Format


def _choice(kind: type[StrEnum]) -> "click.Choice[str]":
    return click.Choice([word.value for word in kind], case_sensitive=False)


def _listed(kind: type[StrEnum]) -> str:
    *others, last = kind
    return f"{', '.join(others)} or {last}"


def _read_schema(context: click.Context, parameter: click.Parameter, path: Path | None) -> str | None:
    if path is None:
        return None
    try:
        with path.open(encoding="utf-8-sig") as file:
            return file.read(MAX_SCHEMA_BYTES + 1)
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


mode_option = click.option("--permission-mode", type=_choice(Mode), metavar="MODE", help=f"{_listed(Mode)}.")
allow_option = click.option(
    "--allow", multiple=True, metavar="RULE", help="Let it pass, e.g. 'shell(pytest *)'."
)
deny_option = click.option("--deny", multiple=True, metavar="RULE", help="Refuse it, e.g. 'shell(git push)'.")
sandbox_option = click.option(
    "--sandbox/--no-sandbox", default=None, help="Whether commands run in the sandbox."
)

_RUN_OPTIONS = [
    click.option("--bg", "background", is_flag=True, help="Start it, print its id and return."),
    click.option("--agent", metavar="NAME", help="The agent to work as."),
    click.option(
        "-m",
        "--model",
        "models",
        multiple=True,
        metavar="PROVIDER/MODEL",
        help="See `blitz models`. With --best-of, several.",
    ),
    click.option(
        "--fallback-model",
        "fallback_models",
        multiple=True,
        metavar="PROVIDER/MODEL",
        help="Go on with this if the model is out of quota or down. Several are tried in order.",
    ),
    click.option("--persona", metavar="NAME", help="A tone: default, coder, researcher or your own."),
    mode_option,
    allow_option,
    deny_option,
    sandbox_option,
    click.option(
        "--add-dir",
        "add_dirs",
        multiple=True,
        type=click.Path(),
        metavar="PATH",
        help="Let it work in this folder too.",
    ),
    click.option(
        "--agency", type=_choice(Agency), metavar="LEVEL", help=f"How far to go unasked: {_listed(Agency)}."
    ),
    click.option(
        "--effort", type=_choice(Effort), metavar="LEVEL", help=f"How hard to think: {_listed(Effort)}."
    ),
    click.option("--max-turns", type=Count(), metavar="N", help="At most so many replies."),
    click.option("--timeout", type=Duration(), help="At most this much working time: 90s, 30m, 1h30m."),
    click.option("--max-cost-usd", type=float, metavar="AMOUNT", help="Never spend more than this."),
    click.option(
        "--output-format",
        type=click.Choice(["text", "json", "stream-json"]),
        default="text",
        metavar="FORMAT",
        help="text, json (the run) or stream-json (its events).",
    ),
    click.option("--json", "as_json", is_flag=True, help="The same as --output-format json."),
]
_START_OPTIONS = [
    click.option("--worktree", metavar="[=NAME]", help="Work in a git worktree of its own, on blitz/NAME."),
    click.option("--base", metavar="REF", help="Cut the worktree from this, not from HEAD."),
    click.option("--include-changes", is_flag=True, help="Bring your uncommitted work into the worktree."),
    click.option(
        "--check", metavar="CMD", help="It is done only once this passes. Or auto, to find it, or none."
    ),
    click.option(
        "--check-attempts", type=click.IntRange(0, 100), metavar="N", help="Hand back so many failures (3)."
    ),
    click.option(
        "--best-of", type=Count(), metavar="N", help="Make N attempts in N worktrees, and rank them."
    ),
    click.option("--land", is_flag=True, help="Once it has passed its check, land it on your branch."),
    click.option("--after", metavar="ID", shell_complete=complete_runs, help="Queue until that run is done."),
    click.option(
        "--json-schema",
        type=click.Path(exists=True, dir_okay=False, path_type=Path),
        callback=_read_schema,
        metavar="FILE",
        help="Make the result JSON that is valid for this schema, or fail.",
    ),
]


@dataclass(frozen=True)
class RunFlags:
    background: bool
    agent: str | None
    models: tuple[str, ...]
    fallback_models: tuple[str, ...]
    permission_mode: str | None
    allow: tuple[str, ...]
    deny: tuple[str, ...]
    sandbox: bool | None
    add_dirs: tuple[str, ...]
    persona: str | None
    agency: str | None
    effort: str | None
    max_turns: int | None
    timeout: float | None
    max_cost_usd: float | None
    output_format: Format
    as_json: bool

    def __post_init__(self) -> None:
        if self.background and self.format == "stream-json":
            raise UsageError(
                "--bg returns at once, so it has no events to print. Use `blitz attach ID --json`."
            )

    @property
    def format(self) -> Format:
        return "json" if self.as_json and self.output_format == "text" else self.output_format

    @property
    def choices(self) -> Choices:
        return Choices(
            agent=self.agent,
            model=self.models[-1] if self.models else None,
            fallback_models=[name.strip() for each in self.fallback_models for name in each.split(",")],
            persona=self.persona,
            agency=self.agency,
            effort=self.effort,
            permission_mode=self.permission_mode,
            allow=self.allow,
            deny=self.deny,
            sandbox=self.sandbox,
            add_dirs=[each if each[:1] in "~" else str(Path(each).absolute()) for each in self.add_dirs],
        )

    @property
    def limits(self) -> Limits:
        return Limits(max_turns=self.max_turns, timeout_seconds=self.timeout, max_cost_usd=self.max_cost_usd)


class RunCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """A bare --worktree takes no value, so it never swallows the prompt."""
        end = args.index("--") if "--" in args else len(args)
        flags = ["--worktree=" if argument == "--worktree" else argument for argument in args[:end]]
        return super().parse_args(ctx, flags + args[end:])


@dataclass(frozen=True)
class StartFlags:
    """Where and when a new run works, and what it must pass."""

    worktree: str | None
    base: str | None
    include_changes: bool
    check: str | None
    check_attempts: int | None
    best_of: int | None
    after: str | None
    land: bool
    json_schema: str | None

    def request(self, models: Sequence[str]) -> StartRunRequest:
        """A StartRunRequest with only the fields that these flags set."""
        in_worktree = self.worktree is not None or self.best_of is not None or self.land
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
            land=self.land,
            json_schema=self.json_schema,
        )


def _grouped(
    name: str, kind: Any, options: Sequence[Any]
) -> Callable[[Callable[..., int]], Callable[..., int]]:
    """A decorator that adds the options, and hands their values to the command as one dataclass, `name`."""

    def decorate(command: Callable[..., int]) -> Callable[..., int]:
        @wraps(command)
        def with_flags(**values: Any) -> int:
            flags = kind(**{field.name: values.pop(field.name) for field in fields(kind)})
            return command(**values, **{name: flags})

        decorated: Callable[..., int] = with_flags
        for option in reversed(options):
            decorated = option(decorated)
        return decorated

    return decorate


run_options = _grouped("flags", RunFlags, _RUN_OPTIONS)
start_options = _grouped("start_flags", StartFlags, _START_OPTIONS)
