"""The `cost` command, which reports spending."""

from collections.abc import Sequence
from typing import Any

import click

from blitz.text import count
from blitz.v1.spend_service_pb2 import ListSpendRequest, Spend
from blitzctl.commands.common import Count, connect, examples, json_option
from blitzctl.render.json import print_json
from blitzctl.render.runs import dollars, model_label
from blitzctl.render.table import print_table
from blitzctl.render.text import hint, out, paint

_KEYS = ("day", "workspace", "agent", "model")
_SUMS = [field.name for field in Spend.DESCRIPTOR.fields if field.type != field.TYPE_STRING]


@click.command(
    epilog=examples("blitz cost", "blitz cost --by model --days 7", "blitz cost --by day --by agent --json")
)
@click.option("--by", type=click.Choice(_KEYS), multiple=True, help="One table, grouped so.")
@click.option(
    "--days", type=Count(), default=30, show_default=True, metavar="N", help="Up to and with today."
)
@json_option
def cost(by: Sequence[str], days: int, as_json: bool) -> None:
    """Show the spending by day, workspace, agent and model.

    CACHED is the share of input that providers read from their prompt caches.
    """
    client = connect()
    spend = client.call(client.spend.ListSpend, ListSpendRequest(days=days)).spend
    if as_json:
        print_json(_grouped(spend, by or _KEYS))
        return
    period = f"in the last {count(days, 'day')}"
    if not spend:
        out(f"No model has been called {period}.")
        return
    tables = [by] if by else [[key] for key in _KEYS]
    for keys in tables:
        headings = ["COST", "CALLS", "INPUT", "CACHED", "OUTPUT", ", ".join(keys).upper()]
        print_table(headings, (_row(group, keys) for group in _grouped(spend, keys)), ["CALLS", "OUTPUT"])
        out()
    total = _summed(spend)
    out(paint(f"{_amount(total)} {period}, with {_cached(total)} cached.", "bold"))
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


def _row(group: dict[str, Any], keys: Sequence[str]) -> list[str]:
    calls, read, written = (f"{group[name]:,}" for name in ("calls", "input_tokens", "output_tokens"))
    label = "  ".join(model_label(group[key]) for key in keys)
    return [_amount(group), calls, read, _cached(group), written, label]


def _amount(group: dict[str, Any]) -> str:
    if group["cost_usd"] is None:
        return "?"
    return dollars(group["cost_usd"]) + (" + ?" if group["unpriced_calls"] else "")


def _cached(group: dict[str, Any]) -> str:
    return f"{group['cache_hit_rate'] or 0:.0%}"
