"""Telling a model at once that its edit has broken a file's syntax, where Python's library can parse that."""

import json
import tomllib
import warnings
from collections.abc import Callable
from functools import partial

from blitzd.tools.base import clip, numbered
from blitzd.tools.editing.draft import Change

# A parser holds the GIL.
_MAX_BYTES = 128 * 1024
_PARSERS: dict[str, Callable[[str], object]] = {
    ".py": partial(compile, filename="<unknown>", mode="exec", dont_inherit=True),
    ".json": json.loads,
    ".toml": tomllib.loads,
}

# The agent's code is not ours to warn of.
warnings.filterwarnings("ignore", module="<unknown>")


def new_syntax_error(file: Change) -> str | None:
    """A file that did not parse before may be in a newer syntax, so there only a changed line counts."""
    if file.path.suffix not in _PARSERS or not file.before or not file.after:
        return None
    parse = _PARSERS[file.path.suffix]
    if max(len(file.before), len(file.after)) > _MAX_BYTES or not (error := _error(parse, file.after)):
        return None
    line = getattr(error, "lineno", None) or 0
    is_changed = not set(file.before.splitlines()).issuperset(file.after.splitlines()[line - 1 : line])
    if not is_changed and _error(parse, file.before):
        return None
    lines = list(enumerate(file.after.decode("utf-8-sig", "replace").splitlines(), 1))
    shown = [numbered(number, clip(text, 300)) for number, text in lines[max(line - 2, 0) : line]]
    return "\n".join([f"{file.name} now has a syntax error: {getattr(error, 'msg', error)}.", *shown])


def _error(parse: Callable[[str], object], content: bytes) -> Exception | None:
    try:
        parse(content.decode("utf-8-sig"))
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        return error
    return None
