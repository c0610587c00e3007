"""The keys of an agent file, with their types and other spellings."""

import json
from collections.abc import Sequence
from difflib import get_close_matches
from functools import lru_cache
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, AliasChoices, BeforeValidator, ConfigDict, Field

from blitz.text import one_line
from blitz.words import Agency
from blitzd.library.agents.tool_lists import split_list
from blitzd.library.front_matter import Entry, UnreadableError
from blitzd.library.validation import AnyMode, by_key, snake_case, validated
from blitzd.settings.schema import AnyCase, Count, Duration, ModelSettings, Table

_MAX_WARNINGS = 10
SYNONYMS = {"default_model": "model", "allowed_tools": "tools", "agency": "agency_level"}
# Other products' keys that grant and withhold nothing.
_COSMETIC = {"color", "emoji", "icon", "version", "author", "license", "category", "tags", "examples"}
# Claude Code's keys that do something there and nothing here, and so get a warning.
_UNSUPPORTED = {"hooks", "mcp_servers", "memory", "initial_prompt"}
# To pass over a misspelling of one of these could give more rights than were asked for.
_RESTRICTING = ("tools", "allowed_tools", "disallowed_tools", "permission_mode")


def canonical(written: str) -> str:
    key = snake_case(written)
    return SYNONYMS.get(key, key)


def _schema(schema: dict[str, Any]) -> dict[str, Any]:
    # Slow to import, and few agents have custom tools.
    from jsonschema import Draft202012Validator, SchemaError

    try:
        json.dumps(schema, sort_keys=True, allow_nan=False)
        Draft202012Validator.check_schema(schema)
    except (TypeError, SchemaError) as error:
        raise ValueError(f"it is no JSON schema: {getattr(error, 'message', error)}") from error
    if schema.get("type", "object") != "object":
        raise ValueError("its type must be object")
    return schema


Words = Annotated[tuple[str, ...], BeforeValidator(split_list)]


class ToolKeys(Table):
    model_config = ConfigDict(extra="forbid")

    name: str = Field(pattern=r"^[A-Za-z][A-Za-z0-9_-]{0,63}$")
    description: str = ""
    parameters: Annotated[dict[str, Any], AfterValidator(_schema)] = Field(
        default_factory=dict,
        validation_alias=AliasChoices("parameters", "schema", "input_schema", "inputSchema"),
    )
    command: str = Field(min_length=1)
    timeout: Duration | None = None


class Keys(ModelSettings):
    name: str = ""
    display_name: str = ""
    description: str = ""
    tools: Words = ()
    disallowed_tools: Words = ()
    delegate_tools: Words = ()
    model: str = ""
    agency_level: Annotated[Agency | None, AnyCase] = None
    permission_mode: AnyMode = None
    max_turns: Count | None = None
    background: bool = False
    isolation: Annotated[Literal["none", "worktree"], AnyCase] = "none"
    persona: str = ""
    skills: Words = ()
    max_context_tokens: Annotated[Count, Field(ge=1024)] | None = None
    summarizer_model: str = ""
    env_allowlist: Words = ()
    custom_tools: tuple[ToolKeys, ...] = ()


# A window is a fact of the model, not a choice of the agent's.
KNOWN = [key for key in (*Keys.model_fields, *SYNONYMS) if key not in ("context_window", "input_media")]


def is_key(written: str) -> bool:
    key = snake_case(written[:60])
    if key == "examples":
        # Many a description has a line that begins so.
        return False
    return key in KNOWN or key in _COSMETIC or key in _UNSUPPORTED or _nearest(key) in _RESTRICTING


def read_keys(entries: Sequence[Entry], source: str) -> tuple[Keys, list[str]]:
    """The checked values, and a warning for each unknown key."""
    known, warnings = [], []
    for entry in entries:
        key = canonical(entry.key)
        if key in KNOWN:
            known.append(entry)
        elif key not in _COSMETIC:
            meant = _nearest(key[:60])
            unknown = f"unknown key {one_line(entry.key, 60)}"
            if meant in _RESTRICTING:
                raise UnreadableError(source, entry.line, f"{unknown}. Write {meant}, or remove it")
            advice = f" Did you mean {meant}?" if meant else ""
            warnings.append(f"{source}:{entry.line}: {unknown}.{advice}")
    found = by_key(known, source, canonical)
    # A bare `tools:` is an empty list, not an omitted one.
    given = {key: entry for key, entry in found.items() if entry.value is not None or key == "tools"}
    return validated(Keys, given, source), warnings[:_MAX_WARNINGS]


@lru_cache(maxsize=256)
def _nearest(key: str) -> str | None:
    return next(iter(get_close_matches(key, KNOWN, 1, 0.8)), None)
