"""From a folder or a URL to a copy that is ready to be recorded."""

import asyncio
import os
import re
import shutil
from pathlib import Path

from blitz.errors import UsageError
from blitz.text import one_line, sendable
from blitz.v1.plugin_service_pb2 import InstallPluginRequest
from blitzd.core.caller import Caller
from blitzd.fs.files import digest
from blitzd.library.front_matter import NAME_RULE, as_name, is_name
from blitzd.library.installed_plugins import Record
from blitzd.library.plugins.copying import copy_plugin
from blitzd.library.plugins.fetching import fetch, is_git_url, without_credentials
from blitzd.library.plugins.layouts import read_layout
from blitzd.library.plugins.manifests import MANIFEST, Manifest, choose, read_as


async def stage(request: InstallPluginRequest, caller: Caller, folder: Path) -> tuple[str, Record]:
    """Copy the plugin into the empty `folder`, under its name. Returns that name and its record."""
    source, is_folder = await asyncio.to_thread(_locate, request.source, caller)
    top, commit, download = Path(source), "", folder / ".download"
    if request.ref or not is_folder:
        await asyncio.to_thread(download.mkdir)
        top, commit = download, await fetch(source, request.ref, download, caller)
    shown = sendable(without_credentials(source))
    try:
        name, record = await asyncio.to_thread(_copy, request, shown, top, folder)
    except UsageError as error:
        raise UsageError(f"can't install {shown}: {error}") from error
    await asyncio.to_thread(shutil.rmtree, download, ignore_errors=True)
    record.ref, record.commit = request.ref, commit
    return name, record


def _locate(typed: str, caller: Caller) -> tuple[str, bool]:
    path = caller.path(sendable(typed))
    if typed and os.path.isdir(path):  # noqa: PTH112  # Path.is_dir raises for a name that is too long.
        return os.path.realpath(path), True
    if is_git_url(typed):
        return typed, False
    raise UsageError(
        f"{one_line(without_credentials(typed), 200)!r} is neither a folder nor a git URL. "
        "Name a folder, or a URL such as https://HOST/OWNER/REPO.git."
    )


def _copy(request: InstallPluginRequest, source: str, top: Path, folder: Path) -> tuple[str, Record]:
    top = top.resolve()
    root, entry = choose(top, request.plugin)
    manifest = read_as(Manifest, root, MANIFEST)
    last = re.split("[/:]", source.removesuffix("/").removesuffix(".git").removesuffix("/"))[-1]
    written = request.name or entry.name or manifest.name or last.lstrip(".")
    if not is_name(name := as_name(written)):
        raise UsageError(f"bad name {one_line(written, 70)!r}: {NAME_RULE}. Give it another with --name.")
    layout = read_layout(root, manifest, entry, shared=root == top)
    files = copy_plugin(root, top, folder / name)
    fingerprint = digest(f"{files} {layout.model_dump_json()}".encode())
    return name, Record(source=source, fingerprint=fingerprint, current=folder.name, layout=layout)
