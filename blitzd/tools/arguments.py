"""Taking the names of tools and arguments that models have learned in other agents."""

import json
import re
import shlex
from collections.abc import Callable, Container
from contextlib import suppress
from typing import Any

from blitzd.core.errors import ToolError
from blitzd.core.model import APPEND
from blitzd.library.agents.tool_lists import canonical_tool_name

Arguments = dict[str, Any]

_TOOLS = {
    "read_file": "view_file open_file cat",
    "create_file": f"write_file write_to_file {APPEND}",
    "replace_in_file": "edit_file str_replace search_replace replace_string_in_file replace",
    "run_shell_command": "run_command exec_command shell_command run_terminal_cmd run_in_terminal",
    "list_files": "list_dir list_directory",
    "grep": "grep_search search_file_content search_files",
}
_TOOL_ALIASES = {alias: name for name, aliases in _TOOLS.items() for alias in aliases.split()}

# Our name -> others for it, in lower case and with no underscores. A tool takes those of its own fields.
_FIELDS = {
    "path": "filepath file filename targetfile absolutepath relativepath directory dir dirpath folder",
    "old_text": "oldstring oldstr old oldcontent search find",
    "new_text": "newstring newstr new newcontent replace replacement",
    "text": "oldtext oldstring oldstr snippet",
    "content": "contents filetext filecontent text",
    "command": "cmd commandline script",
    "background": "runinbackground isbackground",
    "pattern": "regex query globpattern",
    "glob": "include filepattern includepattern",
    "offset": "startline linestart",
    "limit": "headlimit maxresults numlines",
    "ignore_case": "-i caseinsensitive",
    "context": "-C contextlines",
    "before": "-B beforecontext",
    "after": "-A aftercontext",
    "files_only": "-l fileswithmatches namesonly",
    "literal": "-F fixedstrings",
    "patch": "input diff patchtext",
    "agent_name": "subagenttype agent",
    "items": "todos",
}
_REMARKS = {
    "description",
    "explanation",
    "reason",
    "justification",
    "instruction",
    "thought",
    "-n",
    "linenumbers",
}
"""Arguments that ask for nothing: a note to the user, or what is done anyway."""

_NUMBER = re.compile(r"[0-9]{1,12}")
_SHELL_OPERATORS = {"&&", "||", "|", ";", ">", ">>", "<", "2>&1", "&"}
# `timeout` is in seconds for some agents and in milliseconds for others. In doubt, the longer wait is safe.
_MAX_TIMEOUT_IN_SECONDS = 3600
_FILE_TYPES = {
    "py": "py,pyi",
    "python": "py,pyi",
    "js": "js,jsx,mjs,cjs",
    "ts": "ts,tsx",
    "rust": "rs",
    "c": "c,h",
    "cpp": "cpp,cc,cxx,hpp,h",
    "ruby": "rb",
    "yaml": "yaml,yml",
    "markdown": "md",
}


def tool_name(written: str, held: Container[str]) -> str:
    """Our name for the tool that a model means."""
    if written in held:
        return written
    name = written.removeprefix("functions.").removeprefix("default_api.")
    if name not in held:
        name = (
            name.lower()
            if name.lower() in held
            else _TOOL_ALIASES.get(name.lower()) or canonical_tool_name(name)
        )
    return name


def in_our_words(tool: str, fields: dict[str, bool], given: Arguments) -> Arguments:
    """`fields` has the tool's fields, and whether each is a list. Raises ToolError for what is ambiguous.

    An unknown argument is kept, so that the call is refused: it may have asked for something.
    """
    ours = {alias: name for name in fields for alias in _FIELDS.get(name, "").split()}
    ours |= {_plain(name): name for name in fields}
    taken: Arguments = {}
    for written, value in given.items():
        name = ours.get(_plain(written), _plain(written) if _plain(written) in _CONVERTED else written)
        if value is not None and (name in fields or _plain(name) not in _REMARKS):
            _put(taken, name, _as_list(value) if fields.get(name) else value)
    if convert := _CONVERSIONS.get(tool):
        convert(taken)
    return taken


def _plain(name: str) -> str:
    return name if name.startswith("-") else name.lower().replace("_", "")


def _put(arguments: Arguments, name: str, value: object) -> None:
    if arguments.setdefault(name, value) != value:
        raise ToolError(f"Nothing was run. {name} is given twice, under different names. Give it once.")


def _as_list(value: object) -> object:
    if not isinstance(value, str):
        return value
    with suppress(ValueError, RecursionError):
        if isinstance(parsed := json.loads(value), list):
            return parsed
    return [value]


def _number(arguments: Arguments, name: str) -> int | None:
    """Take the argument out, if it is a whole number."""
    return int(arguments.pop(name)) if _NUMBER.fullmatch(str(arguments.get(name))) else None


def _for_shell(arguments: Arguments) -> None:
    words = arguments.get("command")
    if isinstance(words, list) and words and all(isinstance(word, str) for word in words):
        if len(words) > 1 and (" " in words[0] or _SHELL_OPERATORS.intersection(words)):
            raise ToolError(
                "Nothing was run. That list could be read in several ways. Give command as one string."
            )
        is_wrapped = len(words) == 3 and words[0] == "bash" and words[1] in ("-c", "-lc")
        arguments["command"] = words[-1] if is_wrapped or len(words) == 1 else shlex.join(words)
    if timeout := _number(arguments, "timeout"):
        _put(arguments, "timeout_seconds", timeout if timeout <= _MAX_TIMEOUT_IN_SECONDS else timeout / 1000)
    if milliseconds := _number(arguments, "timeoutms"):
        _put(arguments, "timeout_seconds", milliseconds / 1000)
    for name in ("workdir", "cwd"):
        if isinstance(folder := arguments.get(name), str) and isinstance(arguments.get("command"), str):
            del arguments[name]
            if folder not in ("", "."):
                arguments["command"] = f"cd {shlex.quote(folder)} || exit\n{arguments['command']}"


def _for_read(arguments: Arguments) -> None:
    if arguments.get("endline") == -1:
        del arguments["endline"]
    if _NUMBER.fullmatch(str(first := arguments.get("offset", 1))) and (
        last := _number(arguments, "endline")
    ):
        _put(arguments, "limit", last - max(int(first), 1) + 1)


def _for_grep(arguments: Arguments) -> None:
    if isinstance(arguments.get("casesensitive"), bool):
        _put(arguments, "ignore_case", not arguments.pop("casesensitive"))
    if arguments.get("outputmode") in ("content", "files_with_matches"):
        _put(arguments, "files_only", arguments.pop("outputmode") != "content")
    if isinstance(kind := arguments.get("type"), str) and kind.isalnum() and "glob" not in arguments:
        endings = _FILE_TYPES.get(arguments.pop("type"), kind)
        arguments["glob"] = f"*.{{{endings}}}" if "," in endings else f"*.{endings}"


def _for_glob(arguments: Arguments) -> None:
    if isinstance(pattern := arguments.get("pattern"), str) and isinstance(arguments.get("path"), str):
        folder = arguments.pop("path").rstrip("/")
        if folder not in ("", ".") and not pattern.startswith(("/", f"{folder}/")):
            arguments["pattern"] = f"{folder}/{pattern}" if "/" in pattern else f"{folder}/**/{pattern}"


_CONVERTED = {"timeoutms", "endline", "casesensitive", "outputmode"}
_CONVERSIONS: dict[str, Callable[[Arguments], None]] = {
    "run_shell_command": _for_shell,
    "read_file": _for_read,
    "grep": _for_grep,
    "glob": _for_glob,
}
