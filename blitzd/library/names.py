"""Names with prefixes, such as PLUGIN:NAME, which can be left out where that is unique."""

from collections.abc import Collection
from difflib import get_close_matches

from blitz.errors import UsageError
from blitz.text import one_line, some_of


def short(name: str) -> str:
    return name.rpartition(":")[2]


def prefixed(plugin: str, name: str) -> str:
    return f"{plugin}:{name}" if plugin else name


def meanings(typed: str, names: Collection[str]) -> list[str]:
    """The name itself, or else each that it is short for."""
    return [typed] if typed in names else sorted(name for name in names if name.endswith(f":{typed}"))


def resolve(typed: str, names: Collection[str]) -> str:
    """The full name, or `typed` if it stands for none. Raises UsageError if it stands for several."""
    found = meanings(typed, names)
    if len(found) > 1:
        raise UsageError(f"{one_line(typed, 80)} could mean {some_of(found, 6)}. Give the full name.")
    return found[0] if found else typed


def nearest(typed: str, names: Collection[str], sign: str = "") -> str:
    """A sentence that suggests the most similar name, or nothing."""
    spellings = {**{short(name): name for name in names}, **{name: name for name in names}}
    return "".join(
        f"Did you mean {sign}{spellings[near]}? " for near in get_close_matches(typed[:80], spellings, 1)
    )
