"""From the text of an agent file to an Agent: its keys, their types and their other spellings."""

import json
import re
import unicodedata
from collections.abc import Sequence
from difflib import get_close_matches
from functools import lru_cache, partial
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, AliasChoices, BeforeValidator, ConfigDict, Field

from blitz.text import one_line, sendable
from blitz.words import Agency
from blitzd.fs.files import digest
from blitzd.library.agents.agent import Agent, CustomTool
from blitzd.library.agents.tool_lists import forbidden, granted, split_list
from blitzd.library.cache import BrokenFile
from blitzd.library.front_matter import (
    NAME_RULE,
    AnyMode,
    Entry,
    UnreadableError,
    as_name,
    by_key,
    decode,
    has_front_matter,
    is_name,
    snake_case,
    split,
    validated,
)
from blitzd.settings.schema import AnyCase, Count, Duration, ModelSettings, Table

_MAX_WARNINGS = 10
SYNONYMS = {"default_model": "model", "allowed_tools": "tools", "agency": "agency_level"}
# Other products' keys that have no effect on rights, and so are ignored without a warning.
_COSMETIC = {"color", "emoji", "icon", "version", "author", "license", "category", "tags", "examples"}
# Claude Code's keys that have an effect there but not here, and so get a warning.
_UNSUPPORTED = {"hooks", "mcp_servers", "memory", "initial_prompt"}
# A misspelling of these keys is an error, since ignoring it could give more rights than were meant.
_RESTRICTING = ("tools", "allowed_tools", "disallowed_tools", "permission_mode")
_EVERYTHING = {"inherit", "all", "*"}
_NAME_LINE = re.compile(r"^name: *[\"']?([\w. -]+)", re.MULTILINE)
_NOTES = {"readme", "license", "changelog", "contributing", "agents", "claude"}

Words = Annotated[tuple[str, ...], BeforeValidator(split_list)]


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


# The context window and input media are facts of the model, which an agent can't set.
KNOWN_KEYS = [key for key in (*Keys.model_fields, *SYNONYMS) if key not in ("context_window", "input_media")]


def is_key(written: str) -> bool:
    key = snake_case(written[:60])
    if key == "examples":
        # Descriptions often have a line that begins with "Examples:".
        return False
    return key in KNOWN_KEYS or key in _COSMETIC or key in _UNSUPPORTED or _nearest(key) in _RESTRICTING


def read_keys(entries: Sequence[Entry], source: str) -> tuple[Keys, list[str]]:
    """The checked values, and a warning for each unknown key."""
    known, warnings = [], []
    for entry in entries:
        key = canonical(entry.key)
        if key in KNOWN_KEYS:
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
    return next(iter(get_close_matches(key, KNOWN_KEYS, 1, 0.8)), None)


def parse_file(content: bytes, path: Path, *, foreign: bool) -> Agent | BrokenFile | None:
    """Parse an agent file. None for a README or the like."""
    text = ""
    is_note = path.name.lower().partition(".")[0] in _NOTES
    try:
        text = decode(content, str(path))
        return None if is_note and not has_front_matter(text) else parse_agent(text, path, foreign=foreign)
    except UnreadableError as error:
        return None if is_note and not text else BrokenFile(_likely_name(text, path), path, str(error))


# Made once, since FileCache keys its entries by the parse function.
parse_own = partial(parse_file, foreign=False)
parse_foreign = partial(parse_file, foreign=True)


def parse_agent(text: str, path: Path, *, foreign: bool) -> Agent:
    """Parse an agent, with no regard to trust. Raises UnreadableError."""
    source = sendable(str(path))
    if foreign and not has_front_matter(text):
        raise UnreadableError(source, 1, "it has no front matter. Begin it with a line of ---")
    entries, prompt = split(text, source, is_key)
    keys, warnings = read_keys(entries, source)
    name = as_name(keys.name or path.stem)
    if not is_name(name):
        line = next((entry.line for entry in entries if entry.key.lower() == "name"), None)
        raise UnreadableError(source, line, f"bad name {one_line(name, 70)!r}: {NAME_RULE}")

    tools, commands, problems = granted(keys.tools)
    lists_tools = "tools" in keys.model_fields_set
    inherits = bool(_EVERYTHING & set(tools)) or (foreign and not lists_tools)
    if inherits and len(tools) > 1:
        problems.append("inherit stands alone, so the other entries of tools are ignored.")
    disallowed, denied = forbidden(keys.disallowed_tools)
    handed = granted([entry for entry in keys.delegate_tools if "(" not in entry])[0]
    if any("(" in entry for entry in keys.delegate_tools):
        problems.append("an entry of delegate_tools that has a pattern grants nothing.")
    if not (inherits or lists_tools or keys.custom_tools or keys.skills):
        problems.append("it has no tools. List some under `tools`, or write `tools: []` to mean that.")

    model_keys = keys.model_fields_set & set(ModelSettings.model_fields)
    whole = f"{text.strip()}\n"
    return Agent(
        name=name,
        display_name=keys.display_name or keys.name or name,
        description=keys.description,
        source=source,
        text=whole,
        version=digest(unicodedata.normalize("NFC", whole).encode())[:12],
        prompt=prompt,
        tools=None if inherits else tools,
        commands=commands,
        disallowed_tools=disallowed,
        denied=denied,
        delegate_tools=("all",) if {"all", "*"} & set(handed) else handed,
        model=None if keys.model.lower() in ("", "inherit") else keys.model,
        agency=keys.agency_level,
        permission_mode=keys.permission_mode,
        max_turns=keys.max_turns,
        background=keys.background,
        isolation=keys.isolation == "worktree",
        model_settings=ModelSettings(**keys.model_dump(include=model_keys)),
        persona=keys.persona or None,
        skills=keys.skills,
        max_context_tokens=keys.max_context_tokens,
        summarizer_model=keys.summarizer_model or None,
        env_allowlist=keys.env_allowlist,
        custom_tools=_custom_tools(keys, source),
        warnings=(*warnings, *(f"{source}: {problem}" for problem in problems)),
    )


def _likely_name(text: str, path: Path) -> str:
    """The name that a file which can't be parsed was meant to have."""
    written = _NAME_LINE.search(text)
    return as_name(written[1] if written else sendable(path.stem))


def custom_tool_of(tool: ToolKeys) -> CustomTool:
    schema = json.dumps({"type": "object", "properties": {}, **tool.parameters}, separators=(",", ":"))
    return CustomTool(tool.name, sendable(tool.description), schema, sendable(tool.command), tool.timeout)


def _custom_tools(keys: Keys, source: str) -> tuple[CustomTool, ...]:
    tools: dict[str, CustomTool] = {}
    for tool in keys.custom_tools:
        if tool.name in tools:
            raise UnreadableError(source, None, f"two custom tools are named {tool.name}. Rename one")
        tools[tool.name] = custom_tool_of(tool)
    return tuple(tools.values())
