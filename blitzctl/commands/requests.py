"""What waits for a person: `inbox`, `approve`, `deny` and `answer`."""

from collections.abc import Sequence

import click

from blitz.errors import BlitzError
from blitz.v1.request_service_pb2 import AnswerRequestRequest, GetRequestRequest, ListRequestsRequest
from blitz.v1.types_pb2 import Request
from blitz.words import Outcome, Remember
from blitzctl.commands.common import complete_requests, connect, examples, json_option, one_of
from blitzctl.connection.caller import new_key
from blitzctl.exits import DONE, FAILED
from blitzctl.render.json import print_json
from blitzctl.render.requests import how_to_answer, request_text
from blitzctl.render.runs import age_of, workspace_label
from blitzctl.render.text import hint, out, paint, print_error, say

_LINES_IN_LIST = 20

_request_argument = click.argument("request_id", metavar="REQ", shell_complete=complete_requests)
_requests_argument = click.argument(
    "request_ids", metavar="REQ...", nargs=-1, required=True, shell_complete=complete_requests
)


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


@click.command(epilog=examples("blitz approve req-2 req-3", "blitz approve req-2 --always"))
@_requests_argument
@one_of(
    "remember",
    {
        Remember.SESSION: "Also allow its like for the rest of the session.",
        Remember.ALWAYS: "Also allow its like in this workspace from now on.",
        Remember.EDITS: "Also allow all edits in this session.",
    },
)
@json_option
def approve(request_ids: Sequence[str], remember: str | None, as_json: bool) -> int:
    """Let calls go ahead. The first answer wins.

    --session and --always add the narrow rules that `blitz inbox` shows under the request. Other waiting
    requests that those rules cover go ahead too.
    """
    return _close(request_ids, AnswerRequestRequest(outcome=Outcome.APPROVED, remember=remember), as_json)


@click.command(
    epilog=examples("blitz deny req-2 req-3", 'blitz deny req-2 --reason "use the staging database"')
)
@_requests_argument
@click.option("--reason", metavar="TEXT", default="", help="What to tell the agent.")
@json_option
def deny(request_ids: Sequence[str], reason: str, as_json: bool) -> int:
    """Refuse calls, or decline questions. The runs go on.

    A change that waits to land leaves the queue, or with --reason goes back to its agent.
    """
    return _close(request_ids, AnswerRequestRequest(outcome=Outcome.DENIED, text=reason), as_json)


@click.command(epilog=examples('blitz answer req-3 "keep the old name"', "blitz answer req-3 2"))
@_request_argument
@click.argument("words", metavar="TEXT", nargs=-1, required=True)
@json_option
def answer(request_id: str, words: Sequence[str], as_json: bool) -> int:
    """Answer a question, in words or by an option's number."""
    return _close([request_id], AnswerRequestRequest(outcome=Outcome.ANSWERED, text=" ".join(words)), as_json)


def _close(ids: Sequence[str], answer: AnswerRequestRequest, as_json: bool) -> int:
    """An unknown id answers none. Otherwise one that can't be answered is left, and the rest go on."""
    client, tell = connect(), hint if as_json else say

    def get(request: str) -> Request:
        return client.call(client.requests.GetRequest, GetRequestRequest(id=request)).request

    asked, closed = [get(each) for each in dict.fromkeys(ids)], dict[str, Request]()
    for request in (request for request in asked if request.id not in closed):
        can_remember = request.is_edit if answer.remember == Remember.EDITS else request.rules
        if answer.remember and can_remember and not request.outcome:
            tell(_allowing(request, answer.remember))
        answer.id, answer.idempotency_key = request.id, new_key()
        try:
            response = client.call(client.requests.AnswerRequest, answer)
        except BlitzError as error:
            if len(asked) == 1:
                raise
            print_error(str(error))
            continue
        for each in (response.request, *map(get, response.settled)):
            closed[each.id] = each
            if not as_json:
                why = "" if each.id == request.id else " by that rule"
                say(f"{each.id} {each.outcome}{why}. {_consequence(each, answer)}")
    if as_json:
        print_json(list(closed.values()) if len(ids) > 1 else closed[asked[0].id])
    return DONE if all(request.id in closed for request in asked) else FAILED


def _allowing(request: Request, remember: str) -> str:
    if remember == Remember.EDITS:
        return "Allowing all edits in this session."
    scope = f"in {request.workspace}" if remember == Remember.ALWAYS else f"for the rest of {request.session}"
    return f"Allowing {', '.join(request.rules)} {scope}."


def _entry(request: Request, max_lines: int | None = None) -> str:
    where = f"in {workspace_label(request.workspace)}, {age_of(request.created_at)} ago"
    foot = paint(f"{where}: {request.outcome or how_to_answer(request)}", "dim")
    return f"{request_text(request, max_lines)}\n  {foot}"


def _consequence(request: Request, answer: AnswerRequestRequest) -> str:
    if request.tool != "land":
        return f"{request.run} goes on."
    if request.outcome == Outcome.APPROVED:
        return "The change joins the landing queue."
    return "The change goes back to its agent." if answer.text else "The change stays in its worktree."
