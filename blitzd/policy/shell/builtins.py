"""The shell's own commands, some of which change what later ones mean, or evaluate their arguments."""

import re
from collections.abc import Callable
from itertools import pairwise

from blitzd.policy.shell.model import Part, Word
from blitzd.policy.shell.options import Options, Words
from blitzd.policy.shell.variables import is_harmless, is_private

SOMEWHERE = Word("(another folder)", False)

_NEVER_PLAIN = (
    {"source", ".", "alias", "unalias", "trap", "shopt", "enable", "hash", "bind", "fc", "history"}
    | {"declare", "typeset", "local", "readonly", "let", "mapfile", "readarray", "getopts"}
    | {"complete", "compgen"}
)
_SETTINGS = re.compile(r"( [-+][euxv]+| [-+][euxv]*o (pipefail|errexit|nounset|xtrace))+")
_EVALUATING = {"-eq", "-ne", "-lt", "-le", "-gt", "-ge", "-v", "-R"}


def _test(words: Words) -> bool:
    # `-v 'a[$(command)]'` runs the command.
    return not any(word.may_split for word in words) and not any(
        first.may_start_with("-v") and (not second.literal or "[" in second.text)
        for first, second in pairwise(words)
    )


def _condition(words: Words) -> bool:
    texts = [word.text for word in words]
    return texts[-1:] == ["]]"] and texts.count("]]") == 1 and _EVALUATING.isdisjoint(texts)


def _printf(words: Words) -> bool:
    # Both `-v` and `%n` assign to a variable.
    parsed = Options().parse(words)
    if parsed is None or not parsed.operands:
        return False
    template, *values = parsed.operands
    if not template.literal:
        return template.single and not values
    return not re.search(r"%[^%A-Za-z]*+[hjlLtz]*+n", template.text)


def _names(options: Options) -> Callable[[Words], bool]:
    def check(words: Words) -> bool:
        parsed = options.parse(words)
        return parsed is not None and all(word.literal and is_private(word.text) for word in parsed.operands)

    return check


_PLAIN_IF: dict[str, Callable[[Words], bool]] = {
    "test": _test,
    "[": _test,
    "[[": _condition,
    "printf": _printf,
    "read": _names(Options("rsd:n:")),
    "unset": _names(Options("v")),
    "export": lambda words: all(map(is_harmless, words)),
    "set": lambda words: bool(_SETTINGS.fullmatch("".join(" " + word.text for word in words))),
    "wait": lambda words: all(word.text in ("$!", "-n") or not word.may_start_with("-") for word in words),
    "jobs": lambda words: Options("lprs").parse(words) is not None,
}


def is_plain(part: Part) -> bool:
    """False for a builtin that may run hidden commands, or alter those after it."""
    check = _PLAIN_IF.get(part.program)
    return check(part.arguments) if check else part.program not in _NEVER_PLAIN


def folder_entered(part: Part) -> Word | None:
    if part.program not in ("cd", "pushd", "popd"):
        return None
    parsed = Options("L" if part.program == "cd" else "").parse(part.arguments)
    operands = parsed.operands if parsed else part.arguments
    if len(operands) != 1 or part.program == "popd" or part.assignments:
        return SOMEWHERE
    target = operands[0]
    return Word(target.text, False) if target.text.startswith(("-", "+")) else target
