"""Which runs the board shows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from blitz.v1.types_pb2 import Run
from blitz.words import ENDED, IN_QUEUE, State
from blitzctl.board.overview import Overview
from blitzctl.render.runs import workspace_label

_STATES: dict[str, Callable[[Run, Overview], bool]] = {
    "": lambda run, now: True,
    "needs you": lambda run, now: run.open_requests > 0 or run.id in now.failed or run.id in now.to_review,
    "live": lambda run, now: run.state not in ENDED,
    "to review": lambda run, now: run.id in now.to_review,
    "landing": lambda run, now: run.landing.state in IN_QUEUE,
    "failed": lambda run, now: run.state in (State.FAILED, State.LIMITED) or run.id in now.failed,
    "done": lambda run, now: run.state == State.DONE,
    "stopped": lambda run, now: run.state == State.STOPPED,
}


@dataclass
class Filter:
    state: str = ""
    workspace: str = ""
    text: str = ""

    @property
    def label(self) -> str:
        parts = [
            self.state,
            self.workspace and workspace_label(self.workspace),
            self.text and f'"{self.text}"',
        ]
        return ", ".join(filter(None, parts))

    def next_state(self) -> None:
        self.state = _after(self.state, list(_STATES))

    def next_workspace(self, overview: Overview) -> None:
        self.workspace = _after(
            self.workspace, ["", *sorted({run.workspace for run in overview.runs.values()})]
        )

    def runs_of(self, overview: Overview) -> list[Run]:
        words, fits = self.text.casefold().split(), _STATES[self.state]

        def has_words(run: Run) -> bool:
            facts = (run.id, run.prompt, run.agent, run.model, run.branch, run.error, run.proof.verdict)
            return all(word in " ".join(facts).casefold() for word in words)

        return [
            run
            for run in overview.runs.values()
            if self.workspace in ("", run.workspace) and fits(run, overview) and has_words(run)
        ]


def _after(current: str, choices: Sequence[str]) -> str:
    return choices[(choices.index(current) + 1) % len(choices)] if current in choices else ""
