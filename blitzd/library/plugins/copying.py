"""Copying a plugin's files. The copy holds no link, so nothing outside it can change what it does."""

import hashlib
import os
import stat
from pathlib import Path

from blitz.errors import UsageError
from blitz.text import sendable
from blitzd.fs.files import open_regular
from blitzd.library.installed_plugins import ROOT_VARIABLE

MAX_BYTES = 100 * 2**20
MAX_ENTRIES = 10_000
_REMEDY = "Install a folder that holds only the plugin."


def copy_plugin(root: Path, top: Path, target: Path, warnings: list[str]) -> str:
    """Copy `root` to `target`, and return a hash of the files. Links may lead anywhere in `top`."""
    files, seen = _entries(root, top, warnings), hashlib.sha256()
    target.mkdir()
    for name, found in files:
        if stat.S_ISDIR(found.st_mode):
            (target / name).mkdir()
            continue
        with open_regular(root / name) as file:
            content = file.read(found.st_size)
        mode = 0o755 if found.st_mode & stat.S_IXUSR else 0o644
        seen.update(b"%b\0%o\0%d\0%b" % (bytes(name), mode, len(content), content))
        if name.suffix.lower() == ".md":
            content = content.replace(ROOT_VARIABLE.encode(), bytes(target))
        with (target / name).open("xb") as copy:
            copy.write(content)
            copy.flush()
            os.fchmod(copy.fileno(), mode)
            os.fsync(copy.fileno())
    return seen.hexdigest()


def _entries(root: Path, top: Path, warnings: list[str]) -> list[tuple[Path, os.stat_result]]:
    """List and check all entries before anything is written. Each folder comes before its contents."""
    entries: list[tuple[Path, os.stat_result]] = []
    waiting, size = [root], 0
    while waiting:
        for path in sorted(waiting.pop().iterdir()):
            if path.name == ".git":
                continue
            if path.is_symlink() and (fault := _useless_link(path, top)):
                warnings.append(sendable(f"The link {path.relative_to(top)} {fault}, so it is left out."))
                continue
            found = path.stat()
            if stat.S_ISDIR(found.st_mode):
                waiting.append(path)
            elif stat.S_ISREG(found.st_mode):
                size += found.st_size
            else:
                continue
            entries.append((path.relative_to(root), found))
            if size > MAX_BYTES:
                raise UsageError(f"it is over the limit of {MAX_BYTES // 2**20} MiB. {_REMEDY}")
            if len(entries) > MAX_ENTRIES:
                raise UsageError(f"it is over the limit of {MAX_ENTRIES:,} files and folders. {_REMEDY}")
    return entries


def _useless_link(link: Path, top: Path) -> str:
    """Why a link can't be copied, if it can't. One that leads to someone's own files refuses the install."""
    target = Path(os.path.realpath(link))
    if not link.exists():
        return "leads nowhere"
    if not target.is_relative_to(top) or ".git" in target.relative_to(top).parts:
        name = link.relative_to(top)
        raise UsageError(
            sendable(f"the link {name} leads out of the plugin. Remove it, or put a copy there.")
        )
    is_circle = any(Path(os.path.realpath(above)).is_relative_to(target) for above in link.parents)
    return "leads to a folder that holds it" if is_circle else ""
