"""What really went wrong, under the exception that litellm raises. Only the child imports this.

litellm reports a refused connection, and a bug of its own, as status 500, so the causes decide.
"""

import os
import re
import socket
import ssl
from collections.abc import Iterator

import aiohttp
import httpx
import litellm.exceptions
import openai

from blitzd.models.error_bodies import error_sentence, says_too_long
from blitzd.models.route import RouteError, Trouble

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
_TROUBLES: list[tuple[tuple[type[Exception], ...], Trouble]] = [
    ((ssl.SSLCertVerificationError,), Trouble.UNSENDABLE),
    (_NOT_CONNECTED, Trouble.UNREACHABLE),
    (_DISCONNECTED, Trouble.BROKEN),
]
_CLASS_NAMES = re.compile(r"litellm\.\w+: |\b\w+(Exception|Error)\b\s*[-:]\s*")


def diagnose(error: Exception, *, started: bool) -> RouteError:
    chain = list(_chain(error))
    too_long = any(isinstance(each, litellm.exceptions.ContextWindowExceededError) for each in chain)
    # litellm's own exceptions inherit from the SDK's, but carry made-up responses.
    causes = [each for each in reversed(chain) if type(each).__module__ != litellm.exceptions.__name__]
    for cause in causes:
        if isinstance(cause, httpx.HTTPStatusError | openai.APIStatusError):
            answer = cause.response
            detail = error_sentence(answer.text) if answer.is_stream_consumed else _words(error)
            too_long |= answer.status_code != 429 and says_too_long(detail)
            trouble = Trouble.TOO_LONG if too_long else Trouble.STATUS
            return RouteError(trouble, detail, answer.status_code, answer.headers.get("retry-after"))
    if too_long:
        return RouteError(Trouble.TOO_LONG, _words(chain[-1]))
    for kinds, trouble in _TROUBLES:
        if found := [cause for cause in causes if isinstance(cause, kinds)]:
            return RouteError(trouble, _words(found[0]) or _words(found[-1]))
    in_stream = started or isinstance(error, litellm.exceptions.MidStreamFallbackError)
    return RouteError(
        Trouble.BROKEN if in_stream else Trouble.UNSENDABLE, _words(causes[-1] if causes else error)
    )


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    """From the outermost in."""
    seen = set()
    while error and not isinstance(error, StopAsyncIteration) and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _words(error: BaseException) -> str:
    if isinstance(error, ConnectionError) and error.errno:
        return os.strerror(error.errno)
    return error_sentence(_CLASS_NAMES.sub("", str(error).partition("\nTraceback")[0]))
