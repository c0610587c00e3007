"""The prompts that a session can go back before, and what a rewind did."""

from collections.abc import Iterable, Sequence

from blitz.text import count, one_line, some_of
from blitz.v1.events_pb2 import SessionRewound
from blitz.v1.types_pb2 import Run
from blitzctl.render.runs import age_of

PROMPT_HEADINGS = ["RUN", "AGE", "FILES", "PROMPT"]


def prompts_among(runs: Iterable[Run]) -> list[Run]:
    """Oldest first, from runs that are newest first."""
    return [run for run in runs if run.agent and run.kind != "compact"][::-1]


def prompt_rows(prompts: Sequence[Run]) -> list[list[str]]:
    return [
        [
            run.id,
            age_of(run.created_at),
            "undone" if run.undone else str(len(run.changed_files) or "-"),
            "(rewound) " * run.rewound + one_line(run.prompt, 200),
        ]
        for run in prompts
    ]


def rewound_text(step: SessionRewound, files: Sequence[str] = ()) -> str:
    if not step.before:
        said = "Took the rewind back" + (f", and rewound {some_of(step.hidden)}" if step.hidden else "")
    elif not step.HasField("to_seq"):
        said = (
            f"Rewound the files to before {step.before}"
            if step.undone
            else f"No file has changed since before {step.before}"
        )
    else:
        said = f"Rewound the conversation{' and the files' * bool(step.undone)} to before {step.before}"
    return f"{said}. That changed {count(len(files), 'file')}: {some_of(files)}." if files else f"{said}."
