"""Whether a command line has git change the files to another commit's."""

import re

from blitzd.policy.shell.parsing import parse_line
from blitzd.system.sandbox.switching import Switching

_SWITCHES = {
    "checkout",
    "switch",
    "merge",
    "pull",
    "rebase",
    "reset",
    "cherry-pick",
    "revert",
    "bisect",
    "am",
}
_RECORDS = {"commit", "add", "stash"}
_BRIEF = {"git", "cd", "echo", "printf", "true", "cat", "head", "tail", "ls", "grep", "sed", "touch", "tee"}
_MAX_TARGETS = 8


def switching_in(line: str) -> Switching | None:
    if not re.search(r"\bgit\b", line):
        return None
    parsed = parse_line(line)
    targets: list[str] = []
    switches = commits_after = False
    for words in ([word.text for word in part.arguments] for part in parsed.parts if part.name == "git"):
        commits_after |= switches and not _RECORDS.isdisjoint(words)
        if verb := next((word for word in words if word in _SWITCHES), None):
            switches = True
            targets += (word for word in words[words.index(verb) + 1 :] if not re.match(r"-.", word))
    is_brief = not parsed.unclear and all(part.passive or part.name in _BRIEF for part in parsed.parts)
    return Switching(line, targets[:_MAX_TARGETS], is_brief, commits_after) if switches else None
