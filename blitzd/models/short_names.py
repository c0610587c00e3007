"""Models by a name with no provider, such as `haiku`."""

import re
from collections.abc import Iterable

from blitz.errors import UsageError
from blitz.text import one_line
from blitzd.models.providers import DEFAULT_MODELS
from blitzd.models.table import load_table

# First-party providers. Resellers list the same models again, so they are not searched.
_MAKERS = {default.partition("/")[0] for default in DEFAULT_MODELS if default.count("/") == 1}


async def full_name(name: str) -> str:
    """The `provider/model` for a short name. Raises UsageError if the name is unknown or ambiguous."""
    if "/" in name:
        return name
    short = name.strip().lower()
    listed = (await load_table()).models
    if newest := _newest_claude(short, listed):
        return newest
    made = sorted(full for full in listed if full.partition("/")[0] in _MAKERS)
    exact = [full for full in made if full.partition("/")[2] in (short, f"claude-{short}")]
    word = re.compile(rf"[/-]{re.escape(short)}(-|$)")
    match exact or [full for full in made if word.search(full)]:
        case [only]:
            return only
        case []:
            raise UsageError(f"no model {one_line(name, 80)}. Write provider/model; see `blitz models`.")
        case several:
            raise UsageError(f"{short} could be {' or '.join(several[-3:])}. Write provider/model.")


def _newest_claude(family: str, listed: Iterable[str]) -> str | None:
    form = re.compile(rf"anthropic/claude-{re.escape(family)}-(\d\d?)(?:-(\d\d?))?(-\d{{8}})?")
    versions = [
        (int(found[1]), int(found[2] or 0), not found[3], found[0])
        for found in map(form.fullmatch, listed)
        if found
    ]
    return max(versions)[-1] if versions and family.isalpha() else None
