"""Putting an agent to work: `run`, `send` and `resume`."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from blitz.errors import UsageError
from blitz.text import parse_duration
from blitz.transport import MAX_PROMPT_BYTES
from blitz.v1.run_service_pb2 import GetRunRequest, ResumeRunRequest, SendMessageRequest, StartRunRequest
from blitz.v1.types_pb2 import Caller, Run
from blitz.words import LandingState, Mode, SandboxState, State
from blitzctl.commands.common import (
    complete_sessions,
    connect,
    dir_option,
    examples,
    json_option,
    read_stdin,
    run_argument,
    stdin_has_data,
)
from blitzctl.commands.run_options import RunCommand, RunFlags, StartFlags, run_options, start_options
from blitzctl.connection.caller import new_key, this_caller
from blitzctl.render.json import print_json
from blitzctl.render.runs import model_label
from blitzctl.render.text import Format, hint, out, warn

if TYPE_CHECKING:
    from blitzctl.connection.client import Client

_STILL_ASKS: dict[str, str] = {
    Mode.PLAN: "It changes nothing until you accept its plan",
    Mode.DONT_ASK: "Whatever would ask is refused",
    Mode.DEFAULT: "Edits and commands will wait for approval",
    Mode.ACCEPT_EDITS: "Edits and sandboxed commands pass; the network will wait for approval",
    Mode.AUTO: "Edits and sandboxed commands pass; a reviewer allows the network or asks you",
    Mode.BYPASS: "Only your own rules, leaving the sandbox and changing Blitz's settings will ask",
}


@click.command(
    cls=RunCommand,
    epilog=examples(
        'blitz "why does @src/cart.py round down?"',
        'blitz --bg --max-cost-usd 2 "fix the failing test"',
        'blitz --bg --worktree --check "pytest -q" "fix the cart total"',
        'git diff | blitz "review this" -',
        'blitz --continue "now add a test"',
    ),
)
@click.argument("words", metavar="[PROMPT] [-]", nargs=-1)
@run_options
@start_options
@dir_option
@click.option("-c", "--continue", "latest", is_flag=True, help="In this workspace's latest session.")
@click.option("--resume", "session", metavar="ID", shell_complete=complete_sessions, help="In that session.")
@click.option("--conversation", metavar="NAME", help="In the session of that name, created on first use.")
def run(
    words: Sequence[str],
    flags: RunFlags,
    caller: Caller,
    latest: bool,
    session: str | None,
    conversation: str | None,
    start_flags: StartFlags,
) -> int:
    """Work a prompt to its end. `blitz PROMPT` is short for this.

    A PROMPT of - is read from stdin, and a - after it appends stdin. With no PROMPT, it opens the chat.
    """
    if [latest, session is not None, conversation is not None].count(True) > 1:
        raise UsageError("--continue, --resume and --conversation each choose a session. Give only one.")
    _refuse_stray_words(words, flags, start_flags)
    prompt, data = _read_prompt(words) if words else ("", "")
    request = StartRunRequest(
        caller=caller,
        prompt=prompt,
        input=data,
        choices=flags.choices,
        limits=flags.limits,
        background=flags.background,
        idempotency_key=new_key(),
    )
    request.MergeFrom(start_flags.request(flags.models))
    if len(flags.models) > 1 and not start_flags.best_of:
        raise UsageError("several models are for --best-of. Add that, or give one.")
    if session is not None:
        request.session = session
    elif conversation is not None:
        request.conversation = conversation
    elif latest:
        request.continue_latest = True
    if not words:
        return _chat(request, flags)
    client = connect()
    if "-" not in words and stdin_has_data():
        warn('stdin is not read. To append it to the prompt, add a -: blitz "PROMPT" -')
    if flags.background:
        return _start_in_background(client, request, flags.format, stdin_consumed="-" in words)
    from blitzctl.following import Foreground, find_terminal

    terminal = find_terminal(stdin_consumed="-" in words)
    request.no_input = terminal is None
    start = partial(client.call, client.runs.StartRun, request)
    return Foreground(client, request.caller, flags.format, terminal).work(start)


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
    text, data = _read_prompt(words)
    request = SendMessageRequest(
        caller=this_caller(), id=reference, text=text, input=data, idempotency_key=new_key()
    )
    client = connect()
    sent = client.call(client.runs.SendMessage, request)
    if sent.started or as_json:
        return announce(sent.run, sent.warnings, "json" if as_json else "text")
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
    from blitzctl.following import Foreground, find_terminal

    client = connect()
    before = client.call(client.runs.GetRun, GetRunRequest(id=reference)).run
    background = flags.background or before.background
    terminal = None if background else find_terminal()
    request = ResumeRunRequest(
        caller=this_caller(),
        id=before.id,
        limits=flags.limits,
        choices=flags.choices,
        background=background,
        no_input=not background and terminal is None,
        idempotency_key=new_key(),
    )
    start = partial(client.call, client.runs.ResumeRun, request)
    if background:
        resumed = start()
        return announce(resumed.run, resumed.warnings, flags.format)
    return Foreground(client, request.caller, flags.format, terminal).work(start)


def _read_prompt(words: Sequence[str]) -> tuple[str, str]:
    """The prompt, and the data from stdin to append to it."""
    match words:
        case ["-"]:
            return _read_stdin(), ""
        case [prompt]:
            return prompt, ""
        case [prompt, "-"]:
            return prompt, _read_stdin()
    raise UsageError(f'put the prompt in quotes: "{" ".join(words)[:200]}".')


def _refuse_stray_words(words: Sequence[str], flags: RunFlags, start_flags: StartFlags) -> None:
    """A word that was meant for a flag must not be sent as the prompt."""
    if flags.timeout and len(words) == 1 and _is_unit(words[0]):
        raise UsageError(
            f"is {words[0]} the unit of --timeout? Quote the two together, or leave out the space."
        )
    if len(words) == 2 and words[1] != "-" and start_flags.worktree == "" and " " not in words[0]:
        raise UsageError(f"to name the worktree, write --worktree={words[0]}. Put the prompt in quotes.")


def _is_unit(word: str) -> bool:
    try:
        return word.isalpha() and bool(parse_duration(f"1{word}"))
    except ValueError:
        return False


def _read_stdin() -> str:
    return read_stdin(
        MAX_PROMPT_BYTES, "the prompt is over 8 MiB. Put the text in a file, and name the file."
    )


def _start_in_background(
    client: "Client", request: StartRunRequest, output_format: Format, *, stdin_consumed: bool
) -> int:
    started = client.call(client.runs.StartRun, request)
    announce(started.run, started.warnings, output_format)
    if started.run.check.command not in ("", request.check.command) and output_format != "json":
        hint(f"Its check is `{started.run.check.command}`.")
    if started.may_ask_to_install:
        from blitzctl.install_question import ask_about_install

        ask_about_install(client, started.run, stdin_consumed=stdin_consumed)
    return 0


def announce(run: Run, warnings: Sequence[str], output_format: Format) -> int:
    """Report a run that has started in the background."""
    warn(*warnings)
    if output_format == "json":
        print_json(run)
        return 0
    out(run.id)
    doing = "is queued" if run.state == State.QUEUED else "works in the background"
    where = f", in the worktree {Path(run.worktree).name}" if run.worktree else ""
    hint(f"{run.id} {doing}{where}{run.model and f', on {model_label(run.model)}'}.")
    if run.landing.state == LandingState.PLANNED:
        hint(f"Once it is done and its check passes, it lands on {run.landing.target}.")
    if run.agent:
        hint(f"{_still_asks(run)} ({run.permission_mode} mode).")
    hint(f"Follow it: blitz attach {run.id}   See all: blitz agents   Answer: blitz inbox")
    return 0


def _still_asks(run: Run) -> str:
    if run.sandbox != SandboxState.ON and run.permission_mode in (Mode.ACCEPT_EDITS, Mode.AUTO):
        return "Edits pass; commands will wait for approval"
    return _STILL_ASKS.get(run.permission_mode, "Some calls may ask")


def _chat(request: StartRunRequest, flags: RunFlags) -> int:
    from blitzctl.following import find_terminal, open_chat

    terminal = find_terminal()
    if terminal is None or flags.background or request.land or flags.format != "text":
        raise UsageError(
            'there is no prompt. Give one in quotes, `blitz "PROMPT"`, or read stdin with `blitz -`.'
        )
    from blitzctl.chat.opening import resolve_target

    status = open_chat(resolve_target(connect(), request), terminal)
    if status.session and (status.last_end or status.live_work):
        hint(status.exit_hint())
    return 0
