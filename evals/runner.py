"""Has a model attempt a task through Blitz, and checks what it leaves."""

import asyncio
import json
import os
import sys
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from blitz.errors import UsageError
from blitz.paths import Home
from blitz.text import one_line
from blitz.v1.types_pb2 import Run
from blitz.words import State
from blitzctl import AsyncClient, Client
from evals.scratch import paths_to_hide, prepare_home
from evals.task import FINISHED, Task

SOLUTION = "solution"
"""In place of a model: play each task's own solution."""

Outcome = Literal["solved", "wrong", "limited", "failed"]

# A run's own clock stands still while it waits, as for a provider that is down.
_GRACE_SECONDS = 60

_ARE_HIDDEN = """
for place in {places!r}:
    assert not os.access(place, os.R_OK), place + " is not hidden"
"""


@dataclass(frozen=True)
class Result:
    task: str
    outcome: Outcome
    detail: str | None
    cost_usd: float | None
    seconds: float
    turns: int
    input_tokens: int
    output_tokens: int


@dataclass
class Runner:
    blitz: AsyncClient
    home: Home
    work: Path
    deny: Sequence[str]
    _numbers: "count[int]" = field(default_factory=count)

    async def attempt(self, task: Task, model: str, timeout: float, max_cost_usd: float | None) -> Result:
        folder = await self._repository(task)
        if model == SOLUTION:
            call = {"tool": "run_shell_command", "arguments": {"command": task.solution}}
            model = self._script([{"calls": [call]}, "Done."])
        began = time.monotonic()
        run = await self.blitz.start(
            task.prompt,
            directory=folder,
            model=model,
            model_for_all=True,
            permission_mode="accept-edits",
            deny=self.deny,
            background=False,
            no_input=True,
            timeout=timeout,
            max_cost_usd=max_cost_usd,
        )
        try:
            run = await self.blitz.wait(run, timeout=timeout + _GRACE_SECONDS)
        except TimeoutError:
            run = await self.blitz.stop(run)
        seconds = round(time.monotonic() - began, 2)
        outcome, detail = await self._check(task, folder) if run.state == State.DONE else _unfinished(run)
        cost = run.cost_usd if run.HasField("cost_usd") else None
        return Result(
            task.name, outcome, detail, cost, seconds, run.turns, run.input_tokens, run.output_tokens
        )

    async def check_sandbox(self, places: Sequence[Path]) -> None:
        """Before any money is spent: a check can run here, and the answers are out of sight."""
        check = _ARE_HIDDEN.format(places=[str(place) for place in places])
        trial = Task("trial", "", {"README": ""}, check, "")
        outcome, detail = await self._check(trial, await self._repository(trial))
        if outcome != "solved":
            raise UsageError(f"can't hide and run checks in the sandbox ({detail}). See `blitz doctor`.")

    async def _check(self, task: Task, folder: Path) -> tuple[Outcome, str | None]:
        """A second run, whose model does nothing, has the daemon run the check in the sandbox."""
        run = await self.blitz.run(
            "Check the work.",
            directory=folder,
            model=self._script(["Done."]),
            deny=self.deny,
            check=task.check_command,
            check_attempts=0,
        )
        ran = [e.command_finished async for e in self.blitz.events(run) if e.HasField("command_finished")]
        if not ran:
            return "failed", f"the check did not run: {run.error}"
        lines = [line for line in ran[0].output.splitlines() if line.strip() not in ("", f"[{ran[0].brief}]")]
        if not ran[0].passed:
            return "wrong", one_line(lines[-1] if lines else ran[0].brief, 200)
        return ("solved", None) if FINISHED in ran[0].output else ("wrong", "the code ended the check early")

    async def _repository(self, task: Task) -> Path:
        folder = self.work / str(next(self._numbers)) / "project"
        await asyncio.to_thread(task.lay_out, folder)
        return folder

    def _script(self, replies: Sequence[object]) -> str:
        # In the home, which no agent can read.
        path = self.home.root / f"script-{next(self._numbers)}.json"
        path.write_text(json.dumps(replies))
        return f"script/{path}"


def _unfinished(run: Run) -> tuple[Outcome, str]:
    if run.state == State.STOPPED:
        return "failed", "it was still waiting when its time ran out"
    return "limited" if run.state == State.LIMITED else "failed", run.error


@asynccontextmanager
async def open_runner(models: Sequence[str]) -> AsyncIterator[Runner]:
    """With a daemon of its own, which is gone afterwards with all that it wrote."""
    own = Home.from_env()
    hidden = paths_to_hide(own)
    env = {
        # This checkout's .venv is hidden, so `python3` must be the one that it was made from.
        "PATH": f"{Path(sys.executable).resolve().parent}{os.pathsep}{os.environ['PATH']}",
        **dict.fromkeys(("BLITZ_AGENT", "BLITZ_AGENCY", "BLITZ_SANDBOX"), ""),
    }
    with TemporaryDirectory(prefix="blitz-eval-") as name:
        folder = Path(name).resolve()
        home = Home(folder / "home")
        await prepare_home(home, own, {model.partition("/")[0].lower() for model in models})
        try:
            async with AsyncClient(home=home, env=env) as blitz:
                runner = Runner(blitz, home, folder / "work", [f"read({place})" for place in hidden])
                await runner.check_sandbox(hidden)
                yield runner
        finally:
            with Client(home=home, autostart=False) as client:
                client.api.link.stop()
