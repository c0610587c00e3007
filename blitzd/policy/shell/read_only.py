"""The commands that write nothing, run nothing else and use no network."""

import re
from collections.abc import Callable

from blitzd.policy.shell import git
from blitzd.policy.shell.model import Part
from blitzd.policy.shell.options import Flags, Options, Words
from blitzd.policy.shell.parser import is_plain

_Check = Callable[[Words], bool]

# With any arguments, these only read.
_NO_FILES = (
    ": true false echo printf sleep seq expr yes tr pwd basename dirname which type whoami id groups uname "
    "arch nproc uptime free printenv read unset export set exit return break continue wait"
)
_NO_CONTENT = "cd pushd popd dirs test [ [[ ls stat du df wc realpath readlink"
_SUMS = "cksum md5sum sha1sum sha256sum sha512sum shasum"
_CONTENT = (
    "cat head tail tac rev nl cut paste join comm column fold fmt expand unexpand od hexdump strings cmp "
    f"grep egrep fgrep jq {_SUMS}"
)
# Not cargo, go, yarn and the like: they first fetch or run whichever version the project's files name.
_TOOLCHAINS = re.compile(
    r"(python|pip)(3(\.\d+)?)?|uv|ruff|node|npm|deno|bun|ruby|perl|php|javac?|gcc|g\+\+|cc|clang|c?make"
    r"|git|bash|docker|curl|sed|awk|tar|sqlite3|psql"
)
_FIND_ACTIONS = re.compile(r"-(delete|exec|execdir|ok|okdir|fls|fprint.*)")

_RECURSIVE = Flags("rRdf", "recursive dereference-recursive directories")
_BEYOND_IF: dict[str, _Check] = {
    **dict.fromkeys(("grep", "egrep", "fgrep"), _RECURSIVE.may_be_in),
    # Given a file that lists files, these print its lines in their errors.
    **dict.fromkeys(_SUMS.split(), Flags("c", "check").may_be_in),
    **dict.fromkeys(("wc", "du", "sort"), Flags(long="files0-from").may_be_in),
    "find": lambda words: any(word.text == "-files0-from" for word in words),
    "file": Flags("fmM", "files-from magic-file").may_be_in,
    "tree": Flags(long="fromfile fromtabfile infofile hintro houtro").may_be_in,
    "jq": lambda words: any(re.search(r"\b(import|include)\b|^-\w*f|^--from-file", w.text) for w in words),
    "strings": lambda words: any(word.text.startswith("@") for word in words),
    "rg": lambda words: [word.text for word in words[:1]] != ["--files"],
    # Only the file system could tell that an operand is no folder.
    "diff": lambda words: True,
    "git": git.prints_content,
}


def _sed_regex(delimiter: str) -> str:
    # Versions of sed disagree on whether a delimiter in brackets ends the expression.
    brackets = rf"\[\^?+(?:\[:\w+:\]|[^{delimiter}\[\]\n])++\]"
    return rf"(?:[^{delimiter}\\\[\n]|\\[^c\n]|{brackets})*+"


_SED_OPTIONS = Options("nErsuze:", "quiet silent regexp-extended expression=")
_SED_ADDRESS = rf"(?:[+~]?\d++(?:~\d++)?|\$|/{_sed_regex('/')}/I?)"
_SED_SUBSTITUTE = "|".join(rf"s[{d}]{_sed_regex(d)}[{d}](?:[^{d}\\\n]|\\.)*+[{d}][gpiI\d]*+" for d in "/|#,@")
_SED_ACTION = rf"(?:[pPdDqnNlhHgGx=]|{_SED_SUBSTITUTE})(?= *+(?:[;}}\n]|\Z))"
_SED_COMMAND = rf"(?:{_SED_ADDRESS}(?:, *{_SED_ADDRESS})?)? *+!? *+(?:\{{|{_SED_ACTION})"
_SED_SCRIPT = re.compile(rf"(?:[ ;}}\n]|{_SED_COMMAND})*+", re.ASCII)


def _sed_only_prints(words: Words) -> bool:
    parsed = _SED_OPTIONS.parse(words)
    if parsed is None or any(word.may_start_with("-") for word in parsed.operands):
        return False
    scripts = parsed.values("e expression") or parsed.operands[:1]
    return all(script.literal and _SED_SCRIPT.fullmatch(script.text) for script in scripts)


def _find(words: Words) -> bool:
    return not any(word.may_hide_option or _FIND_ACTIONS.fullmatch(word.text) for word in words)


def _operands(options: Options, check: _Check) -> _Check:
    return lambda words: (parsed := options.parse(words)) is not None and check(parsed.operands)


def _no_output(operands: Words) -> bool:
    """The second operand would be a file to write."""
    return len(operands) <= 1 and not any(word.may_split for word in operands)


def _formats(operands: Words) -> bool:
    """Any other operand would set the clock."""
    return all(word.literal and word.text.startswith("+") for word in operands)


_READS_IF: dict[str, _Check] = {
    **dict.fromkeys(f"{_NO_FILES} {_NO_CONTENT} {_CONTENT}".split(), lambda words: True),
    "sort": Flags("oT", "output compress-program temporary-directory").absent_from,
    "rg": Flags("z", "pre hostname-bin search-zip").absent_from,
    "fd": Flags("xXl", "exec exec-batch list-details").absent_from,
    "tree": Flags("oR", "output").absent_from,
    "file": Flags("CzZp", "compile uncompress uncompress-noreport preserve-date").absent_from,
    "diff": Flags("l", "paginate").absent_from,
    "base64": Flags("o", "output").absent_from,
    "uniq": _operands(Options("cduizf:s:w:", "count repeated unique ignore-case"), _no_output),
    "hostname": lambda words: not words,
    "env": lambda words: not words,
    "command": lambda words: bool(words) and words[0].text in ("-v", "-V"),
    "date": _operands(Options("uRd:r:", "utc iso-8601 rfc-3339= date="), _formats),
    "find": _find,
    "sed": _sed_only_prints,
    "git": git.only_reads,
}


def is_read_only(part: Part) -> bool:
    """Whether the command only reads, whatever its non-literal words expand to."""
    if part.assignments or not is_plain(part):
        return False
    check = _READS_IF.get(part.program)
    return _asks_version(part) or (check is not None and check(part.arguments))


def reads_beyond_arguments(part: Part) -> bool:
    """Whether the command may print the content of files that its words don't name outright."""
    if not names_files(part):
        return False
    if not is_read_only(part):
        return True
    prints = part.program in f"{_CONTENT} sort uniq sed base64".split()
    if prints and not all(word.literal for word in part.arguments):
        return True
    check = _BEYOND_IF.get(part.program)
    return check is not None and check(part.arguments)


def names_files(part: Part) -> bool:
    """False if none of the command's words is ever a file that it reads or writes."""
    return not (part.passive or part.program in _NO_FILES.split() or _asks_version(part))


def _asks_version(part: Part) -> bool:
    flags = {"java": "-version", "node": "-v", "npm": "-v", "python": "-V", "python3": "-V"}
    asks = [word.text for word in part.arguments] in (["--version"], [flags.get(part.program)])
    return asks and _TOOLCHAINS.fullmatch(part.program) is not None
