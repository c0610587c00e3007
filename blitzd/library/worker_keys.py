"""The front matter of a worker's file."""

import json
import re
from collections.abc import Sequence
from difflib import get_close_matches
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, ValidationError

from blitz.text import one_line
from blitz.words import Mode
from blitzd.core.rules import LIMITS
from blitzd.library.agents import UnreadableError
from blitzd.library.front_matter import Entry, split
from blitzd.library.keys import canonical, snake_case
from blitzd.library.schedules import Schedule, zone_name
from blitzd.library.tool_lists import entries_of
from blitzd.settings.schema import Cap, Count, Duration, Rules, StricterRules, Table

# To YAML, a leading * is an alias and a leading @ is reserved.
_BARE_CRON = re.compile(r"^( *schedule *:)\s*([*@].*?)(\s+#.*)?$", re.IGNORECASE | re.MULTILINE)


def _schedule(text: str) -> str:
    Schedule.parse(text)
    return " ".join(text.split())


def _mode(value: object) -> object:
    return snake_case(value).replace("_", "-") if isinstance(value, str) else value


def _rules(value: object) -> list[str]:
    rules: list[str] = []
    for entry in entries_of(value):
        if entry in LIMITS and rules:
            rules[-1] += f" {entry}"
        else:
            rules.append(entry)
    return list(dict.fromkeys(rules))


class WorkerKeys(Table):
    name: str = ""
    description: str = ""
    schedule: Annotated[str, AfterValidator(_schedule)]
    timezone: Annotated[str, AfterValidator(zone_name)] | None = None
    agent: str | None = None
    model: str | None = None
    permission_mode: Annotated[Mode | None, BeforeValidator(_mode)] = None
    max_turns: Count | None = None
    timeout: Duration | None = None
    max_cost_usd: Cap | None = None
    allow: Annotated[Rules, BeforeValidator(_rules)] = ()
    ask: Annotated[StricterRules, BeforeValidator(_rules)] = ()
    deny: Annotated[StricterRules, BeforeValidator(_rules)] = ()
    worktree: bool = False
    base: str | None = None
    check: str | None = None


def read_worker_keys(text: str, source: str) -> tuple[WorkerKeys, str]:
    """The keys and the prompt. Raises UnreadableError."""
    quoted = _BARE_CRON.sub(lambda bare: f"{bare[1]} {json.dumps(bare[2])}", text, count=1)
    entries, body = split(quoted, source, lambda _: True)
    found = _by_key(entries, source)
    values = {key: entry.value for key, entry in found.items() if entry.value not in (None, "")}
    if "schedule" not in values:
        raise UnreadableError(
            source, 1, "it has no schedule. Put one between two lines of ---, like `schedule: every 2h`"
        )
    try:
        keys = WorkerKeys.model_validate(values)
    except ValidationError as error:
        fault = error.errors()[0]
        key = str(fault["loc"][0])
        cause = fault["msg"].removeprefix("Value error, ").replace("Input should", "it must")
        raise UnreadableError(source, found[key].line, one_line(f"bad {key}: {cause}", 300)) from error
    if keys.base and not keys.worktree:
        raise UnreadableError(source, found["base"].line, "base is for a worktree. Add `worktree: true`")
    if not body:
        raise UnreadableError(source, text.rstrip().count("\n") + 1, "it has no prompt. Write one below ---")
    # By its lines, since the quoting may have touched one that is in the prompt.
    return keys, "\n".join(text.rstrip().split("\n")[-1 - body.count("\n") :]).strip()


def _by_key(entries: Sequence[Entry], source: str) -> dict[str, Entry]:
    """Nobody watches a worker start, so an unknown key, which may be a misspelt limit, is an error."""
    found: dict[str, Entry] = {}
    for entry in entries:
        key = canonical(entry.key)
        if key in found:
            raise UnreadableError(source, entry.line, f"{key} is already set on line {found[key].line}")
        if key not in WorkerKeys.model_fields:
            meant = get_close_matches(key[:60], WorkerKeys.model_fields, 1)
            remedy = f"Write {meant[0]}, or remove it" if meant else "Remove it"
            raise UnreadableError(source, entry.line, f"unknown key {one_line(entry.key, 60)}. {remedy}")
        found[key] = entry
    return found
