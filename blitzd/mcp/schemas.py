"""Adapting an MCP tool's schema for providers, since a schema that they refuse would fail the run."""

import json
import re
from functools import lru_cache
from typing import Any

_MAX_BYTES = 32 * 1024
_PROPERTY = re.compile(r"[A-Za-z0-9_.-]{1,64}")
_CHOICES = ("anyOf", "oneOf", "allOf")
_SCHEMAS = (*_CHOICES, "items", "prefixItems", "additionalProperties", "not")
_NAMED_SCHEMAS = ("properties", "$defs", "definitions")


@lru_cache(512)
def fitted_schema(written: str) -> str:
    """Adapt a schema, from JSON text to JSON text. Call it in a thread. Raises ValueError."""
    from jsonschema import Draft202012Validator, FormatChecker, SchemaError

    if len(written) > _MAX_BYTES:
        raise ValueError(f"its schema is over {_MAX_BYTES >> 10} KiB")
    try:
        schema = _as_object(_modern(json.loads(written)))
        # Regular expressions are in JavaScript's dialect, so they are left for the server to check.
        Draft202012Validator.check_schema(schema, format_checker=FormatChecker(()))
    except (SchemaError, RecursionError, AttributeError, TypeError):
        raise ValueError("its schema is not valid") from None
    if not all(map(_PROPERTY.fullmatch, schema["properties"])):
        raise ValueError("providers refuse the name of one of its arguments")
    return json.dumps(schema, separators=(",", ":"), allow_nan=False)


def _modern(node: Any) -> Any:
    """The schema without what only older drafts allow, and with the `items` that OpenAI needs in an array."""
    if isinstance(node, list):
        return [*map(_modern, node)]
    if not isinstance(node, dict):
        return node
    schema = {}
    for key, value in node.items():
        is_old_flag = key in ("required", "exclusiveMinimum", "exclusiveMaximum") and isinstance(value, bool)
        if key in _NAMED_SCHEMAS:
            schema[key] = {name: _modern(each) for name, each in (value or {}).items()}
        elif not (key in ("$schema", "$id") or is_old_flag or (value is None and key != "const")):
            schema[key] = _modern(value) if key in _SCHEMAS else value
    if isinstance(schema.get("items"), list):
        schema["items"] = {"anyOf": schema["items"]} if schema["items"] else {}
    if "array" in schema.get("type", ()):
        schema.setdefault("items", {})
    return schema


def _as_object(schema: dict[str, Any]) -> dict[str, Any]:
    """Providers take no anyOf, oneOf or allOf at the top level, so the branches' properties are merged."""
    properties = schema.get("properties", {})
    for key in _CHOICES:
        for branch in schema.get(key, ()):
            properties = {**branch.get("properties", {}), **properties}
    kept = {key: value for key, value in schema.items() if key not in (*_CHOICES, "enum", "not")}
    return {**kept, "type": "object", "properties": properties}
