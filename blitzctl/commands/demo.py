"""The `demo` command, which plays a whole job in a scratch repository."""

import json
import os
import shlex
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path

import click

from blitz.errors import BlitzError, UsageError
from blitz.transport import own_environment
from blitzctl.commands.common import examples
from blitzctl.demo.project import TEST_COMMAND, create_project, tests_pass
from blitzctl.exits import FAILED, NEEDS_PERSON
from blitzctl.render.text import out, paint, safe

_BATCH = {
    "discount": "Add a discount, with a test",
    "shipping": "Add shipping, with a test",
    "rounding": "Round the total to tens of dollars",
}
_NEXT = """\
To type these commands yourself, with no key: blitz demo --init shop

To put a real model to work, give Blitz a key:

  export ANTHROPIC_API_KEY=...     or OPENAI_API_KEY, GEMINI_API_KEY, ...; or: blitz auth set anthropic
  blitz --bg --worktree --check "pytest -q" "fix the failing test"

A local model needs no key: blitz --model ollama/MODEL "..." """


@click.command(
    epilog=examples("blitz demo", "blitz demo --init shop", "blitz demo --model anthropic/claude-sonnet-5")
)
@click.option(
    "-m", "--model", metavar="PROVIDER/MODEL", help="Use this real model, with your keys and settings."
)
@click.option(
    "--init",
    "folder",
    type=click.Path(path_type=Path),
    metavar="FOLDER",
    help="Only create the sample project there, with scripted replies, to try the commands yourself.",
)
def demo(model: str | None, folder: Path | None) -> int:
    """Watch Blitz fix, prove and land, in a scratch repository.

    It needs no key: a scripted model drives a real daemon and real tools, all in a temporary folder.
    """
    if folder:
        if model:
            raise UsageError("--init runs no model. Give --model to the runs that you start in the project.")
        _init(folder)
        return 0
    with tempfile.TemporaryDirectory(prefix="blitz-demo-") as temporary:
        scratch = Path(temporary).resolve()
        project, env = scratch / "shop", _scratch_environment(scratch)
        create_project(project, env)
        who = model or "a scripted model: its replies are fixed, but the daemon and the tools are real"
        out(paint(f"Blitz demo, with {who}.", "bold"))
        # A real model needs the user's own daemon, which has their keys and providers.
        own = {**own_environment(), **{name: env[name] for name in ("PATH", "PYTHONDONTWRITEBYTECODE")}}
        player = _Demo(project, own if model else env, model)
        try:
            code = player.play()
        finally:
            player.clean_up()
        if not tests_pass(project, env):
            out(paint("\nThe demo ran the tests itself, and they still fail.", "red"))
            return code or 1
    out(paint("\nThe demo ran the tests itself, and they pass. The scratch repository is gone.", "green"))
    if model is None:
        out(f"\n{_NEXT.strip()}")
    return code


def _init(folder: Path) -> None:
    if folder.exists():
        raise UsageError(f"{folder} exists. Name a folder for Blitz to create.")
    create_project(folder, _scratch_environment(folder.absolute()), with_replies=True)
    out(f"Created {safe(str(folder))}: a git repository with one failing test.")
    out("The files in its replies folder stand in for a model: --model script/replies/fix.yaml")


@dataclass
class _Demo:
    """Runs the `blitz` commands that a person would type."""

    project: Path
    env: dict[str, str]
    model: str | None
    _runs: list[str] = field(default_factory=list)

    def play(self) -> int:
        if self.model is None:
            self._blitz("agent", "pin", "qa", _script("qa"), quiet=True)
        check = shlex.join(TEST_COMMAND)
        self._start(
            "delegating_fix", "--worktree=fix-cart", "--check", check, "Fix the failing test in test_cart.py"
        )
        self._start("readme", "--worktree=readme", "Write a README of three lines")
        fix, readme = self._runs
        steps = [
            ["agents"],
            ["logs", "-f", fix],
            ["wait", fix, readme],
            ["worktrees", "diff", fix],
            ["worktrees", "merge", readme],
            ["worktrees", "merge", fix],
        ]
        for step in steps:
            _echo(*step)
            if code := self._blitz(*step).returncode:
                return code
        return 0 if self.model else self._play_batch(check)

    def _play_batch(self, check: str) -> int:
        """Two items land. The third rewrites a test to pass, and is left for a person."""
        items = [{"prompt": prompt, "model": _script(name)} for name, prompt in _BATCH.items()]
        (self.project.parent / "tonight.json").write_text(json.dumps(items, indent=2))
        step = ["batch", "../tonight.json", "--check", check, "--land"]
        _echo(*step)
        if (code := self._blitz(*step).returncode) != NEEDS_PERSON:
            return code or FAILED
        _echo("inbox")
        return self._blitz("inbox").returncode

    def clean_up(self) -> None:
        if self.model is None:
            self._blitz("daemon", "stop", quiet=True)
            return
        for run in self._runs:
            for command in (["stop"], ["worktrees", "remove", "--force"], ["sessions", "rm"]):
                self._blitz(*command, run, quiet=True)

    def _start(self, script: str, *arguments: str) -> None:
        # Nobody is there to ask, so the run gets what the job needs and no more.
        rules = ["--allow", "write", "--allow", f"shell({shlex.join(TEST_COMMAND)} *)"]
        model = ["--model", self.model or _script(script)]
        limits = ["--permission-mode", "dont-ask", "--max-turns", "20"]
        _echo("--bg", *arguments)
        started = self._blitz("--bg", *model, *limits, *rules, *arguments, quiet=True)
        if started.returncode:
            raise BlitzError(started.stderr.strip().removeprefix("error: "))
        self._runs.append(started.stdout.strip())
        out(self._runs[-1])

    def _blitz(self, *arguments: str, quiet: bool = False) -> subprocess.CompletedProcess[str]:
        command = [sys.executable, "-P", "-m", "blitzctl", *arguments]
        return subprocess.run(
            command, cwd=self.project, env=self.env, stdin=subprocess.DEVNULL, capture_output=quiet, text=True
        )


def _echo(*arguments: str) -> None:
    out(f"\n{paint('$ ' + shlex.join(['blitz', *arguments]), 'bold')}")


def _script(name: str) -> str:
    return f"script/{files('blitzctl.demo') / f'{name}.yaml'}"


def _scratch_environment(scratch: Path) -> dict[str, str]:
    kept = ("TERM", "NO_COLOR", "LANG", "PYTHONPATH")
    return {
        **{name: os.environ[name] for name in kept if name in os.environ},
        "HOME": str(scratch),
        "BLITZ_HOME": str(scratch / "blitz"),
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', os.defpath)}",
        "GIT_CONFIG_NOSYSTEM": "1",
        "PYTHONDONTWRITEBYTECODE": "1",
    }
