"""`demo`."""

import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from functools import partial
from importlib.resources import files
from pathlib import Path

import click

from blitz.errors import BlitzError
from blitz.paths import Home
from blitz.v1.run_service_pb2 import StartRunRequest, StopRunRequest
from blitz.v1.session_service_pb2 import DeleteSessionRequest
from blitz.v1.types_pb2 import Caller, Choices, Limits
from blitz.words import Mode
from blitzctl.caller import new_key, this_caller
from blitzctl.commands.common import connect, examples
from blitzctl.demo.project import PROMPT, TEST_COMMAND, create_project, tests_pass
from blitzctl.exits import STOPPED
from blitzctl.following import Foreground, find_terminal
from blitzctl.render.requests import diff_lines
from blitzctl.render.text import out, paint

_NEXT = """\
To put a real model to work, give Blitz a key:

  export ANTHROPIC_API_KEY=...     or OPENAI_API_KEY, GEMINI_API_KEY, ...; or: blitz auth set anthropic
  blitz --bg "fix the failing test"

A local model needs no key: blitz --model ollama/MODEL "..." """


@click.command(epilog=examples("blitz demo", "blitz demo --model anthropic/claude-sonnet-5"))
@click.option(
    "-m", "--model", metavar="PROVIDER/MODEL", help="Use this real model, with your keys and settings."
)
def demo(model: str | None) -> int:
    """Watch Blitz fix a failing test in a scratch repository.

    It needs no key: a scripted model drives a real daemon and real tools, all in a temporary folder.
    """
    with tempfile.TemporaryDirectory(prefix="blitz-demo-") as temporary:
        scratch = Path(temporary).resolve()
        project, env = scratch / "shop", _scratch_environment(scratch)
        try:
            create_project(project, env)
        except FileNotFoundError:
            raise BlitzError("the demo needs git. Install it, and try again.") from None
        who = model or "a scripted model: its replies are fixed, but the daemon and the tools are real"
        out(paint(f"Blitz demo, with {who}.", "bold"))
        out(f"\n{paint(f'> {PROMPT}', 'bold')}")
        code = _work(project, env, model)
        if code == STOPPED:
            return code
        diff = subprocess.run(["git", "diff"], cwd=project, env=env, capture_output=True).stdout
        if diff:
            out("\n" + "\n".join(diff_lines(diff.decode(errors="replace"))[2:]))
        if not tests_pass(project, env):
            out(paint("\nThe demo ran the tests itself, and they still fail.", "red"))
            return code or 1
    out(
        paint(
            "\nThe demo ran the tests itself, and they pass. The scratch repository is gone again.", "green"
        )
    )
    if model is None:
        out(f"\n{_NEXT.strip()}")
    return 0


def _scratch_environment(scratch: Path) -> dict[str, str]:
    return {
        "HOME": str(scratch),
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', os.defpath)}",
        "GIT_CONFIG_NOSYSTEM": "1",
        "PYTHONDONTWRITEBYTECODE": "1",
    }


def _work(project: Path, env: dict[str, str], model: str | None) -> int:
    if model:
        # The user's own daemon, since it has their keys and providers.
        client, caller = connect(), this_caller(project)
        caller.env.update({name: env[name] for name in ("PATH", "PYTHONDONTWRITEBYTECODE")})
    else:
        client, caller = connect(Home(project.parent / "home")), Caller(directory=str(project), env=env)
    terminal = find_terminal()
    request = StartRunRequest(
        caller=caller,
        prompt=PROMPT,
        choices=Choices(
            model=model or f"script/{files('blitzctl.demo') / 'replies.yaml'}",
            permission_mode=Mode.ACCEPT_EDITS,
            allow=[f"shell({' '.join(TEST_COMMAND)} *)"],
        ),
        limits=Limits(max_turns=20),
        no_input=terminal is None,
        conversation=project.parent.name,
        idempotency_key=new_key(),
    )
    try:
        foreground = Foreground(client, caller, "text", terminal, advises=False)
        return foreground.work(partial(client.call, client.runs.StartRun, request))
    finally:
        if model:
            with suppress(BlitzError):
                client.call(client.runs.StopRun, StopRunRequest(id=request.conversation))
                client.call(client.sessions.DeleteSession, DeleteSessionRequest(id=request.conversation))
        else:
            client.shut_down()
