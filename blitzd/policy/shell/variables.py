"""Which variables a line may set without changing what its commands do."""

import re

from blitzd.policy.shell.model import Word

_HARMLESS = re.compile(
    # In some other encodings a backslash can be the second half of a character.
    r"(LANG|LANGUAGE|LC_[A-Z]+)=(C|POSIX|\w+\.(?i:utf-?8)|)"
    r"|TZ=([\w+-]+(/[\w+-]+)*)?"
    r"|(NO_COLOR|FORCE_COLOR|CLICOLOR|CLICOLOR_FORCE|CARGO_TERM_COLOR|TERM|COLUMNS|LINES|CI|RUST_BACKTRACE"
    r"|PYTHONUNBUFFERED|PYTHONDONTWRITEBYTECODE|PYTHONHASHSEED|GIT_TERMINAL_PROMPT|GIT_OPTIONAL_LOCKS)=[\w-]*"
    r"|(GIT_)?PAGER=(cat)?",
    re.ASCII,
)
# By convention the names that bash and other programs heed are in capitals. These are the exceptions.
_HEEDED = re.compile(r".*_proxy|(npm|yarn|pnpm)_.*|histchars|auto_resume")
_PRIVATE = re.compile(r"_?[a-z]\w*|[A-Z]|FILES?|DIR|OUT|MSG|COUNT|RESULT|STATUS|RC", re.ASCII)


def is_harmless(assignment: Word) -> bool:
    """Whether any program may be given this NAME=value."""
    return assignment.literal and _HARMLESS.fullmatch(assignment.text) is not None


def is_private(name: str) -> bool:
    """Whether only the line itself would read this variable, so long as it isn't exported."""
    return _PRIVATE.fullmatch(name) is not None and not _HEEDED.fullmatch(name.lower())
