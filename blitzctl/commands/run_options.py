"""The flags that `run` and `resume` share."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum

import click

from blitz.errors import UsageError
from blitz.v1.types_pb2 import Choices, Limits
from blitz.words import Agency, Effort, Mode
from blitzctl.commands.common import Count, Duration, gathered
from blitzctl.render.text import Format


def _words(kind: type[StrEnum]) -> "click.Choice[str]":
    return click.Choice([word.value for word in kind], case_sensitive=False)


def _listed(kind: type[StrEnum]) -> str:
    *others, last = kind
    return f"{', '.join(others)} or {last}"


mode_option = click.option("--permission-mode", type=_words(Mode), metavar="MODE", help=f"{_listed(Mode)}.")
allow_option = click.option(
    "--allow", multiple=True, metavar="RULE", help="Let it pass, e.g. 'shell(pytest *)'."
)
deny_option = click.option("--deny", multiple=True, metavar="RULE", help="Refuse it, e.g. 'shell(git push)'.")
sandbox_option = click.option(
    "--sandbox/--no-sandbox", default=None, help="Whether commands run in the sandbox."
)

_OPTIONS = [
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
    click.option("--persona", metavar="NAME", help="A tone: default, coder, researcher or your own."),
    mode_option,
    allow_option,
    deny_option,
    sandbox_option,
    click.option(
        "--agency", type=_words(Agency), metavar="LEVEL", help=f"How far to go unasked: {_listed(Agency)}."
    ),
    click.option(
        "--effort", type=_words(Effort), metavar="LEVEL", help=f"How hard to think: {_listed(Effort)}."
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


@dataclass(frozen=True)
class RunFlags:
    background: bool
    agent: str | None
    models: tuple[str, ...]
    permission_mode: str | None
    allow: tuple[str, ...]
    deny: tuple[str, ...]
    sandbox: bool | None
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
            persona=self.persona,
            agency=self.agency,
            effort=self.effort,
            permission_mode=self.permission_mode,
            allow=self.allow,
            deny=self.deny,
            sandbox=self.sandbox,
        )

    @property
    def limits(self) -> Limits:
        return Limits(max_turns=self.max_turns, timeout_seconds=self.timeout, max_cost_usd=self.max_cost_usd)


def run_options(command: Callable[..., int]) -> Callable[..., int]:
    """Adds the flags, and hands them to the command as `flags`."""
    return gathered(command, "flags", RunFlags, _OPTIONS)
