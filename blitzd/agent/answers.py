"""A final answer that must be valid for a JSON Schema."""

import json
import re

from blitz.errors import UsageError
from blitz.text import sendable
from blitz.transport import MAX_SCHEMA_BYTES
from blitzd.core.json_schemas import fault_in, parse_schema

_FENCED = re.compile(r"^```\w*[ \t]*\n(.*?)\n```[ \t]*$", re.DOTALL | re.MULTILINE)


def checked_schema(text: str) -> str:
    """The schema on one line. Raises UsageError."""
    if len(text.encode()) > MAX_SCHEMA_BYTES:
        raise UsageError("the JSON Schema is over 256 KiB.")
    try:
        return json.dumps(parse_schema(text))
    except ValueError as error:
        raise UsageError(f"the JSON Schema is not valid: {error}.") from None


def schema_reminder(schema: str) -> str:
    return f"A program reads your final answer. It must be only JSON, valid for this JSON Schema:\n{schema}"


def valid_answer(answer: str, schema: str) -> tuple[str, str]:
    """The answer as JSON on one line, or else what is wrong with it. It may be in one code block."""
    blocks = _FENCED.findall(answer)
    try:
        value = json.loads(blocks[0] if len(blocks) == 1 else answer)
        written = sendable(json.dumps(value, ensure_ascii=False, allow_nan=False))
        fault = fault_in(json.loads(written), json.loads(schema), "the answer")
    except json.JSONDecodeError as error:
        return "", f"it is not JSON ({error})"
    except (ValueError, RecursionError) as error:
        return "", str(error)
    return ("", fault) if fault else (written, "")
