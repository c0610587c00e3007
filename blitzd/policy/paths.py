"""Paths as rules name them."""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from blitzd.system.globs import GlobPattern
from blitzd.system.paths import real

_WILD = set("*?[{")

Listing = tuple[list[str], list[str]]
"""The names in a folder, and those of them that are folders."""


@dataclass(frozen=True)
class PathPattern:
    """As in .gitignore: with no slash it matches at any depth, and a folder stands for all that is in it.

    It is relative to the workspace unless it starts with `/` or `~/`.
    """

    text: str
    workspace: Path
    user_home: Path

    def covers(self, path: Path, *, any_case: bool = False) -> bool:
        root, glob = self._folded if any_case else self._exact
        path = Path(str(path).casefold()) if any_case else path
        if not path.is_relative_to(root):
            return False
        names = path.relative_to(root).parts
        return glob is None or any(glob.matches("/".join(names[:n])) for n in range(1, len(names) + 1))

    def existing(self, deadline: float, listing: Callable[[str], Listing]) -> Iterator[Path]:
        """The outermost paths that it covers now, with links resolved. May raise TimeoutError.

        `listing` is `list_folder`, with a cache where many patterns search one tree.
        """
        root, glob = self._exact
        if glob is None:
            yield root
            return
        pending = [""]
        while pending:
            if time.monotonic() > deadline:
                raise TimeoutError
            prefix = pending.pop()
            names, folders = listing(f"{root}/{prefix}")
            found = [name for name in filter(glob.last_names.match, names) if glob.matches(prefix + name)]
            yield from (real(root / prefix / name) for name in found)
            below = (f"{prefix}{name}/" for name in folders if name not in found)
            pending += filter(glob.may_match_under, below)

    @cached_property
    def _anchored(self) -> tuple[Path, str]:
        """The folder that the pattern names outright, and the pattern from there."""
        text = self.text.removesuffix("/**").rstrip("/") or "/"
        if "/" not in text and text not in ("~", ".") and not self.text.endswith("/**"):
            return self.workspace, text
        start = self.user_home if text.partition("/")[0] == "~" else self.workspace
        parts = Path(text.removeprefix("~").lstrip("/") if start is self.user_home else text).parts
        fixed = next((n for n, part in enumerate(parts) if _WILD & set(part)), len(parts))
        rest = "/".join([".", *parts[fixed:]]) if parts[fixed:] else ""
        return real(start.joinpath(*parts[:fixed])), rest

    @cached_property
    def _exact(self) -> tuple[Path, GlobPattern | None]:
        root, rest = self._anchored
        return root, GlobPattern(rest) if rest else None

    @cached_property
    def _folded(self) -> tuple[Path, GlobPattern | None]:
        root, rest = self._anchored
        return Path(str(root).casefold()), GlobPattern(rest.casefold()) if rest else None


def list_folder(folder: str) -> Listing:
    try:
        with os.scandir(folder) as scan:
            found = {each.name: each.is_dir(follow_symlinks=False) for each in scan if each.name != ".git"}
    except OSError:
        return [], []
    return sorted(found), sorted(name for name, is_folder in found.items() if is_folder)


def is_within(path: Path, places: Iterable[Path]) -> bool:
    """In any letter case, since macOS takes any."""
    inner = f"{path}/".casefold()
    return any(inner.startswith(f"{place}/".casefold()) for place in places)
