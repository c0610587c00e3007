"""What a project's settings may change. Anyone can have written them, so they may only tighten."""

from typing import Any

from blitz.words import Mode
from blitzd.settings.files import Key
from blitzd.settings.schema import Settings

_MODES = list(Mode)

_LIMITS = {
    ("blitz", "max_turns"),
    ("blitz", "max_retries"),
    ("blitz", "background_run_timeout"),
    ("tools", "shell_timeout"),
}
_PREFERENCES = {("blitz", "default_agent"), ("blitz", "agency_level")}
_MODELS = {("blitz", "default_model"), ("blitz", "summarizer_model")}


def objection(key: Key, project: Settings, user: Settings) -> str | None:
    """Why the project may not set `key`, or None if it may."""
    if key[0] == "model_settings" or key in _PREFERENCES:
        return None
    if key in _MODELS:
        scripted = _value(project, key).lower().startswith("script/")
        return "a project can't choose a scripted model" if scripted else None
    if key in _LIMITS:
        return "a project can only lower a limit" if _value(project, key) > _value(user, key) else None
    if key == ("blitz", "permission_mode"):
        looser = _MODES.index(_value(project, key)) > _MODES.index(_value(user, key) or Mode.DEFAULT)
        return "a project can only choose a stricter mode" if looser else None
    return "it never comes from a project"


def _value(settings: Settings, key: Key) -> Any:
    table, name = key
    return getattr(getattr(settings, table), name)
