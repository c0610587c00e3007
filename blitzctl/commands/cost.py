"""`cost`."""

from collections.abc import Sequence
from typing import Any

import click

from blitz.v1.spend_service_pb2 import ListSpendRequest, Spend
from blitzctl.commands.common import Count, connect, examples, json_option
from blitzctl.render.json import print_json
from blitzctl.render.table import print_table
from blitzctl.render.text import count, hint, out, paint
from blitzctl.render.words import dollars, model_label

_WAYS = ("day", "workspace", "agent", "model")
_SUMS = (
    "calls",
    "unpriced_calls",
    "input_tokens",
    "cached_tokens",
    "output_tokens",
    "cost_usd",
    "unconfirmed_usd",
)


@click.command(
    epilog=examples("blitz cost", "blitz cost --by model --days 7", "blitz cost --by day --by agent --json")
)
@click.option("--by", "ways", type=click.Choice(_WAYS), multiple=True, help="One table, grouped so.")
@click.option(
    "--days", type=Count(), default=30, show_default=True, metavar="N", help="Up to and with today."
)
@json_option
def cost(ways: Sequence[str], days: int, as_json: bool) -> None:
    """Show the spending by day, workspace, agent and model.

    CACHED is the share of input that providers read from their prompt caches.
    """
    client = connect()
    spend = client.call(client.spend.ListSpend, ListSpendRequest(days=days)).spend
    if as_json:
        print_json(_grouped(spend, ways or _WAYS))
        return
    if not spend:
        out(f"No model has been called in the last {count(days, 'day')}.")
        return
    for keys in [ways] if ways else [[way] for way in _WAYS]:
        rows = (
            [*_figures(row), "  ".join(model_label(row[key]) for key in keys)]
            for row in _grouped(spend, keys)
        )
        print_table(
            ["COST", "CALLS", "INPUT", "CACHED", "OUTPUT", ", ".join(keys).upper()], rows, ["CALLS", "OUTPUT"]
        )
        out()
    [total] = _grouped(spend, [])
    out(
        paint(
            f"{_figures(total)[0]} in the last {count(days, 'day')}, with {_figures(total)[3]} cached.",
            "bold",
        )
    )
    if total["unpriced_calls"]:
        hint(f"? marks {count(total['unpriced_calls'], 'call')} to models with no known price.")
    if total["unconfirmed_usd"]:
        hint(f"Calls that broke off may have cost up to {dollars(total['unconfirmed_usd'])} more.")


def _grouped(spend: Sequence[Spend], keys: Sequence[str]) -> list[dict[str, Any]]:
    groups: dict[tuple[str, ...], list[Spend]] = {}
    for row in spend:
        groups.setdefault(tuple(getattr(row, key) for key in keys), []).append(row)
    found = [dict(zip(keys, values, strict=True)) | _summed(rows) for values, rows in groups.items()]
    return sorted(found, key=lambda row: (row.get("day", ""), row["cost_usd"] or 0), reverse=True)


def _summed(rows: Sequence[Spend]) -> dict[str, Any]:
    sums = {name: round(sum(getattr(row, name) for row in rows), 10) for name in _SUMS}
    rate = round(sums["cached_tokens"] / sums["input_tokens"], 4) if sums["input_tokens"] else None
    known = sums["unpriced_calls"] < sums["calls"]
    return sums | {"cost_usd": sums["cost_usd"] if known else None, "cache_hit_rate": rate}


def _figures(row: dict[str, Any]) -> list[str]:
    amount = (
        "?" if row["cost_usd"] is None else dollars(row["cost_usd"]) + " + ?" * bool(row["unpriced_calls"])
    )
    cached = f"{row['cache_hit_rate'] or 0:.0%}"
    return [amount, f"{row['calls']:,}", f"{row['input_tokens']:,}", cached, f"{row['output_tokens']:,}"]
