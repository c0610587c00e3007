"""Telling a model's family and version from its name, for one that is newer than the table."""

import re
from collections.abc import Iterable
from typing import NamedTuple

_VERSION = r"(?P<major>\d\d?)(?!\d)(?:[.-](?P<minor>\d\d?)(?!\d))?"
_NAMES = [
    re.compile(rf"(?P<brand>claude)-(?P<tier>[a-z]+)-{_VERSION}"),
    # Azure writes gpt-35 for 3.5.
    re.compile(
        r"(?P<brand>gpt|gemini)-(?P<major>\d)(?:[.-]?(?P<minor>\d\d?))?(?!\w)"
        r"(?P<tier>(?:-(?!preview|latest)[a-z]+)*)"
    ),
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
    if (wanted := _parse(model)) is None or model.endswith(":free"):
        return None
    brand = [(n, name, price) for name, price in listed if (n := _parse(name)) and n.brand == wanted.brand]
    earlier = [each for each in brand if each[0].version <= wanted.version]
    kin = [each for each in earlier if each[0].tier == wanted.tier]
    is_known_tier = any(each[0].tier == wanted.tier for each in brand)
    if not (wanted.tier and is_known_tier):
        # It has no tier, or the name of a deployment in the place of one.
        kin = [each for each in earlier if not each[0].tier and each[0].version == wanted.version]
        if not kin and any(each[0].version[0] > wanted.version[0] for each in brand):
            return None
    ranked = [
        (parsed.version, parsed.prefix == wanted.prefix, 0 if kin else price, -len(name), name)
        for parsed, name, price in kin or ([] if wanted.tier and is_known_tier else earlier)
    ]
    return max(ranked)[-1] if ranked else None


def _parse(name: str) -> _Name | None:
    for form in _NAMES:
        if found := form.search(name):
            version = int(found["major"]), int(found["minor"] or 0)
            return _Name(found["brand"], found["tier"], version, name[: found.start()])
    return None
