"""From a folder, a URL or NAME@MARKETPLACE to a copy that is ready to be recorded."""

import asyncio
import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from blitz.errors import UsageError
from blitz.paths import Home
from blitz.text import one_line, sendable
from blitz.v1.plugin_service_pb2 import InstallPluginRequest
from blitzd.core.caller import Caller
from blitzd.fs.files import digest
from blitzd.library.front_matter import NAME_RULE, as_name, is_name
from blitzd.library.installed_plugins import Layout, Record
from blitzd.library.plugins.copying import copy_plugin
from blitzd.library.plugins.fetching import fetch, is_git_url, without_credentials
from blitzd.library.plugins.layouts import read_layout
from blitzd.library.plugins.manifests import MANIFEST, MARKETPLACE, Entry, Manifest, read_as, read_json
from blitzd.library.plugins.marketplaces import (
    Marketplace,
    Repository,
    github_url,
    marketplace_named,
    subfolder,
)


@dataclass(frozen=True)
class _Found:
    """A plugin's files, before they are copied."""

    root: Path
    top: Path
    """The repository or folder that holds `root`, which its links may not leave."""
    entry: Entry


async def stage(
    request: InstallPluginRequest, home: Home, caller: Caller, folder: Path, *, is_update: bool = False
) -> tuple[str, Record]:
    """Copy the plugin into the empty `folder`, under its name. Returns that name and its record."""
    source, wanted = await asyncio.to_thread(_locate, request.source, home, caller)
    record = Record(
        source=sendable(without_credentials(source)),
        ref=request.ref,
        fingerprint="",
        current=folder.name,
        layout=Layout(),
    )
    downloads = folder / ".download"
    try:
        top = Path(source)
        if request.ref or not top.is_absolute():
            top, record.commit = await _download(
                Repository(source, request.ref), downloads / "source", caller
            )
        found, wanted = _Found(top, top, Entry()), wanted or request.plugin
        if market := await asyncio.to_thread(Marketplace.at, top):
            # Up to format 4, a record does not say which entry it was.
            entry = market.pick(wanted or (request.name if is_update and len(market.plugins) > 1 else ""))
            record.marketplace, record.entry = market.name, entry.name
            found = await _follow(market, entry, top, record, downloads / "entry", caller)
        elif wanted:
            raise UsageError(
                f"it has no {MARKETPLACE}, so there is nothing to pick. Leave out the plugin's name."
            )
        name = await asyncio.to_thread(_copy, found, request.name, record, folder)
    except UsageError as error:
        raise UsageError(f"can't install {record.source}: {error}") from error
    await asyncio.to_thread(shutil.rmtree, downloads, ignore_errors=True)
    return name, record


def _locate(typed: str, home: Home, caller: Caller) -> tuple[str, str]:
    """A real folder or a URL, and the plugin to pick from it if `typed` names one."""
    if source := _folder_or_url(typed, caller):
        return source, ""
    wanted, at, market = typed.partition("@")
    if at and market and is_name(wanted.lower()):
        source = (
            _folder_or_url(market, caller) or github_url(market) or marketplace_named(market, home, caller)
        )
        return _locate(source, home, caller)[0], wanted
    raise UsageError(
        f"{one_line(without_credentials(typed), 200)!r} is neither a folder nor a git URL. "
        "Name a folder, a URL such as https://HOST/OWNER/REPO.git, or NAME@MARKETPLACE."
    )


def _folder_or_url(typed: str, caller: Caller) -> str | None:
    path = caller.path(sendable(typed))
    if typed and os.path.isdir(path):  # noqa: PTH112  # Path.is_dir raises for a name that is too long.
        return os.path.realpath(path)
    return typed if is_git_url(typed) else None


async def _download(repository: Repository, folder: Path, caller: Caller) -> tuple[Path, str]:
    await asyncio.to_thread(folder.mkdir, parents=True)
    return folder.resolve(), await fetch(repository.url, repository.ref, folder, caller)


async def _follow(
    market: Marketplace, entry: Entry, top: Path, record: Record, download: Path, caller: Caller
) -> _Found:
    if not (repository := Repository.of(entry.source)):
        return _Found(await asyncio.to_thread(market.folder_of, entry, top), top, entry)
    # A plugin's own marketplace names the repository that is at hand, perhaps at another ref or with edits.
    if (
        not repository.folder
        and (await asyncio.to_thread(read_json, top, MANIFEST)).get("name") == entry.name
    ):
        return _Found(top, top, entry)
    if repository.url.startswith("file:") and not record.source.startswith(("/", "file:")):
        raise UsageError("its marketplace is remote and points to this machine, which Blitz does not follow.")
    top, record.commit = await _download(repository, download, caller)
    record.repository = sendable(without_credentials(repository.url))
    return _Found(await asyncio.to_thread(subfolder, top, repository.folder), top, entry)


def _copy(found: _Found, chosen_name: str, record: Record, folder: Path) -> str:
    """Completes `record`, and returns the plugin's name."""
    manifest = read_as(Manifest, found.root, MANIFEST)
    last = re.split("[/:]", record.source.removesuffix("/").removesuffix(".git").removesuffix("/"))[-1]
    written = chosen_name or found.entry.name or manifest.name or last.lstrip(".")
    if not is_name(name := as_name(written)):
        raise UsageError(f"bad name {one_line(written, 70)!r}: {NAME_RULE}. Give it another with --name.")
    record.layout = read_layout(found.root, manifest, found.entry, shared=found.root == found.top)
    files = copy_plugin(found.root, found.top, folder / name, record.layout.warnings)
    record.fingerprint = digest(f"{files} {record.layout.model_dump_json()}".encode())
    return name
