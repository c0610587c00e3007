"""Git's command lines: which only read, which print the content of files, and which switch commits."""

import re
from collections.abc import Callable

from blitzd.policy.shell.options import Flags, Options, Parsed, Words
from blitzd.policy.shell.parser import parse_line
from blitzd.sandbox.git import SwitchRequest

_HARMLESS_GLOBALS = "no-pager no-optional-locks literal-pathspecs no-replace-objects no-lazy-fetch no-advice"
GLOBALS = Options(
    "pPC:c:",
    f"{_HARMLESS_GLOBALS} paginate bare git-dir= work-tree= namespace= config-env= attr-source= exec-path "
    "glob-pathspecs noglob-pathspecs icase-pathspecs version help",
)

_SIDE_EFFECT_FLAGS = Flags(long="output ext-diff textconv filters show-signature open-files-in-pager help")
_LISTING = "list contains no-contains merged no-merged points-at= sort= format= color no-color column"
# Options of log, diff and show with which no line of a file is printed.
_SUMMARY = r"--(stat|shortstat|numstat|name-only|name-status|no-patch|quiet)(=.*)?|-s"
_NEUTRAL = (
    r"--|-n?\d*|--(oneline|graph|all|decorate|reverse|cached|staged|follow|first-parent|(no-)?merges"
    r"|(no-)?color|format|pretty|date|since|until|author|grep|max-count|abbrev-commit|diff-filter)(=.*)?"
)

_NAMES_ONLY = (
    "rev-parse rev-list ls-files ls-tree merge-base describe name-rev shortlog show-ref for-each-ref "
    "check-ignore check-attr count-objects cherry version"
)
_CONTENT = "status log diff show blame annotate cat-file diff-tree diff-index diff-files range-diff"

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


def _lists(options: Options, *, patterns_with: str) -> Callable[[Words], bool]:
    """For branch and tag, where an operand is a name to create unless an option says otherwise."""

    def check(words: Words) -> bool:
        parsed = options.parse(words)
        if parsed is None or any(word.may_start_with("-") for word in parsed.operands):
            return False
        return not parsed.operands or parsed.has(patterns_with)

    return check


def _verb(*verbs: str, bare: bool = False) -> Callable[[Words], bool]:
    """Checks that the first word is one of `verbs`. `bare` is the result if there are no words."""
    return lambda words: (words[0].literal and words[0].text in verbs) if words else bare


def _config(words: Words) -> bool:
    long = "get get-all get-regexp list global local system show-origin show-scope name-only bool int"
    parsed = Options("lz", long).parse(words)
    if parsed is None or any(word.may_start_with("-") for word in parsed.operands):
        return False
    if parsed.has("get get-all get-regexp list l") or _verb("get", "list")(words):
        return True
    return len(parsed.operands) == 1 and parsed.operands[0].literal and "." in parsed.operands[0].text


def _remote(words: Words) -> bool:
    parsed = Options("v", "verbose").parse(words)
    return parsed is not None and _verb("get-url", bare=True)(parsed.operands)


def _symbolic_ref(words: Words) -> bool:
    parsed = Options("q", "short quiet").parse(words)
    return parsed is not None and len(parsed.operands) == 1 and parsed.operands[0].literal


def _reflog(words: Words) -> bool:
    return all(word.literal and word.text not in ("expire", "delete", "drop", "write") for word in words)


def _only(pattern: str, words: Words) -> bool:
    return all(re.fullmatch(pattern, word.text) for word in words if word.may_start_with("-"))


_READS_IF: dict[str, Callable[[Words], bool]] = {
    **dict.fromkeys(f"{_NAMES_ONLY} {_CONTENT}".split(), lambda words: True),
    "grep": Flags("O").absent_from,
    "branch": _lists(
        Options("arvl", f"{_LISTING} all remotes verbose show-current"),
        patterns_with="l list contains no-contains merged no-merged",
    ),
    "tag": _lists(Options("ln0123456789", _LISTING), patterns_with="l list contains merged"),
    "stash": _verb("list", "show"),
    "worktree": _verb("list"),
    "reflog": _reflog,
    "config": _config,
    "remote": _remote,
    "symbolic-ref": _symbolic_ref,
}

# An alias can't take the name of one of these.
SUBCOMMANDS = frozenset(_READS_IF) | frozenset(
    {"add", "am", "apply", "archive", "bisect", "bundle", "checkout", "cherry-pick", "clean", "clone"}
    | {"commit", "fetch", "format-patch", "fsck", "gc", "help", "init", "ls-remote", "merge", "mv", "notes"}
    | {"pull", "push", "rebase", "reset", "restore", "revert", "rm", "submodule", "switch", "update-ref"}
)


def _split(words: Words) -> Parsed | None:
    parsed = Options("PC:", _HARMLESS_GLOBALS).parse(words)
    return parsed if parsed and parsed.operands and parsed.operands[0].literal else None


def only_reads(words: Words) -> bool:
    parsed = _split(words)
    if parsed is None:
        return False
    subcommand, *rest = parsed.operands
    check = _READS_IF.get(subcommand.text)
    return check is not None and check(rest) and _SIDE_EFFECT_FLAGS.absent_from(rest)


def prints_content(words: Words) -> bool:
    """Whether a command that only reads may print lines of files."""
    parsed = _split(words)
    if parsed is None:
        return True
    subcommand, *rest = parsed.operands
    summary = _only(f"{_SUMMARY}|{_NEUTRAL}", rest)
    match subcommand.text:
        case "status":
            return Flags("v", "verbose").may_be_in(rest)
        case "log" | "reflog" | "stash":
            return not summary or (subcommand.text == "stash" and rest[0].text == "show")
        case "diff" | "show":
            # Given a blob, as in `HEAD:file` or by its hash, show prints it whatever the options.
            blob = subcommand.text == "show" and any(_may_be_blob(word.text) for word in rest)
            return blob or not (summary and rest and re.fullmatch(_SUMMARY, _first_format(rest)))
        case "branch" | "tag" | "remote" | "worktree" | "symbolic-ref":
            return False
    return subcommand.text not in _NAMES_ONLY.split()


def _may_be_blob(text: str) -> bool:
    return not re.fullmatch(r"-.*|HEAD[~^\d]*", text)


def _first_format(words: Words) -> str:
    return next((word.text for word in words if word.text not in ("--cached", "--staged")), "")


def switching_in(line: str) -> SwitchRequest | None:
    """How the line has git change the files to another commit's, or None if it does not."""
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
    return SwitchRequest(line, targets[:_MAX_TARGETS], is_brief, commits_after) if switches else None
