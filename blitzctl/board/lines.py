"""The board for a script or a log: a line for each change."""

import json
from collections.abc import Iterable, Iterator

from blitz.text import one_line
from blitzctl.board.overview import Overview
from blitzctl.render.json import as_dict
from blitzctl.render.runs import NO_RUNS, cost_of, state_of, workspace_label
from blitzctl.render.text import hint, out, paint, safe


def print_changes(overviews: Iterable[Overview], as_objects: bool) -> None:
    before = nothing = Overview({}, {})
    for now in overviews:
        if before is nothing and not now.runs and not as_objects:
            hint(NO_RUNS)
        for line in _objects(before, now) if as_objects else _lines(before, now):
            out(line)
        before = now


def _objects(before: Overview, now: Overview) -> Iterator[str]:
    for run in reversed(now.runs.values()):
        if run != before.runs.get(run.id):
            yield json.dumps({"type": "run", "run": as_dict(run)})
    for request in now.requests.values():
        if request.id not in before.requests:
            yield json.dumps({"type": "request", "request": as_dict(request)})
    for gone in _gone(before, now):
        yield json.dumps({"type": "gone", "id": gone})


def _lines(before: Overview, now: Overview) -> Iterator[str]:
    for run in reversed(now.runs.values()):
        if run.id not in before.runs or state_of(run) != state_of(before.runs[run.id]):
            facts = " · ".join(
                ["", run.agent or run.kind, cost_of(run), workspace_label(run.workspace), run.prompt]
            )
            yield f"{run.id} {paint(*state_of(run))}{safe(facts)}"
    for request in now.requests.values():
        if request.id not in before.requests:
            yield safe(f"{request.id} {request.run} asks: {request.tool} {one_line(request.summary, 200)}")
    for gone in _gone(before, now):
        yield f"{gone} {'closed' if gone in before.requests else 'left the list'}"


def _gone(before: Overview, now: Overview) -> list[str]:
    return [i for i in (*before.requests, *before.runs) if i not in now.requests and i not in now.runs]
