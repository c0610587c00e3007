"""What a project's settings may change. Anyone can have written them, so untrusted they only tighten."""

from typing import Any

from blitz.words import Mode
from blitzd.settings.files import Key
from blitzd.settings.schema import Settings

_LIMITS = {
    ("blitz", "max_turns"),
    ("blitz", "max_retries"),
    ("blitz", "background_run_timeout"),
    ("tools", "shell_timeout"),
    ("tools", "check_timeout"),
    ("worktrees", "setup_timeout"),
    ("tools", "max_background_agents"),
    ("tools", "background_agent_timeout"),
    ("tools", "background_agent_max_turns"),
    ("tools", "background_agent_max_cost_usd"),
    ("sandbox", "max_memory_mib"),
    ("sandbox", "max_processes"),
    ("sandbox", "max_temp_mib"),
}
_HARMLESS = {
    ("blitz", "default_agent"),
    ("blitz", "agency_level"),
    ("agents", "as_tools"),
    ("permissions", "ask"),
    ("permissions", "deny"),
    ("sandbox", "enabled"),
}


def is_forbidden(key: Key, project: Settings) -> bool:
    """Whether no trust would let a project set this."""
    is_endpoint = key[0] == "providers" or (key[0] == "web" and key[-1].startswith("search"))
    return is_endpoint or (key == ("sandbox", "enabled") and not project.sandbox.enabled)


def loosens(key: Key, project: Settings, user: Settings) -> bool:
    """Whether this takes trust. A setting that is not known to be harmless does."""
    if key in _HARMLESS or (key[0] == "model_settings" and key[-1] not in ("max_tokens", "thinking_budget")):
        return False
    if key == ("blitz", "default_model"):
        # A script is a list of commands to run.
        return str(value_of(project, key)).lower().startswith("script/")
    if key in _LIMITS:
        own = value_of(user, key)
        return own is not None and value_of(project, key) > own
    if key == ("blitz", "permission_mode"):
        return Mode(value_of(project, key)).is_looser_than(value_of(user, key) or Mode.DEFAULT)
    if key == ("sandbox", "network"):
        asked, had = project.sandbox.network, user.sandbox.network
        fewer_hosts = isinstance(asked, tuple) and isinstance(had, tuple) and set(asked) <= set(had)
        return not (asked in ("off", had) or had == "on" or fewer_hosts)
    return True


def value_of(settings: Settings, key: Key) -> Any:
    table = getattr(settings, key[0])
    return getattr(table[key[1]] if len(key) == 3 else table, key[-1])
