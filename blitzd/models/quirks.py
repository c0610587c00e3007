"""Where a server departs from its protocol, as learned from the requests that it refuses."""

import re
from collections.abc import Set
from enum import Enum, auto

from blitzd.models.route import ErrorKind, RouteError


class Quirk(Enum):
    NO_STREAM_OPTIONS = auto()
    ALTERNATING_ROLES = auto()
    """A user's message may follow only a reply, and not a tool's result."""
    SHORT_CALL_IDS = auto()
    NEEDS_REASONING = auto()
    """Every earlier reply must have `reasoning_content`."""
    REFUSES_REASONING = auto()
    NEEDS_SIGNATURES = auto()
    """Every earlier step must have a thought signature, even one that another model took."""
    NO_RESPONSES_API = auto()
    NO_EFFORT_WITH_TOOLS = auto()
    JSON_REPLIES = auto()
    """The model or its server can't do tool calls, so tools are told of in the prompt, and called in JSON."""
    NO_RESPONSE_FORMAT = auto()


_ROLE_ORDER = r"roles must alternate|unexpected role '\w+' after role|expected last role"
# A refusal teaches the first of these that it matches and that is not known yet.
_REFUSALS = [
    (r"stream_options|include_usage", Quirk.NO_STREAM_OPTIONS),
    (_ROLE_ORDER, Quirk.ALTERNATING_ROLES),
    # Some templates have no place for a tool's result at all.
    (_ROLE_ORDER, Quirk.JSON_REPLIES),
    (r"tool call ids? .{0,120}length (of )?9", Quirk.SHORT_CALL_IDS),
    (
        r"reasoning_content.{0,60}(must be passed back|is missing)|missing .?reasoning_content",
        Quirk.NEEDS_REASONING,
    ),
    (r"reasoning_content.{0,80}(unsupported|not permitted|not allowed)", Quirk.REFUSES_REASONING),
    (r"missing a .?thought_signature", Quirk.NEEDS_SIGNATURES),
    (r"tools with reasoning_effort are not supported", Quirk.NO_EFFORT_WITH_TOOLS),
    (r"does not support tools|requires --(jinja|enable-auto-tool-choice)", Quirk.JSON_REPLIES),
]
_SCHEMA_REFUSAL = re.compile(r"response_format|json.schema|grammar|guided|structured output", re.IGNORECASE)
_NO_SUCH_PATH = (404, 405, 501)
_PATH_REFUSAL = re.compile(
    r"(unknown|unsupported|invalid|no such) (url|path|route|endpoint)"
    r"|/responses|responses api|not implemented|only .{0,30}chat.completions",
    re.IGNORECASE,
)


def quirk_in(
    error: RouteError, known: Set[Quirk], *, used_responses: bool, used_schema: bool
) -> Quirk | None:
    """What a refusal teaches that is new. `used_responses`: the request went to a gateway's Responses API."""
    # llama.cpp answers a template's complaint with status 500, even in a stream.
    if error.kind not in (ErrorKind.STATUS, ErrorKind.BROKEN) or error.status in (401, 429):
        return None
    taught = [quirk for pattern, quirk in _REFUSALS if re.search(pattern, error.said, re.IGNORECASE)]
    if used_responses and (
        error.status in _NO_SUCH_PATH or (error.status and _PATH_REFUSAL.search(error.said))
    ):
        taught.append(Quirk.NO_RESPONSES_API)
    if used_schema and _SCHEMA_REFUSAL.search(error.said):
        taught.append(Quirk.NO_RESPONSE_FORMAT)
    return next((quirk for quirk in taught if quirk not in known), None)
