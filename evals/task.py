"""A task, as its file in `tasks` gives it."""

import os
import shlex
import subprocess
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from blitz.errors import UsageError

FOLDER = Path(__file__).resolve().parent / "tasks"
TIERS = ("standard", "small")
FINISHED = "The check reached its end."
"""Without this, code that exits with 0 as it is imported would pass."""

_PRELUDE = """\
import os, sys
# Last, so that no file of the agent's stands in for the standard library.
sys.path.append(os.getcwd())

def same(found, expected):
    assert found == expected, f"got {found!r}, expected {expected!r}"

def raises(kind, function, *args):
    try:
        function(*args)
    except kind as error:
        return str(error)
    raise AssertionError(f"{function.__name__}{args!r} did not raise {kind.__name__}")
"""


@dataclass(frozen=True)
class Task:
    name: str
    prompt: str
    files: dict[str, str]
    check: str
    """Python that raises unless the task is solved."""
    solution: str
    """Bash that solves it."""

    def lay_out(self, folder: Path) -> None:
        """Make the repository that the agent starts in."""
        folder.mkdir(parents=True)
        for name, text in self.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text, encoding="utf-8")
        # The user's own git settings could sign the commit, or run hooks.
        env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
        git = ["git", "-c", "user.name=Blitz", "-c", "user.email=blitz@example.invalid"]
        for command in (["init", "-q", "-b", "main"], ["add", "-A"], ["commit", "-qm", "Start"]):
            subprocess.run([*git, *command], cwd=folder, env=env, check=True)

    @property
    def check_command(self) -> str:
        code = f"{_PRELUDE}\nFILES = {self.files!r}\n{self.check}\nprint({FINISHED!r})"
        return shlex.join(["python3", "-ISB", "-c", code])


def load_tasks(names: Sequence[str], tiers: Sequence[str] = TIERS) -> list[Task]:
    """Those named, or with no names all of these tiers."""
    paths = {path.stem: path for path in sorted(FOLDER.glob("*/*.toml"))}
    for name in names:
        if name not in paths:
            raise UsageError(f"there is no task {name}. Choose from {', '.join(paths)}.")
    chosen = dict.fromkeys(names or (name for name, path in paths.items() if path.parent.name in tiers))
    return [Task(name, **tomllib.loads(paths[name].read_text(encoding="utf-8-sig"))) for name in chosen]
