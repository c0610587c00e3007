"""Proofs, landings and the items of a batch, as text."""

from collections.abc import Sequence

from blitz.text import count, one_line
from blitz.v1.types_pb2 import BatchItem, Landing, Proof
from blitz.v1.worktree_service_pb2 import Worktree
from blitz.words import ItemState, LandingState, ProofVerdict
from blitzctl.render.table import Cell, table_text
from blitzctl.render.text import Style, paint

_LANDINGS: dict[str, tuple[str, Style]] = {
    LandingState.PLANNED: ("will land", "dim"),
    LandingState.QUEUED: ("queued to land", "cyan"),
    LandingState.REVISING: ("back with its agent", "cyan"),
    LandingState.WAITING: ("waits to land", "yellow"),
    LandingState.LANDING: ("landing", "cyan"),
    LandingState.LANDED: ("landed", "green"),
    LandingState.EMPTY: ("nothing to land", "dim"),
    LandingState.FAILED: ("not landed", "red"),
    LandingState.STOPPED: ("not landed", "dim"),
}
_ITEM_STYLES: dict[str, Style] = {
    ItemState.WORKING: "cyan",
    ItemState.LANDED: "green",
    ItemState.DONE: "green",
    ItemState.WAITING: "yellow",
    ItemState.LIMITED: "yellow",
    ItemState.FAILED: "red",
}


def verdict_of(proof: Proof) -> tuple[str, Style]:
    style: Style = (
        "yellow" if proof.needs_review else "green" if proof.verdict == ProofVerdict.PROVEN else "plain"
    )
    return f"{proof.verdict}, flaky" if proof.flaky else proof.verdict, style


def proof_line(proof: Proof) -> str:
    """Painted. Empty if there is no proof."""
    return proof.verdict and f"{paint(*verdict_of(proof))}{paint(f': {proof.evidence}.')}"


def landing_state(landing: Landing) -> tuple[str, Style]:
    return _LANDINGS.get(landing.state, (landing.state, "plain"))


def landing_text(landing: Landing) -> str:
    where = f" on {landing.target}" + (f" at {landing.commit[:7]}" if landing.commit else "")
    return f"{landing_state(landing)[0]}{where}{landing.detail and f': {landing.detail}'}"


def landing_line(landing: Landing) -> str:
    """Painted."""
    words, style = landing_state(landing)
    return paint(words, style) + paint(landing_text(landing).removeprefix(words))


def item_line(item: BatchItem) -> str:
    """Painted."""
    about = " · ".join(filter(None, [item.title, item.detail]))
    return f"{item.run or f'line {item.line}'} {paint(*_item_state(item))} · {paint(about)}"


def items_table(items: Sequence[BatchItem]) -> str:
    rows: list[list[Cell]] = [
        [str(item.line), item.run or "-", _item_state(item), one_line(item.title, 40), item.detail]
        for item in items
    ]
    return table_text(["LINE", "RUN", "STATE", "ITEM", "DETAIL"], rows, dispensable=["LINE"])


def _item_state(item: BatchItem) -> tuple[str, Style]:
    return (
        (f"{item.state}, from before", "dim")
        if item.earlier
        else (item.state, _ITEM_STYLES.get(item.state, "plain"))
    )


def size_of(worktree: Worktree) -> str:
    return (
        f"{count(worktree.total_files, 'file')} +{worktree.added} -{worktree.removed}"
        if worktree.total_files
        else "-"
    )
