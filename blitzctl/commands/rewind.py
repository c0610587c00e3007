"""The `rewind` command, which takes a session back to before one of its prompts."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from blitz.errors import NotFoundError, UsageError
from blitz.paths import find_workspace
from blitz.v1.run_service_pb2 import ListRunsRequest
from blitz.v1.session_service_pb2 import GetSessionRequest, ListSessionsRequest
from blitz.v1.types_pb2 import Caller, Session
from blitz.v1.undo_service_pb2 import RewindSessionRequest
from blitz.words import Rewind
from blitzctl.commands.common import complete_runs, connect, dir_option, examples, json_option, one_of
from blitzctl.commands.runs import list_runs
from blitzctl.render.json import print_json, report
from blitzctl.render.rewinds import PROMPT_HEADINGS, prompt_rows, prompts_among, rewound_text
from blitzctl.render.table import print_table
from blitzctl.render.text import hint, warn

if TYPE_CHECKING:
    from blitzctl.connection.client import Client


@click.command(
    epilog=examples("blitz rewind", "blitz rewind run-7", "blitz rewind run-7 --files", "blitz rewind --back")
)
@click.argument("reference", metavar="[ID]", required=False, shell_complete=complete_runs)
@one_of(
    "only",
    {Rewind.CONVERSATION: "Keep the files as they are.", Rewind.FILES: "Keep the conversation as it is."},
)
@click.option(
    "--back", is_flag=True, help="Take back the session's last rewind, or the one that hid this run."
)
@dir_option
@json_option
def rewind(reference: str | None, only: str | None, back: bool, caller: Caller, as_json: bool) -> None:
    """Go back to before a run's prompt: the conversation, the files or both.

    With a session, or with no ID for this workspace's latest, it lists the prompts. The log keeps
    everything, so a rewind can be taken back.
    """
    client = connect()
    session = _session(client, reference, caller)
    if reference in session.runs or back:
        request = RewindSessionRequest(caller=caller, id=reference or session.id, only=only, back=back)
        done = client.call(client.undo.RewindSession, request)
        warn(*done.warnings)
        report(done, rewound_text(done.rewound, done.files), as_json)
        if not (as_json or back) and (done.rewound.hidden or done.rewound.undone):
            hint(f"To take that back: blitz rewind {done.session} --back")
        return
    if only:
        raise UsageError(f"name the run to go back before. To list them: blitz rewind {session.id}")
    prompts = prompts_among(list_runs(client, ListRunsRequest(session=session.id)))
    if as_json:
        print_json(prompts)
    else:
        print_table(PROMPT_HEADINGS, prompt_rows(prompts))
        hint("To go back to before one: blitz rewind RUN [--conversation | --files]")


def _session(client: "Client", reference: str | None, caller: Caller) -> Session:
    if reference:
        return client.call(client.sessions.GetSession, GetSessionRequest(id=reference)).session
    here = str(find_workspace(Path(caller.directory).resolve()))
    for part in client.stream(client.sessions.ListSessions, ListSessionsRequest()):
        for session in part.sessions:
            if session.workspace == here and any(run.startswith("run-") for run in session.runs):
                return session
    raise NotFoundError(f"{here} has no session to rewind. See `blitz sessions list`.")
