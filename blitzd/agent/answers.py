"""A final answer that must be valid for a JSON Schema."""

import json
import re
from decimal import Decimal
from typing import Any, NoReturn

from blitz.errors import UsageError
from blitz.transport import MAX_SCHEMA_BYTES
from blitzd.core.json_schemas import fault_in, parse_schema

_MAX_DIGITS = 100
_UNPRINTABLE = re.compile("[\x7f-\x9f\u200b-\u200f\u2028-\u202e\u2066-\u2069]")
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
    """The answer's JSON, or else what is wrong with it. It may be in one code block."""
    blocks = _FENCED.findall(answer)
    written = (blocks[0] if len(blocks) == 1 else answer).strip()
    try:
        fault = fault_in(_exactly(written), _exactly(schema), "the answer")
    except json.JSONDecodeError as error:
        return "", f"it is not JSON ({error})"
    except (ValueError, ArithmeticError, RecursionError) as error:
        return "", str(error)
    # A terminal is shown these characters escaped, in a way that JSON does not know.
    return ("", fault) if fault else (_UNPRINTABLE.sub(lambda found: json.dumps(found[0])[1:-1], written), "")


def _exactly(text: str) -> Any:
    """With binary floats, 19.99 would be no multiple of 0.01."""
    return json.loads(text, parse_float=_number, parse_constant=_refuse)


def _number(written: str) -> Decimal | int:
    number = Decimal(written)
    return int(number) if number.adjusted() < _MAX_DIGITS and number == number.to_integral() else number


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not JSON")
