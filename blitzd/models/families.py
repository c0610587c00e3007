"""Telling a model's family and version from its name, for one that is newer than the table."""

import re
from collections.abc import Iterable
from typing import NamedTuple

_VERSION = r"(?P<major>\d\d?)(?!\d)(?:[.-](?P<minor>\d\d?)(?!\d))?"
_NAMES = [
    re.compile(rf"(?P<brand>claude)-(?P<tier>[a-z]+)-{_VERSION}"),
    re.compile(rf"(?P<brand>gpt|gemini)-{_VERSION}(?![a-z])(?P<tier>(?:-(?!preview|latest)[a-z]+)*)"),
]


class _Name(NamedTuple):
    brand: str
    tier: str
    """Such as sonnet, or -mini."""
    version: tuple[int, int]
    prefix: str
    """A reseller's, such as a region."""


def predecessor(model: str, listed: Iterable[tuple[str, float]]) -> str | None:
    """The newest of its family that is no newer than `model`. `listed` has each name with its price.

    For a new tier it is the dearest of the brand's newest, so that a cost cap errs on the safe side.
    """
    if (wanted := _parse(model)) is None:
        return None
    brand = [(n, name, price) for name, price in listed if (n := _parse(name)) and n.brand == wanted.brand]
    tier = [each for each in brand if each[0].tier == wanted.tier]
    ranked = [
        (parsed.version, parsed.prefix == wanted.prefix, 0 if tier else price, -len(name), name)
        for parsed, name, price in tier or brand
        if parsed.version <= wanted.version
    ]
    return max(ranked)[-1] if ranked else None


def _parse(name: str) -> _Name | None:
    for form in _NAMES:
        if found := form.search(name):
            version = int(found["major"]), int(found["minor"] or 0)
            return _Name(found["brand"], found["tier"], version, name[: found.start()])
    return None
