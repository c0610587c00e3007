"""One model's results, with their totals."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, get_args

from blitzctl.render.runs import dollars
from blitzctl.render.table import print_table
from blitzctl.render.text import out, safe
from evals.runner import Outcome, Result


def summarize(model: str, results: Sequence[Result]) -> dict[str, Any]:
    outcomes = Counter(result.outcome for result in results)
    costs = [result.cost_usd for result in results if result.cost_usd is not None]
    return {
        "model": model,
        **{outcome: outcomes[outcome] for outcome in get_args(Outcome)},
        "cost_usd": sum(costs) if len(costs) == len(results) else None,
        "seconds": round(sum(result.seconds for result in results), 2),
        "input_tokens": sum(result.input_tokens for result in results),
        "output_tokens": sum(result.output_tokens for result in results),
        "tasks": [asdict(result) for result in results],
    }


def print_summary(summary: dict[str, Any]) -> None:
    tasks = summary["tasks"]
    rows = [[task["task"], task["outcome"], *_figures(task), task["detail"] or ""] for task in tasks]
    others = [f"{summary[each]} {each}" for each in get_args(Outcome) if each != "solved" and summary[each]]
    total = ["total", f"{summary['solved']}/{len(tasks)} solved", *_figures(summary), ", ".join(others)]
    out(safe(summary["model"]))
    print_table(["TASK", "OUTCOME", "TOKENS IN", "OUT", "COST", "TIME", "DETAIL"], [*rows, total])


def _figures(record: dict[str, Any]) -> list[str]:
    cost = record["cost_usd"]
    tokens = [f"{record[each]:,}" for each in ("input_tokens", "output_tokens")]
    return [*tokens, "unknown" if cost is None else dollars(cost), f"{record['seconds']:.1f}s"]
