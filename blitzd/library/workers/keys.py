"""The front matter of a worker's file."""

import json
import re
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator

from blitz.text import one_line
from blitzd.core.rules import LIMITS
from blitzd.library.agents.parsing import canonical
from blitzd.library.agents.tool_lists import entries_of
from blitzd.library.front_matter import (
    AnyMode,
    Entry,
    UnreadableError,
    by_key,
    front_and_body,
    validated,
    yaml_entries,
)
from blitzd.library.workers.schedules import Schedule, zone_name
from blitzd.settings.schema import Cap, Count, Duration, Rules, StricterRules, Table

# To YAML, a leading * is an alias and a leading @ is reserved.
_BARE_CRON = re.compile(r"^( *schedule *:\s*)([*@].*?)([ \t]+#.*)?$", re.IGNORECASE | re.MULTILINE)


def _schedule(text: str) -> str:
    Schedule.parse(text)
    return " ".join(text.split())


def _rules(value: object) -> list[str]:
    """Parse a list of rules. Lists split at spaces too, so a word such as `offline` rejoins its rule."""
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
    permission_mode: AnyMode = None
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
    front, prompt = front_and_body(text, source)
    front = _BARE_CRON.sub(lambda bare: f"{bare[1]} {json.dumps(bare[2])}", front, count=1)
    found = by_key(yaml_entries(front, source, lambda _: True), source, canonical)
    _refuse_unknown(found, source)
    given = {key: entry for key, entry in found.items() if entry.value not in (None, "")}
    if "schedule" not in given:
        raise UnreadableError(
            source, 1, "it has no schedule. Put one between two lines of ---, like `schedule: every 2h`"
        )
    keys = validated(WorkerKeys, given, source)
    if keys.base and not keys.worktree:
        raise UnreadableError(source, found["base"].line, "base is for a worktree. Add `worktree: true`")
    if not prompt:
        raise UnreadableError(source, text.rstrip().count("\n") + 1, "it has no prompt. Write one below ---")
    return keys, prompt


def _refuse_unknown(entries: Mapping[str, Entry], source: str) -> None:
    """Nobody watches a worker start, so an unknown key, which may be a misspelt limit, is an error."""
    for key, entry in entries.items():
        if key not in WorkerKeys.model_fields:
            meant = get_close_matches(key[:60], WorkerKeys.model_fields, 1)
            remedy = f"Write {meant[0]}, or remove it" if meant else "Remove it"
            raise UnreadableError(source, entry.line, f"unknown key {one_line(entry.key, 60)}. {remedy}")
