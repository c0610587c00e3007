"""`agent create` and `agent edit`."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

import click

from blitz.errors import BlitzError, UsageError
from blitz.text import sendable
from blitz.transport import own_environment
from blitz.v1 import agent_service_pb2 as pb
from blitz.v1.run_service_pb2 import StartRunRequest
from blitz.v1.types_pb2 import Caller, Choices
from blitz.words import READING_TOOLS
from blitzctl.commands.common import Count, connect, dir_option, examples, json_option, read_stdin
from blitzctl.commands.run_options import mode_option
from blitzctl.connection.caller import new_key
from blitzctl.following import Foreground, find_terminal
from blitzctl.render.json import report
from blitzctl.render.text import hint, print_error, warn

_READING = ", ".join(READING_TOOLS)
_MAX_FILE_BYTES = 2**20


@click.command(
    epilog=examples(
        "blitz agent create auditor",
        'blitz agent create auditor --description "Finds unchecked errors" --tools read_file,grep',
        'blitz agent create migrator --project --from "writes and tests our SQL migrations"',
    )
)
@click.argument("name")
@click.option("--description", metavar="TEXT", help="When other agents should delegate to it.")
@click.option("--tools", metavar="LIST", help=f"Tools and groups, or inherit. Default: {_READING}.")
@click.option(
    "--instructions",
    metavar="TEXT",
    help="Its system prompt; - reads stdin. Default: the description.",
)
@click.option("-m", "--model", metavar="MODEL", help="Its own model. Default: the session's.")
@mode_option
@click.option("--max-turns", type=Count(), metavar="N", help="At most so many replies as a delegate.")
@click.option("--from", "job", metavar="DESCRIPTION", help="Have agent-creator write it.")
@click.option("--project", is_flag=True, help="In the project's .agents/agents, not your own folder.")
@dir_option
@json_option
def create(
    name: str, job: str | None, project: bool, caller: Caller, as_json: bool, **keys: str | int | None
) -> int:
    """Write a new agent: by flags, by questions, or from a description."""
    given = {key: value for key, value in keys.items() if value is not None}
    if job is not None and (given or not job.strip()):
        raise UsageError("--from takes a description, and no other flag but --project, --dir and --json.")
    by_questions = not job and "description" not in given and "instructions" not in given
    if by_questions and not sys.stdin.isatty():
        raise UsageError('say what it does, with --description "TEXT" or --from "DESCRIPTION".')
    client = connect()
    request = pb.CreateAgentRequest(caller=caller, name=name, project=project)
    if job or by_questions:
        # With no draft this only checks the name, so that a taken name wastes no typing and no model call.
        client.call(client.agents.CreateAgent, request)
    if job:
        if code := _run_agent_creator(caller, name, job):
            return code
        request.adopt = True
    else:
        request.draft.CopyFrom(_draft(given, by_questions))
    made = client.call(client.agents.CreateAgent, request).agent
    warn(*made.warnings)
    report(made, f"Created {made.source}.", as_json)
    hint(f'Try it: blitz --agent {made.name} "PROMPT"   Change it: blitz agent edit {made.name}')
    return 0


@click.command(epilog=examples("blitz agent edit auditor", "EDITOR='code --wait' blitz agent edit auditor"))
@click.argument("name")
@dir_option
@json_option
def edit(name: str, caller: Caller, as_json: bool) -> None:
    """Open an agent's file in $VISUAL or $EDITOR. It is saved only if it loads."""
    client = connect()
    file = client.call(client.agents.GetAgentFile, pb.GetAgentFileRequest(caller=caller, name=name))

    def save(content: bytes) -> pb.Agent:
        request = pb.UpdateAgentFileRequest(caller=caller, name=name, content=content, digest=file.digest)
        return client.call(client.agents.UpdateAgentFile, request).agent

    copy = Path(tempfile.mkdtemp(prefix="blitz-agent-")) / Path(file.path).name
    copy.write_bytes(file.content)
    saved = None
    try:
        saved = _edit_until_saved(copy, save)
    finally:
        if saved or copy.read_bytes() == file.content:
            shutil.rmtree(copy.parent)
        else:
            hint(f"Nothing was saved. Your edit is kept in {copy}")
    warn(*saved.warnings)
    report(saved, f"Saved {saved.source}.", as_json)


def _draft(given: dict[str, str | int], by_questions: bool) -> pb.AgentDraft:
    if given.get("instructions") == "-":
        given["instructions"] = read_stdin(_MAX_FILE_BYTES, "the instructions are over 1 MiB. Shorten them.")
    if by_questions:
        given["description"] = _ask("What does it do, and when should it be used?")
        if "tools" not in given:
            given["tools"] = _ask("Its tools (workspace for all file and shell tools)", _READING)
        given["instructions"] = _ask("Its instructions (Enter to use the description)", "")
    draft = pb.AgentDraft(tools=_READING)
    for key, value in given.items():
        setattr(draft, key, value)
    return draft


def _ask(question: str, default: str | None = None) -> str:
    return sendable(click.prompt(question, default, show_default=bool(default), err=True))


def _run_agent_creator(caller: Caller, name: str, job: str) -> int:
    client, terminal = connect(), find_terminal()
    request = StartRunRequest(
        caller=caller,
        prompt=f"Write the agent {name}, as .agents/agents/{name}.md, and no other file. Its job:\n\n{job}",
        choices=Choices(agent="agent-creator"),
        no_input=terminal is None,
        idempotency_key=new_key(),
    )
    # Stdout is for this command's own report.
    with redirect_stdout(sys.stderr):
        run = Foreground(client, request.caller, "text", terminal)
        return run.work(partial(client.call, client.runs.StartRun, request))


def _edit_until_saved(copy: Path, save: Callable[[bytes], pb.Agent]) -> pb.Agent:
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
    while True:
        if code := subprocess.call(["/bin/sh", "-c", f'{editor} "$1"', "sh", copy], env=own_environment()):
            raise BlitzError(f"the editor, {editor}, exited with {code}. Check $EDITOR.")
        try:
            return save(copy.read_bytes())
        except UsageError as error:
            if not sys.stdin.isatty():
                raise
            print_error(str(error))
            if not click.confirm("Edit it again?", default=True, err=True):
                raise click.exceptions.Exit(error.exit_code) from None
