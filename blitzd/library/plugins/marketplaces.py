"""Marketplaces: repositories that list plugins, each in a folder of theirs or in another repository."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, Field

from blitz.errors import UsageError
from blitz.paths import Home
from blitz.text import one_line, some_of
from blitzd.core.caller import Caller
from blitzd.fs.paths import kind
from blitzd.library.installed_plugins import DamagedError, installed_names, read_record
from blitzd.library.names import nearest
from blitzd.library.plugins.fetching import is_git_url
from blitzd.library.plugins.manifests import (
    MARKETPLACE,
    Entry,
    inside,
    read_as,
    read_json,
    refuse_escape,
    validated_as,
)
from blitzd.settings.claude_code import config_folder

_MAX_LISTED = 1400
_GITHUB = re.compile(r"\w[\w.-]*/\w[\w.-]*")


class _Metadata(BaseModel):
    base: str = Field(default=".", alias="pluginRoot")


class Marketplace(BaseModel):
    name: str = ""
    metadata: _Metadata = _Metadata()
    plugins: list[dict[str, Any]]
    """An entry is checked only when it is picked, so that a bad one keeps no other from installing."""

    @classmethod
    def at(cls, top: Path) -> Self | None:
        return read_as(cls, top, MARKETPLACE) if os.path.lexists(top / MARKETPLACE) else None

    def pick(self, wanted: str) -> Entry:
        names = [str(entry.get("name", "")) for entry in self.plugins]
        matching = [
            entry
            for name, entry in zip(names, self.plugins, strict=True)
            if wanted.lower() in ("", name.lower())
        ]
        if len(matching) != 1 and not (wanted and matching):
            cause = f"has no plugin {one_line(wanted, 70)}" if wanted else "is not one plugin"
            listed = one_line(", ".join(names), _MAX_LISTED) or "nothing"
            advice = nearest(wanted, names) if wanted else ""
            raise UsageError(
                f"it {cause}: it is a marketplace of {listed}. {advice}Pick one with --plugin NAME."
            )
        return validated_as(Entry, matching[0], MARKETPLACE)

    def folder_of(self, entry: Entry, top: Path) -> Path:
        # Marketplaces with a pluginRoot differ on whether their sources repeat it, so try both.
        written = [str(Path(base, str(entry.source))) for base in (self.metadata.base, ".")]
        return subfolder(top, next((each for each in written if kind(inside(top, each))), written[-1]))


def subfolder(top: Path, written: str) -> Path:
    root = inside(top, written)
    if not os.path.isdir(root):  # noqa: PTH112  # Path.is_dir raises for a name that is too long.
        raise UsageError(
            f"{MARKETPLACE} puts it in {one_line(written, 200)}, which is no folder. Correct that."
        )
    refuse_escape(root, top, written)
    return root.resolve()


@dataclass(frozen=True)
class Repository:
    url: str
    ref: str = ""
    folder: str = "."

    @classmethod
    def of(cls, source: str | dict[str, Any]) -> Self | None:
        """Where an entry points. None for a folder of the marketplace itself."""
        if isinstance(source, str):
            return cls(source) if is_git_url(source) else None
        url = str(source.get("repo") or source.get("url") or "")
        url = github_url(url) or url
        if source.get("source") not in ("github", "url", "git", "git-subdir") or not is_git_url(url):
            kind = one_line(str(source.get("source")), 40)
            raise UsageError(
                f"its source is of the kind {kind}, and Blitz fetches only git URLs. "
                "Put its files in a folder, and install that."
            )
        return cls(url, str(source.get("sha") or source.get("ref") or ""), str(source.get("path") or "."))


def github_url(text: str) -> str | None:
    """The URL that OWNER/REPO stands for."""
    return f"https://github.com/{text.removesuffix('.git')}.git" if _GITHUB.fullmatch(text) else None


def marketplace_named(name: str, home: Home, caller: Caller) -> str:
    """The folder or URL of a marketplace that a plugin came from, or that Claude Code knows."""
    known = [*_in_records(home)], [*_in_claude_code(caller)]
    for pairs in known:
        sources = sorted({source for each, source in pairs if each.lower() == name.lower()})
        if len(sources) > 1:
            raise UsageError(
                f"{some_of(sources)} are each named {name}. Write NAME@ and the one that you mean."
            )
        if sources:
            return sources[0]
    advice = nearest(name, [each for pairs in known for each, _ in pairs])
    raise UsageError(
        f"no marketplace {one_line(name, 70)} is known. {advice}"
        "The first time, give its folder, its URL or GitHub's OWNER/REPO after the @."
    )


def _in_records(home: Home) -> Iterator[tuple[str, str]]:
    for name in installed_names(home):
        with suppress(DamagedError):
            if (record := read_record(home, name)).marketplace:
                yield record.marketplace, record.source


def _in_claude_code(caller: Caller) -> Iterator[tuple[str, str]]:
    folder = config_folder(caller.env).resolve()
    with suppress(UsageError, AttributeError):
        for name, known in read_json(folder, "plugins/known_marketplaces.json").items():
            source = known.get("source") or {}
            if where := github_url(str(source.get("repo"))) or source.get("url") or source.get("path"):
                yield name, str(where)
