"""Claude Code's settings files: finding them, reading them, and spelling their rules as Blitz does."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from blitz.errors import UsageError
from blitz.text import sendable
from blitz.words import Layer, Mode, Verdict
from blitzd.core.rules import Rule
from blitzd.settings.files import read_text

PROJECT_FILES = (".claude/settings.json", ".claude/settings.local.json")
MODES = {
    Mode.DEFAULT: "default",
    Mode.PLAN: "plan",
    Mode.ACCEPT_EDITS: "acceptEdits",
    Mode.AUTO: "auto",
    Mode.DONT_ASK: "dontAsk",
    Mode.BYPASS: "bypassPermissions",
}
"""Claude Code's name for each permission mode."""

_FORM = re.compile(r"([^\s(]+)\s*(?:\((.*)\))?", re.DOTALL)
_PATH_RULES = {
    **dict.fromkeys(["read", "grep", "glob", "ls", "notebookread"], "read"),
    **dict.fromkeys(["edit", "write", "multiedit", "notebookedit"], "write"),
}
# Claude Code's tool name -> the Blitz rule for it, where Blitz's rules don't know the name.
_TOOLS = {
    "ls": "list_files",
    "multiedit": "write",
    "notebookread": "read(*.ipynb)",
    "notebookedit": "notebook_edit",
    "todowrite": "todo",
    "skill": "activate_skill",
    "askuserquestion": "ask_user_question",
    "exitplanmode": "exit_plan_mode",
}
_BY_PARAMETER = re.compile(r"(run_in_background|dangerouslyDisableSandbox|timeout|model|isolation):(?!\*$)")
_GUARDS = re.compile(r"\b(deny|ask|PreToolUse|UserPromptSubmit)\b", re.IGNORECASE)


class UnreadableGuardsError(UsageError):
    """A file that can't be read may hold denials, so no run may start until it is mended."""


@dataclass(frozen=True)
class SettingsFile:
    path: Path
    layer: Layer
    anchor: str = "."
    """Where a path pattern with one leading slash starts: the project, or the folder of the user's file."""

    def read(self) -> dict[str, Any]:
        """The file's object, which is empty if there is no file. Raises UsageError."""
        try:
            text = read_text(self.path)
        except UsageError as error:
            raise UnreadableGuardsError(str(error)) from error
        kind = UnreadableGuardsError if _GUARDS.search(text.replace("\0", "")) else UsageError
        try:
            document = json.loads(_plain_json(text) or "{}", object_pairs_hook=_merged)
        except (ValueError, RecursionError) as error:
            raise kind(f"{self.path} is not valid JSON: {error}. Mend that line.") from error
        if not isinstance(document, dict) or not all(
            isinstance(value_in(document, key) or {}, dict) for key in ("permissions", "hooks")
        ):
            raise kind(f'{self.path} must be an object like {{"permissions": {{"deny": […]}}}}. Mend it.')
        return document


def config_folder(env: Mapping[str, str]) -> Path:
    return Path(env.get("CLAUDE_CONFIG_DIR") or Path(env.get("HOME") or Path.home(), ".claude"))


def users_file(env: Mapping[str, str]) -> SettingsFile:
    return SettingsFile(config_folder(env) / "settings.json", Layer.USER, str(config_folder(env)))


def project_files(workspace: Path) -> Iterator[SettingsFile]:
    return (SettingsFile(workspace / name, Layer.PROJECT) for name in PROJECT_FILES)


def value_in(table: Mapping[str, Any], key: str) -> Any:
    """The key's value, in whatever letter case the key is written."""
    return next((table[written] for written in table if written.lower() == key.lower()), None)


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []


def translate_rule(entry: object, verdict: Verdict, source: str, anchor: str = ".") -> Rule:
    """Raises ValueError."""
    if not (isinstance(entry, str) and sendable(entry) == entry and (form := _FORM.fullmatch(entry.strip()))):
        raise ValueError("write it like Read(./notes/**) or Bash(git push *)")
    tool, pattern = form[1].lower(), (form[2] or "").strip()
    if pattern in ("", "*", "domain:*"):
        text = _TOOLS.get(tool, form[1])
    elif tool in _PATH_RULES:
        text = f"{_PATH_RULES[tool]}({_path_pattern(pattern, verdict, anchor)})"
    elif _BY_PARAMETER.match(pattern):
        raise ValueError("Blitz's rules can't match a tool's parameter")
    else:
        # A rule pasted from a web page may have non-breaking spaces, and would match no command.
        text = entry.replace("\u00a0", " ")
    return Rule.parse(text, verdict, source)


def _path_pattern(pattern: str, verdict: Verdict, anchor: str) -> str:
    if pattern.startswith("/"):
        return pattern[1:] if pattern.startswith("//") else anchor + pattern
    # In a deny or ask rule, `secrets/**` is such a folder at any depth.
    is_folder = re.fullmatch(r"(?!~/|\.\.?/|!|\*\*/)[^/]+/\*\*", pattern)
    return f"**/{pattern}" if is_folder and verdict is not Verdict.ALLOW else pattern


def _merged(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A key that is written twice, as after a careless merge, keeps the lists and objects of both."""
    table: dict[str, Any] = {}
    for key, value in pairs:
        earlier = table.get(key)
        if isinstance(earlier, list) and isinstance(value, list):
            earlier += value
        elif isinstance(earlier, dict) and isinstance(value, dict):
            table[key] = _merged([*earlier.items(), *value.items()])
        else:
            table[key] = value
    return table


def _plain_json(text: str) -> str:
    """Strip the comments and trailing commas that editors allow in settings. Line numbers don't change."""
    for extra in (r"//[^\n]*|/\*.*?\*/", r",(?=\s*[\]}])"):
        pattern = re.compile(rf'("(?:\\.|[^"\\])*")|{extra}', re.DOTALL)
        text = pattern.sub(lambda found: found[1] or "\n" * found[0].count("\n"), text)
    return text.rstrip()
