"""Parsing the tool lists of agent files, in Blitz's spelling and other products'."""

import re
from collections.abc import Sequence
from contextlib import suppress

from blitz.text import one_line, sendable
from blitzd.core.rules import check_rule

ALIASES = {
    "read": "read_file",
    "write": "create_file",
    "edit": "replace_in_file",
    "bash": "run_shell_command",
    "execute_command": "run_shell_command",
    "spawn_subagent": "invoke_agent",
    "save_memory": "remember",
}
_FOREIGN = {
    "ls": "list_files",
    "multiedit": "replace_in_file",
    "shell": "run_shell_command",
    "bashoutput": "manage_background_process",
    "killbash": "manage_background_process",
    "killshell": "manage_background_process",
    "task": "invoke_agent",
    "agent": "invoke_agent",
    "taskoutput": "task_output",
    "taskstop": "stop_task",
    "todowrite": "todo",
    "todoread": "todo",
    "askuserquestion": "ask_user_question",
    "exitplanmode": "exit_plan_mode",
    "webfetch": "web_fetch",
    "websearch": "web_search",
    "notebookread": "read_file",
    "notebookedit": "notebook_edit",
    "skill": "activate_skill",
    "listmcpresourcestool": "list_mcp_resources",
    "readmcpresourcetool": "read_mcp_resource",
}
# Tool names with no underscore. Any other such word is unknown, and is reported as it was written.
_ONE_WORD = {"glob", "grep", "todo", "lsp", "browser", "remember", "workspace", "memory", "inherit", "all"}
_SHELL = "run_shell_command"
# Whoever forbids Edit or Write does not expect another tool to do the same work.
_ALSO_FORBIDDEN = {
    "edit": ("write_function", "delete_snippet", "apply_patch", "notebook_edit"),
    "multiedit": ("write_function", "delete_snippet", "apply_patch", "notebook_edit"),
    "write": ("delete_file", "apply_patch", "notebook_edit", "generate_audio", "export_pdf", "export_docx"),
}
_RULE_KINDS = {
    _SHELL: "shell",
    "read_file": "read",
    "create_file": "write",
    "replace_in_file": "write",
    "invoke_agent": "agent",
    "web_fetch": "web",
}
_BRACKET_OR_SEPARATOR = re.compile(r"[()]|,|(?<!\s)\s++(?!\()")
_PATTERNED = re.compile(r"([^(]*)\((.*)\)", re.DOTALL)
_PATTERN = re.compile(r"""(?:"[^"]*"|'[^']*'|\{[^{}]*\}|[^,])+""")


def split_list(value: object) -> list[str]:
    """The list's entries, without duplicates."""
    return list(dict.fromkeys(entries_of(value)))


def entries_of(value: object) -> list[str]:
    """The entries of a list or a string, split at commas or spaces outside brackets."""
    if value is None:
        return []
    items = value if isinstance(value, list) else [value]
    if not all(isinstance(item, str) for item in items):
        raise ValueError("it must be a list of names")
    # YAML splits `[Bash(a, b)]` at the comma, so the items are joined and split again.
    text = sendable(", ".join(map(str, items)))
    entries, start, depth = [], 0, 0
    for mark in _BRACKET_OR_SEPARATOR.finditer(text):
        depth += {"(": 1, ")": -1}.get(mark[0], 0)
        if depth == 0 and mark[0] != ")":
            entries.append(text[start : mark.start()])
            start = mark.end()
    if depth:
        raise ValueError("its brackets don't match")
    return list(filter(None, map(str.strip, [*entries, text[start:]])))


def canonical_tool_name(written: str) -> str:
    if written.startswith("mcp__"):
        return written
    name = written.strip().lower()
    if ours := ALIASES.get(name) or _FOREIGN.get(name):
        return ours
    return name if name in _ONE_WORD or "_" in name else written


def granted(entries: Sequence[str]) -> tuple[tuple[str, ...], tuple[str, ...] | None, list[str]]:
    """The tool names, the shell patterns that commands are limited to, and warnings on useless entries."""
    names, commands, problems = [], [], []
    any_command = False
    for entry in entries:
        name, patterns = _parts(entry)
        if patterns is None:
            names.append(name)
            any_command |= name in (_SHELL, "workspace")
        elif name == _SHELL and (rules := _rules(name, patterns)):
            names.append(name)
            commands += [rule.removeprefix("shell(")[:-1] for rule in rules]
        else:
            why = "each pattern must be one command" if name == _SHELL else "only Bash takes a pattern"
            problems.append(f"{one_line(entry, 60)} grants nothing: {why}.")
    held_to = tuple(commands) if commands and not any_command else None
    return tuple(dict.fromkeys(names)), held_to, problems


def forbidden(entries: Sequence[str]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The tool names and the deny rules. A pattern that makes no rule takes the whole tool away."""
    names: list[str] = []
    denied: list[str] = []
    for entry in entries:
        name, patterns = _parts(entry)
        if patterns and (rules := _rules(name, patterns)):
            denied += rules
        else:
            names += [name, *_ALSO_FORBIDDEN.get(entry.partition("(")[0].lower(), ())]
    return tuple(dict.fromkeys(names)), tuple(denied)


def _parts(entry: str) -> tuple[str, list[str] | None]:
    if form := _PATTERNED.fullmatch(entry):
        return canonical_tool_name(form[1].strip()), [each.strip() for each in _PATTERN.findall(form[2])]
    return canonical_tool_name(entry), None


def _rules(name: str, patterns: Sequence[str]) -> list[str]:
    with suppress(KeyError, ValueError):
        return [check_rule(f"{_RULE_KINDS[name]}({pattern})") for pattern in patterns]
    return []
