"""What really went wrong, under the exception that litellm raises. Only the child imports this.

litellm reports a refused connection, and a bug of its own, as status 500, so the causes decide.
"""

import json
import re
import ssl
from collections.abc import Iterator, Sequence

import aiohttp
import httpx
import litellm.exceptions
import openai

from blitzd.models.route import RouteError, Trouble

_NOT_CONNECTED = (
    aiohttp.ClientConnectorError,
    aiohttp.ClientHttpProxyError,
    aiohttp.ConnectionTimeoutError,
    httpx.ConnectTimeout,
    httpx.ProxyError,
    ConnectionRefusedError,
)
_DISCONNECTED = (aiohttp.ClientError, httpx.TransportError, ConnectionError, TimeoutError)
_CLASS_NAMES = re.compile(r"litellm\.\w+: |\b\w+(Exception|Error)\b\s*[-:]\s*")


def diagnose(error: Exception, *, started: bool) -> RouteError:
    causes = list(_causes(error))
    too_long = any(isinstance(cause, litellm.exceptions.ContextWindowExceededError) for cause in causes)
    if response := _refusal(causes):
        trouble = Trouble.TOO_LONG if too_long else Trouble.STATUS
        detail = _message(response.text) if response.is_stream_consumed else _words(error)
        return RouteError(trouble, detail, response.status_code, response.headers.get("retry-after"))
    root = causes[-1]
    if too_long:
        return RouteError(Trouble.TOO_LONG, _words(root))
    for kinds, trouble in [
        (ssl.SSLCertVerificationError, Trouble.UNSENDABLE),
        (_NOT_CONNECTED, Trouble.UNREACHABLE),
        (_DISCONNECTED, Trouble.BROKEN),
    ]:
        if found := [cause for cause in causes if isinstance(cause, kinds)]:
            return RouteError(trouble, _words(found[-1]))
    in_stream = started or isinstance(error, litellm.exceptions.MidStreamFallbackError)
    return RouteError(Trouble.BROKEN if in_stream else Trouble.UNSENDABLE, _words(root))


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """From the outermost in."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _refusal(causes: Sequence[BaseException]) -> httpx.Response | None:
    """The provider's own answer. litellm's exceptions carry made-up ones."""
    for cause in reversed(causes):
        ours = type(cause).__module__ == litellm.exceptions.__name__
        if isinstance(cause, httpx.HTTPStatusError | openai.APIStatusError) and not ours:
            return cause.response
    return None


def _message(body: str) -> str:
    """The sentence in an error's JSON body, in any of the shapes that providers use."""
    try:
        found = json.loads(body)
    except ValueError:
        return re.sub(r"<[^>]*>", " ", body)
    code = None
    while isinstance(found, dict | list) and found:
        if isinstance(found, list):
            found = found[0]
        else:
            code = found.get("code") or code
            found = found.get("error") or found.get("message") or found.get("detail")
    if not isinstance(found, str):
        return body
    return f"{found.rstrip('.')} ({code})" if isinstance(code, str) else found


def _words(error: BaseException) -> str:
    return _message(_CLASS_NAMES.sub("", str(error).partition("\nTraceback")[0]))
