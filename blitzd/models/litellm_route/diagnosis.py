"""What really went wrong, under the exception that litellm raises. Only the child imports this.

litellm reports a refused connection, and a bug of its own, as status 500, so the causes decide.
"""

import json
import os
import re
import socket
import ssl
from collections.abc import Iterator
from http import HTTPStatus

import aiohttp
import httpx
import litellm.exceptions
import openai

from blitzd.models.provider_errors import error_sentence, http_error, stream_error
from blitzd.models.route import ErrorKind, RouteError

_NOT_CONNECTED = (
    aiohttp.ClientConnectorError,
    aiohttp.ClientHttpProxyError,
    aiohttp.ConnectionTimeoutError,
    httpx.ConnectTimeout,
    httpx.ProxyError,
    ConnectionRefusedError,
    socket.gaierror,
)
_DISCONNECTED = (
    aiohttp.ClientError,
    httpx.TransportError,
    openai.APIConnectionError,
    ConnectionError,
    TimeoutError,
)
_CONNECTION_ERRORS: list[tuple[tuple[type[Exception], ...], ErrorKind]] = [
    ((ssl.SSLCertVerificationError,), ErrorKind.UNSENDABLE),
    (_NOT_CONNECTED, ErrorKind.UNREACHABLE),
    (_DISCONNECTED, ErrorKind.BROKEN),
]
_CLASS_NAMES = re.compile(r"litellm\.\w+: |\b\w+(Exception|Error)\b\s*[-:]\s*")


def diagnose(error: Exception, *, after_output: bool = False) -> RouteError:
    chain = list(_chain(error))
    found = _from_chain(chain, after_output)
    if any(isinstance(each, litellm.exceptions.ContextWindowExceededError) for each in chain):
        found.kind = ErrorKind.TOO_LONG
    return found


def _from_chain(chain: list[BaseException], after_output: bool) -> RouteError:
    # litellm's own exceptions inherit from the SDK's, but carry made-up responses.
    causes = [each for each in reversed(chain) if type(each).__module__ != litellm.exceptions.__name__]
    for cause in causes:
        if isinstance(cause, httpx.HTTPStatusError | openai.APIStatusError):
            answer = cause.response
            body = answer.text if answer.is_stream_consumed else _describe(chain[0])
            return http_error(answer.status_code, body, answer.headers)
    for classes, kind in _CONNECTION_ERRORS:
        if found := [cause for cause in causes if isinstance(cause, classes)]:
            return RouteError(kind, _describe(found[0]) or _describe(found[-1]))
    # An error event of a stream is kept as the exception's body, or for some providers only as text.
    events = [event for each in chain if isinstance(event := getattr(each, "body", None), dict)]
    detail = _describe(causes[-1] if causes else chain[-1])
    # Bedrock's status for a stream that broke off, which litellm turns into a bad request.
    if any(getattr(cause, "status_code", 0) == HTTPStatus.FAILED_DEPENDENCY for cause in causes):
        return RouteError(ErrorKind.BROKEN, detail)
    if events or after_output or isinstance(chain[0], litellm.exceptions.MidStreamFallbackError):
        body = json.dumps(events[-1], default=str) if events else detail
        return stream_error(body, after_output=after_output, status=getattr(chain[0], "status_code", 0))
    return RouteError(ErrorKind.UNSENDABLE, detail)


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    """The exception and its causes, outermost first."""
    seen = set()
    while error and not isinstance(error, StopAsyncIteration) and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__ or getattr(error, "original_exception", None)


def _describe(error: BaseException) -> str:
    if isinstance(error, ConnectionError) and error.errno:
        return os.strerror(error.errno)
    return error_sentence(_CLASS_NAMES.sub("", str(error).partition("\nTraceback")[0]))
