"""The keys of an agent file, with their types and other spellings."""

import json
import re
from collections.abc import Sequence
from difflib import get_close_matches
from functools import lru_cache
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, AliasChoices, BeforeValidator, ConfigDict, Field, ValidationError

from blitz.text import one_line
from blitz.words import Agency, Mode
from blitzd.library.agents import UnreadableError
from blitzd.library.front_matter import Entry
from blitzd.library.tool_lists import split_list
from blitzd.settings.schema import AnyCase, Count, Duration, ModelSettings, Table

NAME_RULE = "a name is up to 64 lower-case letters, digits, -, _ and ., and starts with a letter or digit"

_MOST_WARNINGS = 10
SYNONYMS = {"default_model": "model", "allowed_tools": "tools", "agency": "agency_level"}
# Other products' keys that grant and withhold nothing.
_COSMETIC = {"color", "emoji", "icon", "version", "author", "license", "category", "tags", "examples"}
# To pass over a misspelling of one of these could give more rights than were asked for.
_RESTRICTING = ("tools", "allowed_tools", "disallowed_tools", "permission_mode")


def is_name(name: str) -> bool:
    return bool(re.fullmatch(r"[a-z0-9][a-z0-9._-]{0,63}", name))


def snake_case(word: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|[- ]", "_", word.strip()).lower()


def canonical(written: str) -> str:
    key = snake_case(written)
    return SYNONYMS.get(key, key)


def _mode(value: object) -> object:
    word = snake_case(value).replace("_", "-") if isinstance(value, str) else value
    return "bypass" if word == "bypass-permissions" else word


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
    permission_mode: Annotated[Mode | None, BeforeValidator(_mode)] = None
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
KNOWN = [key for key in (*Keys.model_fields, *SYNONYMS) if key not in ("context_window", "takes")]


def is_key(written: str) -> bool:
    key = snake_case(written[:60])
    return key in KNOWN or key in _COSMETIC - {"examples"} or _nearest(key) in _RESTRICTING


def read_keys(entries: Sequence[Entry], source: str) -> tuple[Keys, list[str]]:
    """The checked values, and a warning for each unknown key."""
    found: dict[str, Entry] = {}
    warnings = []
    for entry in entries:
        key = canonical(entry.key)
        if key in found:
            raise UnreadableError(source, entry.line, f"{key} is already set on line {found[key].line}")
        if key in KNOWN:
            found[key] = entry
        elif key not in _COSMETIC:
            meant = _nearest(key[:60])
            unknown = f"unknown key {one_line(entry.key, 60)}"
            if meant in _RESTRICTING:
                raise UnreadableError(source, entry.line, f"{unknown}. Write {meant}, or remove it")
            warnings.append(f"{source}:{entry.line}: {unknown}.{f' Did you mean {meant}?' if meant else ''}")
    # A bare `tools:` is an empty list, not an omitted one.
    values = {key: entry.value for key, entry in found.items() if entry.value is not None or key == "tools"}
    try:
        return Keys.model_validate(values), warnings[:_MOST_WARNINGS]
    except ValidationError as error:
        line = found[str(error.errors()[0]["loc"][0])].line
        raise UnreadableError(source, line, one_line(cause_of(error), 300)) from error


def cause_of(error: ValidationError) -> str:
    fault = error.errors()[0]
    cause = fault["msg"].removeprefix("Value error, ").replace("Input should", "it must")
    return f"bad {'.'.join(map(str, fault['loc']))}: {cause}"


@lru_cache(maxsize=256)
def _nearest(key: str) -> str | None:
    return next(iter(get_close_matches(key, KNOWN, 1, 0.8)), None)
