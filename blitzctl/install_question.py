"""Asks whether a background run may install packages, before `blitz --bg` returns."""

from contextlib import suppress
from typing import TYPE_CHECKING

from blitz.errors import ConflictError
from blitz.v1.request_service_pb2 import AnswerRequestRequest, ListRequestsRequest
from blitz.v1.run_service_pb2 import GetRunRequest
from blitz.v1.session_service_pb2 import WatchSessionRequest
from blitz.v1.types_pb2 import Request, Run
from blitz.words import Outcome, Reason, State
from blitzctl.connection.caller import new_key
from blitzctl.following import Terminal, events_of, find_terminal
from blitzctl.render.requests import request_text
from blitzctl.render.text import hint, write

if TYPE_CHECKING:
    from blitzctl.connection.client import Client

_LATER = "If its packages need the network, it asks once: blitz inbox. To allow that now: blitz trust"


def ask_about_install(client: "Client", run: Run, *, stdin_consumed: bool) -> None:
    """Return once the run's worktree is ready or the question is answered. Ctrl+C leaves it to the inbox."""
    terminal = find_terminal(stdin_consumed=stdin_consumed)
    if terminal is None or run.state == State.QUEUED:
        hint(_LATER)
        return
    hint("Looking for its packages on this machine…")
    try:
        if request := _question_of(client, run.id, run.best_of > 0):
            _ask(client, request, terminal)
    except KeyboardInterrupt:
        hint(_LATER)


def _question_of(client: "Client", run: str, has_attempts: bool) -> Request | None:
    for event in events_of(client, WatchSessionRequest(id=run, follow=True, until_end=True)):
        if event.run != run:
            continue
        change = event.run_state_changed
        if has_attempts and event.HasField("task_started"):
            return _question_of(client, event.task_started.task, False)
        if event.HasField("request_opened"):
            return event.request_opened.request
        if change.reason == Reason.APPROVAL:
            return _open_in_project(client, run)
        if event.HasField("worktree_ready") or change.state == State.QUEUED:
            break
    return None


def _open_in_project(client: "Client", run: str) -> Request | None:
    """The workspace's pending install request, which another run may have opened first."""
    workspace = client.call(client.runs.GetRun, GetRunRequest(id=run)).run.workspace
    parts = client.stream(client.requests.ListRequests, ListRequestsRequest())
    requests = [request for part in parts for request in part.requests]
    return next((each for each in requests if (each.tool, each.workspace) == ("install", workspace)), None)


def _ask(client: "Client", request: Request, terminal: Terminal) -> None:
    write(terminal.display, f"{request_text(request)}\nAllow it? [y/N] ")
    if not (typed := terminal.keyboard.readline()):
        raise KeyboardInterrupt
    outcome = Outcome.APPROVED if typed.strip().lower() in ("y", "yes") else Outcome.DENIED
    # Someone may have answered it elsewhere meanwhile.
    with suppress(ConflictError):
        answer = AnswerRequestRequest(id=request.id, outcome=outcome, idempotency_key=new_key())
        client.call(client.requests.AnswerRequest, answer)
