"""`make eval`."""

import asyncio
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from blitz.errors import BlitzError, UsageError
from blitzctl.commands.common import Count, Duration
from blitzctl.render.text import hint, print_error
from evals.report import print_summary, summarize
from evals.runner import Result, open_runner
from evals.task import TIERS, Task, load_tasks


async def evaluate(
    models: Sequence[str], tasks: Sequence[Task], timeout: float, max_cost_usd: float | None, jobs: int
) -> list[dict[str, Any]]:
    slots = asyncio.Semaphore(jobs)

    async def attempt(task: Task, model: str) -> Result:
        async with slots:
            try:
                result = await runner.attempt(task, _with_absolute_script(model), timeout, max_cost_usd)
            except BlitzError as error:
                # What the other attempts found has been paid for, so they are still reported.
                result = Result(task.name, "failed", str(error), None, 0, 0, 0, 0)
        hint(f"{model}, {task.name}: {result.outcome}")
        return result

    async with open_runner(models) as runner:
        results = await asyncio.gather(*(asyncio.gather(*(attempt(t, m) for t in tasks)) for m in models))
    return [summarize(*pair) for pair in zip(models, results, strict=True)]


def _with_absolute_script(model: str) -> str:
    """Blitz would look for a script in the task's repository."""
    file = model.removeprefix("script/")
    return model if file == model else f"script/{Path(file).absolute()}"


@click.command()
@click.argument("models", metavar="MODEL...", nargs=-1)
@click.option("--tier", type=click.Choice(TIERS, case_sensitive=False), default=TIERS[0], show_default=True)
@click.option("--tasks", default="", help="Names, with commas or spaces between. By default, the whole tier.")
@click.option("--max-cost-usd", type=click.FloatRange(0, min_open=True), help="For each task.")
@click.option("--timeout", type=Duration(), default="10m", show_default=True, help="For each task.")
@click.option("--jobs", type=Count(), default=1, show_default=True, help="Tasks at once.")
@click.option("--json", "as_json", is_flag=True, help="Print an array, with an object for each model.")
def main(
    models: Sequence[str],
    tier: str,
    tasks: str,
    max_cost_usd: float | None,
    timeout: float,
    jobs: int,
    as_json: bool,
) -> None:
    """Have each MODEL attempt small tasks through Blitz. The model `solution` plays their own solutions."""
    try:
        if not models:
            raise UsageError("no model was named. Run `make eval MODEL=provider/model`.")
        chosen = load_tasks(tasks.replace(",", " ").lower().split(), [tier])
        summaries = asyncio.run(evaluate(models, chosen, timeout, max_cost_usd, jobs))
    except BlitzError as error:
        print_error(str(error))
        sys.exit(2 if isinstance(error, UsageError) else 1)
    if as_json:
        print(json.dumps(summaries, indent=2))
    else:
        for summary in summaries:
            print_summary(summary)
    sys.exit(any(summary["failed"] for summary in summaries))


if __name__ == "__main__":
    main()
