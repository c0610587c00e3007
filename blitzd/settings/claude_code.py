"""The deny and ask rules in Claude Code's settings. They only tighten, so they need no trust."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from blitz.errors import UsageError
from blitz.text import one_line, sendable
from blitz.words import Verdict
from blitzd.core.rules import Rule
from blitzd.settings.files import read_text

PROJECT_FILES = (".claude/settings.json", ".claude/settings.local.json")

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


def claude_code_rules(workspace: Path, env: Mapping[str, str]) -> tuple[list[Rule], list[str]]:
    """The rules, and a warning for each file or rule that can't be understood."""
    config_dir = Path(env.get("CLAUDE_CONFIG_DIR") or Path(env.get("HOME") or Path.home(), ".claude"))
    # A pattern with one leading slash starts from the project, or in the user's file from that file's folder.
    anchors = {config_dir / "settings.json": str(config_dir)} | {
        workspace / name: "." for name in PROJECT_FILES
    }
    rules, warnings = [], []
    for path, anchor in anchors.items():
        try:
            for verdict, entry in _entries(path):
                try:
                    rules.append(Rule.parse(_translated(entry, anchor), verdict, str(path)))
                except ValueError as error:
                    shown = one_line(sendable(str(entry)), 80)
                    warnings.append(f"{path}: the {verdict} rule {shown} has no effect here: {error}.")
        except UsageError as error:
            warnings.append(f"{error} Until then, its deny and ask rules have no effect.")
    return rules, warnings


def _entries(path: Path) -> Iterator[tuple[Verdict, object]]:
    try:
        document = json.loads(_plain_json(read_text(path)) or "{}")
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid JSON: {error}. Mend that line.") from error
    permissions = (document.get("permissions") or {}) if isinstance(document, dict) else None
    if not isinstance(permissions, dict):
        raise UsageError(f'{path} must be an object like {{"permissions": {{"deny": […]}}}}. Mend it.')
    for verdict in (Verdict.DENY, Verdict.ASK):
        listed = permissions.get(verdict) or []
        yield from ((verdict, entry) for entry in (listed if isinstance(listed, list) else [listed]))


def _plain_json(text: str) -> str:
    """Strip the comments and trailing commas that editors allow in settings. Line numbers don't change."""
    for extra in (r"//[^\n]*|/\*.*?\*/", r",(?=\s*[\]}])"):
        pattern = re.compile(rf'("(?:\\.|[^"\\])*")|{extra}', re.DOTALL)
        text = pattern.sub(lambda found: found[1] or "\n" * found[0].count("\n"), text)
    return text.rstrip()


def _translated(entry: object, anchor: str) -> str:
    """The rule as Blitz writes it. Raises ValueError."""
    if not (isinstance(entry, str) and sendable(entry) == entry and (form := _FORM.fullmatch(entry.strip()))):
        raise ValueError("write it like Read(./notes/**) or Bash(git push *)")
    tool, pattern = form[1].lower(), (form[2] or "").strip()
    if pattern in ("", "*", "domain:*"):
        return _TOOLS.get(tool, form[1])
    if tool in _PATH_RULES:
        if pattern.startswith("/"):
            pattern = pattern[1:] if pattern.startswith("//") else anchor + pattern
        elif re.fullmatch(r"(?!~/|\.\.?/|!|\*\*/)[^/]+/\*\*", pattern):
            # In a deny or ask rule, `secrets/**` is such a folder at any depth.
            pattern = f"**/{pattern}"
        return f"{_PATH_RULES[tool]}({pattern})"
    if _BY_PARAMETER.match(pattern):
        raise ValueError("Blitz's rules can't match a tool's parameter")
    # A rule pasted from a web page may have non-breaking spaces, and would match no command.
    return entry.replace("\u00a0", " ")
