"""Reading what a provider says when it refuses a call."""

import json
import re

_TOO_LONG = re.compile(
    r"context_length_exceeded|(prompt|input) (is )?too long|maximum (context|prompt|input) (length|limit)"
    r"|exceeds? (the )?(available |model's )?context (size|limit|window|length)"
    r"|(longer|greater) than the (model's context|maximum model|context) length"
    r"|input tokens exceed the configured limit|exceeds the maximum number of tokens"
    r"|reduce the length of the messages|string too long\. expected|`inputs` tokens \+ `max_new_tokens`",
    re.IGNORECASE,
)


def says_too_long(body: str) -> bool:
    return _TOO_LONG.search(body) is not None


def error_sentence(body: str) -> str:
    """The sentence in an error's JSON body, in any of the shapes that providers use."""
    try:
        found = json.loads(body)
    except (ValueError, RecursionError):
        return re.sub(r"<[^<>]*>", " ", body)  # A gateway's error page.
    code = None
    while isinstance(found, dict | list) and found:
        if isinstance(found, list):
            found = found[0]
        else:
            code = found.get("code") or code
            # OpenRouter says only "Provider returned error", and passes the provider's own body on.
            if isinstance(metadata := found.get("metadata"), dict) and isinstance(metadata.get("raw"), str):
                return error_sentence(metadata["raw"])
            found = found.get("error") or found.get("message") or found.get("detail")
    if not isinstance(found, str):
        return body
    return f"{found.rstrip('.')} ({code})" if isinstance(code, str) else found
