"""What waits for a person: `inbox`, `approve`, `deny` and `answer`."""

from collections.abc import Sequence

import click

from blitz.v1.request_service_pb2 import AnswerRequestRequest, GetRequestRequest, ListRequestsRequest
from blitz.v1.types_pb2 import Request
from blitz.words import Outcome, Remember
from blitzctl.commands.common import complete_requests, connect, examples, json_option, one_of
from blitzctl.connection.caller import new_key
from blitzctl.render.json import print_json, report
from blitzctl.render.requests import how_to_answer, request_text
from blitzctl.render.runs import age_of, workspace_label
from blitzctl.render.text import hint, out, paint, say

_LINES_IN_LIST = 20

_request_argument = click.argument("request_id", metavar="REQ", shell_complete=complete_requests)


@click.command(epilog=examples("blitz inbox", "blitz inbox req-2"))
@click.argument("request_id", metavar="[REQ]", required=False, shell_complete=complete_requests)
@json_option
def inbox(request_id: str | None, as_json: bool) -> None:
    """List the approvals and questions that wait for you.

    It covers every workspace. With REQ, it shows that one in full.
    """
    client = connect()
    if request_id:
        request = client.call(client.requests.GetRequest, GetRequestRequest(id=request_id)).request
        if as_json:
            print_json(request)
        else:
            out(_entry(request))
        return
    parts = client.stream(client.requests.ListRequests, ListRequestsRequest())
    requests = [request for part in parts for request in part.requests]
    if as_json:
        print_json(requests)
    else:
        out("\n\n".join(_entry(request, _LINES_IN_LIST) for request in requests) or "Nothing waits for you.")


@click.command(epilog=examples("blitz approve req-2", "blitz approve req-2 --always"))
@_request_argument
@one_of(
    "remember",
    {
        Remember.SESSION: "Also allow its like for the rest of the session.",
        Remember.ALWAYS: "Also allow its like in this workspace from now on.",
    },
)
@json_option
def approve(request_id: str, remember: str | None, as_json: bool) -> None:
    """Let a call go ahead. The first answer wins.

    --session and --always add the narrow rules that `blitz inbox` shows under the request.
    """
    if remember:
        client = connect()
        request = client.call(client.requests.GetRequest, GetRequestRequest(id=request_id)).request
        if request.rules and not request.outcome:
            always = remember == Remember.ALWAYS
            scope = f"in {request.workspace}" if always else f"for the rest of {request.session}"
            tell = hint if as_json else say
            tell(f"Allowing {', '.join(request.rules)} {scope}.")
    _close(AnswerRequestRequest(id=request_id, outcome=Outcome.APPROVED, remember=remember), as_json)


@click.command(epilog=examples('blitz deny req-2 --reason "use the staging database"'))
@_request_argument
@click.option("--reason", metavar="TEXT", default="", help="What to tell the agent.")
@json_option
def deny(request_id: str, reason: str, as_json: bool) -> None:
    """Refuse a call, or decline a question. The run goes on."""
    _close(AnswerRequestRequest(id=request_id, outcome=Outcome.DENIED, text=reason), as_json)


@click.command(epilog=examples('blitz answer req-3 "keep the old name"', "blitz answer req-3 2"))
@_request_argument
@click.argument("words", metavar="TEXT", nargs=-1, required=True)
@json_option
def answer(request_id: str, words: Sequence[str], as_json: bool) -> None:
    """Answer a question, in words or by an option's number."""
    _close(AnswerRequestRequest(id=request_id, outcome=Outcome.ANSWERED, text=" ".join(words)), as_json)


def _close(answer: AnswerRequestRequest, as_json: bool) -> None:
    answer.idempotency_key = new_key()
    client = connect()
    request = client.call(client.requests.AnswerRequest, answer).request
    report(request, f"{request.id} {request.outcome}. {request.run} goes on.", as_json)


def _entry(request: Request, max_lines: int | None = None) -> str:
    where = f"in {workspace_label(request.workspace)}, {age_of(request.created_at)} ago"
    foot = paint(f"{where}: {request.outcome or how_to_answer(request)}", "dim")
    return f"{request_text(request, max_lines)}\n  {foot}"
