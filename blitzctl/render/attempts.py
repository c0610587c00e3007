"""The attempts of a best-of run, side by side."""

from collections.abc import Sequence

from blitz.durations import format_duration
from blitz.v1.types_pb2 import Attempt
from blitzctl.render.table import Cell, table_text
from blitzctl.render.words import cost_of, model_label, state_of


def attempts_table(attempts: Sequence[Attempt]) -> str:
    headings = ["RANK", "TASK", "STATE", "CHECK", "DIFF", "COST", "TIME", "MODEL"]
    return table_text(headings, map(_row, attempts), dispensable=["STATE"])


def _row(attempt: Attempt) -> list[Cell]:
    check: Cell = ("passed", "green") if attempt.check_passed else ("failed", "red")
    return [
        str(attempt.rank or "-"),
        attempt.task,
        state_of(attempt),
        check if attempt.HasField("check_passed") else "-",
        f"+{attempt.added} -{attempt.removed} in {attempt.files}",
        cost_of(attempt),
        format_duration(attempt.worked_seconds),
        model_label(attempt.model),
    ]
