"""Putting an agent to work: `run`, `send` and `resume`."""

import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import click

from blitz.errors import UsageError
from blitz.transport import MAX_PROMPT_BYTES
from blitz.v1.run_service_pb2 import GetRunRequest, ResumeRunRequest, SendMessageRequest, StartRunRequest
from blitz.v1.session_service_pb2 import WatchSessionRequest
from blitz.v1.types_pb2 import Run
from blitz.words import ENDED, Mode, State
from blitzctl.caller import new_key, this_caller
from blitzctl.commands.common import complete_sessions, connect, examples, json_option, run_argument
from blitzctl.commands.run_options import RunFlags, run_options
from blitzctl.following import Foreground, Format, converse, find_keyboard
from blitzctl.render.json import json_line, print_json
from blitzctl.render.runs import model_label
from blitzctl.render.text import hint, out, warn

_STILL_ASKS: dict[str, str] = {
    Mode.PLAN: "It changes nothing until you accept its plan",
    Mode.DONT_ASK: "Whatever would ask is refused",
    Mode.DEFAULT: "Edits and commands will wait for approval",
    Mode.ACCEPT_EDITS: "Edits pass; commands will wait for approval",
    Mode.BYPASS: "Nothing will ask",
}


@click.command(
    epilog=examples(
        'blitz "why does @src/cart.py round down?"',
        'blitz --bg --max-cost-usd 2 "fix the failing test"',
        'git diff | blitz "review this" -',
        'blitz --continue "now add a test"',
    )
)
@click.argument("words", metavar="[PROMPT] [-]", nargs=-1)
@run_options
@click.option(
    "--dir",
    "directory",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Work there, not in the current folder.",
)
@click.option("-c", "--continue", "latest", is_flag=True, help="In this workspace's latest session.")
@click.option("--resume", "session", metavar="ID", shell_complete=complete_sessions, help="In that session.")
@click.option("--conversation", metavar="NAME", help="In the session of that name, created on first use.")
def run(
    words: Sequence[str],
    flags: RunFlags,
    directory: Path | None,
    latest: bool,
    session: str | None,
    conversation: str | None,
) -> int:
    """Work a prompt to its end. `blitz PROMPT` is short for this.

    A PROMPT of - is read from stdin, and a - after it appends stdin. With no PROMPT, it opens the chat.
    """
    if latest + (session is not None) + (conversation is not None) > 1:
        raise UsageError("--continue, --resume and --conversation each choose a session. Give only one.")
    prompt, data = _read_prompt(words) if words else ("", "")
    request = StartRunRequest(
        caller=this_caller(directory),
        prompt=prompt,
        input=data,
        choices=flags.choices,
        limits=flags.limits,
        background=flags.background,
        idempotency_key=new_key(),
    )
    if session is not None:
        request.session = session
    elif conversation is not None:
        request.conversation = conversation
    elif latest:
        request.continue_latest = True
    if not words:
        return _chat(request, flags)
    client = connect()
    start = partial(client.call, client.runs.StartRun, request)
    if flags.background:
        started = start()
        return _announce(started.run, started.warnings, flags.format)
    keyboard = find_keyboard(sys.stderr, stdin_is_spent="-" in words)
    request.no_input = keyboard is None
    return Foreground(client, request.caller, flags.format, keyboard).work(start)


@click.command(
    epilog=examples('blitz send run-3 "leave the public API as it is"', "blitz send run-3 - < notes.md")
)
@run_argument
@click.argument("words", metavar="TEXT", nargs=-1, required=True)
@json_option
def send(reference: str, words: Sequence[str], as_json: bool) -> int:
    """Steer a live run, or start the next one in its session.

    A live run reads TEXT at its next step. Otherwise TEXT starts a background run, with the same
    limits as the last. Either way the run's id is printed.
    """
    text = "\n\n".join(filter(None, _read_prompt(words)))
    request = SendMessageRequest(caller=this_caller(), id=reference, text=text, idempotency_key=new_key())
    client = connect()
    sent = client.call(client.runs.SendMessage, request)
    if sent.started or as_json:
        return _announce(sent.run, sent.warnings, "json" if as_json else "text")
    out(sent.run.id)
    warn(*sent.warnings)
    hint(f"{sent.run.id} will read it at its next step.")
    return 0


@click.command(epilog=examples("blitz resume run-3", "blitz resume run-3 --max-turns 200 --max-cost-usd 5"))
@run_argument
@run_options
def resume(reference: str, flags: RunFlags) -> int:
    """Continue a limited, stopped or failed run.

    It keeps its id, and a background run stays in the background. Limits are totals. One of turns
    or time that is used up is granted once more; a cost cap is raised only by --max-cost-usd.
    """
    client = connect()
    before = client.call(client.runs.GetRun, GetRunRequest(id=reference)).run
    background = flags.background or before.background
    keyboard = None if background else find_keyboard(sys.stderr)
    request = ResumeRunRequest(
        caller=this_caller(),
        id=before.id,
        limits=flags.limits,
        choices=flags.choices,
        background=background,
        no_input=not background and keyboard is None,
        idempotency_key=new_key(),
    )
    start = partial(client.call, client.runs.ResumeRun, request)
    if background:
        resumed = start()
        return _announce(resumed.run, resumed.warnings, flags.format)
    return Foreground(client, request.caller, flags.format, keyboard).work(start)


def _read_prompt(words: Sequence[str]) -> tuple[str, str]:
    """The prompt, and the data that follows it."""
    match words:
        case ["-"]:
            return _read_stdin(), ""
        case [prompt]:
            return prompt, ""
        case [prompt, "-"]:
            return prompt, _read_stdin()
    raise UsageError(f'put the prompt in quotes: "{" ".join(words)[:200]}".')


def _read_stdin() -> str:
    data = sys.stdin.buffer.read(MAX_PROMPT_BYTES + 1)
    if len(data) > MAX_PROMPT_BYTES:
        raise UsageError("the prompt is over 8 MiB. Put the text in a file, and name the file.")
    return data.decode("utf-8-sig", "replace")


def _announce(run: Run, warnings: Sequence[str], output_format: Format) -> int:
    warn(*warnings)
    if output_format == "json":
        print_json(run)
    elif output_format == "stream-json":
        out(json_line(run))
    else:
        out(run.id)
        doing = "is queued" if run.state == State.QUEUED else "works in the background"
        hint(f"{run.id} {doing}, on {model_label(run.model)}.")
        hint(f"{_STILL_ASKS.get(run.permission_mode, 'Some calls may ask')} ({run.permission_mode} mode).")
        hint(f"Follow it: blitz attach {run.id}   See all: blitz agents   Answer: blitz inbox")
    return 0


def _chat(request: StartRunRequest, flags: RunFlags) -> int:
    keyboard = find_keyboard(sys.stdout)
    if keyboard is None or flags.background or flags.format != "text":
        raise UsageError(
            'there is no prompt. Give one in quotes, `blitz "PROMPT"`, or read stdin with `blitz -`.'
        )
    client = connect()

    def open_session(prompt: str) -> WatchSessionRequest:
        request.MergeFrom(StartRunRequest(prompt=prompt, interactive=True, idempotency_key=new_key()))
        started = client.call(client.runs.StartRun, request)
        return WatchSessionRequest(id=started.run.session, after_seq=started.after_seq, follow=True)

    hint("Say what to do; @path attaches a file. Ctrl+C stops the agent, and Ctrl+D leaves.")
    if latest := converse(client, request.caller, keyboard, open_session):
        lead = "To come back" if latest.state in ENDED else f"{latest.id} goes on. To come back"
        hint(f"{lead}: blitz attach {latest.session}")
    return 0
