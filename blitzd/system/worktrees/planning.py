"""What is settled before a worktree is made: its name, and what to warn of."""

import re
import unicodedata
from collections.abc import Container
from itertools import count

from blitz.errors import UsageError
from blitz.text import one_line
from blitzd.system.worktrees.git import Git

_NAME = re.compile(r"(?!.*\.\.|.*\.lock$|.*\.$)[A-Za-z0-9][A-Za-z0-9._-]{0,79}")
_ID = re.compile(r"(run|task|s)-\d+")
_FILLERS = {"a", "an", "the", "please", "to", "of", "in", "for", "and", "that", "this", "is"}


def check_name(name: str) -> None:
    if not _NAME.fullmatch(name) or _ID.fullmatch(name):
        raise UsageError(
            f"{one_line(name, 90)!r} can't name a worktree. Use letters, digits, dashes, dots and "
            "underscores, as in fix-cart, and nothing that looks like a run's id."
        )


def slug(hint: str) -> str:
    plain = unicodedata.normalize("NFKD", hint[:400]).encode("ascii", "ignore").decode().lower()
    words = [word for word in re.findall(r"[a-z0-9]+", plain) if word not in _FILLERS]
    return "-".join(words[:4])[:32].rstrip("-") or "work"


def unused(name: str, taken: Container[str]) -> str:
    """`taken` is in lower case, since some file systems tell no case apart."""
    if _ID.fullmatch(name) or _ID.fullmatch(f"{name}-2"):
        name += "-work"
    tries = (name if n == 1 else f"{name}-{n}" for n in count(1))
    return next(each for each in tries if each.lower() not in taken)


async def has_uncommitted_work(git: Git) -> bool:
    status = git.with_env(GIT_OPTIONAL_LOCKS="0")
    return bool(await status.raw("status", "--porcelain", "--ignore-submodules=dirty", "-unormal"))
