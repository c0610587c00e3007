"""From the text of an agent file to an Agent."""

import json
import re
import unicodedata
from functools import partial
from pathlib import Path

from blitz.text import one_line, sendable
from blitzd.fs.files import digest
from blitzd.library.agents.agent import Agent, CustomTool
from blitzd.library.agents.keys import Keys, ToolKeys, is_key, read_keys
from blitzd.library.agents.tool_lists import forbidden, granted
from blitzd.library.cache import Broken
from blitzd.library.front_matter import UnreadableError, decode, has_front_matter, split
from blitzd.library.validation import NAME_RULE, as_name, is_name
from blitzd.settings.schema import ModelSettings

_EVERYTHING = {"inherit", "all", "*"}
_NAME_LINE = re.compile(r"^name: *[\"']?([\w. -]+)", re.MULTILINE)
_NOTES = {"readme", "license", "changelog", "contributing", "agents", "claude"}


def parse_file(content: bytes, path: Path, *, foreign: bool) -> Agent | Broken | None:
    """None for a README or the like."""
    text = ""
    is_note = path.name.lower().partition(".")[0] in _NOTES
    try:
        text = decode(content, str(path))
        return None if is_note and not has_front_matter(text) else parse_agent(text, path, foreign=foreign)
    except UnreadableError as error:
        return None if is_note and not text else Broken(_likely_name(text, path), path, str(error))


# Made once, since FileCache keeps a file's results apart by the function that parsed it.
parse_own = partial(parse_file, foreign=False)
parse_foreign = partial(parse_file, foreign=True)


def parse_agent(text: str, path: Path, *, foreign: bool) -> Agent:
    """The agent with all that it asks for. Raises UnreadableError."""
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
