"""Copying installed packages into a worktree, and pointing the copy at the worktree's code.

A copy, because a write through a hard link would change the user's own files, and an overlay would be
seen only inside the sandbox, and only on Linux. Where the file system can, the copy shares its blocks.
"""

import asyncio
import os
import re
import shlex
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from urllib.parse import quote, unquote

from blitzd.core.concurrency import uncancellable
from blitzd.fs import paths
from blitzd.fs.paths import real, small_text
from blitzd.process.command import spawn
from blitzd.worktrees import folders
from blitzd.worktrees.dependencies.installed import Installed
from blitzd.worktrees.dependencies.projects import read_json

_CP = ["cp", "-c", "-R", "-p"] if sys.platform == "darwin" else ["cp", "-a", "--reflink=auto"]
# Build tools keep the checkout's compiled code here.
_CACHES = (".cache", ".vite", ".vite-temp", ".tmp")
_FILES_WITH_PATHS = re.compile(
    r"(^|/)\.bin/[^/]+$|^\.pnpm-workspace-state.*|^\.modules\.yaml$"
    r"|^bin/[^/]+$|site-packages/([^/]+\.(pth|egg-link)|_[^/]*editable[^/]*\.py|[^/]+/direct_url\.json)$"
)
_PACKAGE_FOLDERS = (".pnpm", ".bun", "lib/*/site-packages")
_MAX_COPIERS = 4
_MAX_ARGUMENTS = 500
_MAX_SCRIPT_BYTES = 1024 * 1024
_MAX_SHEBANG_BYTES = 127


async def copy_installed(installed: Installed, checkout: Path, tree: Path) -> bool:
    """Copy packages in, all or nothing. False if the worktree has that path, as when git tracks it."""
    target = tree / installed.name
    if os.path.lexists(target) or real(target.parent) != target.parent:
        return False
    draft = tree / ".git/dependencies-draft"
    await asyncio.to_thread(folders.delete, draft)
    draft.mkdir()
    copy = draft / target.name
    await _copy(installed.source, copy)
    await uncancellable(asyncio.to_thread(_Relocation(installed, checkout, tree).apply, copy))
    target.parent.mkdir(parents=True, exist_ok=True)
    copy.rename(target)
    draft.rmdir()
    return True


async def _copy(source: Path, copy: Path) -> None:
    """Copy a folder, splitting its packages among several `cp`s, since one keeps only one core busy."""
    if not source.is_dir():
        return await _run_cp([source], copy.parent)
    found = (path for pattern in _PACKAGE_FOLDERS for path in source.glob(pattern) if real(path) == path)
    packages = next(found, source)
    levels = [folder for folder in (*reversed(packages.parents), packages) if folder.is_relative_to(source)]
    for folder in levels:
        target = copy / folder.relative_to(source)
        target.mkdir()
        entries = sorted(set(folder.iterdir()).difference(levels))
        shares = max(min(os.cpu_count() or 1, _MAX_COPIERS), len(entries) // _MAX_ARGUMENTS)
        copiers = (_run_cp(entries[n::shares], target) for n in range(min(shares, len(entries))))
        for failure in filter(None, await asyncio.gather(*copiers, return_exceptions=True)):
            raise failure
    for folder in levels:
        # npm trusts its record of the folder only if the record is newer than the folder.
        shutil.copystat(folder, copy / folder.relative_to(source))
    return None


async def _run_cp(sources: Sequence[Path], folder: Path) -> None:
    with tempfile.TemporaryFile() as said:
        argv = [*_CP, "--", *map(str, sources), str(folder)]
        process = await spawn(
            argv, Path("/"), {"PATH": f"/bin:{os.environ['PATH']}"}, said.fileno(), said.fileno()
        )
        try:
            failed = await process.wait()
        except asyncio.CancelledError:
            process.kill()
            await uncancellable(process.wait())
            raise
        if failed:
            said.seek(0)
            raise OSError(said.readline().decode(errors="replace").strip())


@dataclass(frozen=True)
class _Relocation:
    installed: Installed
    checkout: Path
    tree: Path

    def apply(self, copy: Path) -> None:
        if not copy.is_dir():
            return
        if copy.name == "node_modules":
            for name in _CACHES:
                paths.remove(copy / name)
        for name, is_link in _files_in(str(copy), ""):
            if is_link:
                self._mend_link(copy / name, name)
            elif _FILES_WITH_PATHS.search(name):
                self._mend_text(copy / name)
        for origin in copy.glob("lib/*/site-packages/*.dist-info/direct_url.json"):
            self._link_own_package(origin)

    def _link_own_package(self, origin: Path) -> None:
        """Replace the copy of the project's code that `pip install .` made with links to the worktree's."""
        source = Path(unquote(str(read_json(origin).get("url")).removeprefix("file://")))
        if not source.is_relative_to(self.tree):
            return
        files = [line.rsplit(",", 2)[0] for line in small_text(origin.with_name("RECORD")).splitlines()]
        # Linking a package that has an extension module would lose the module.
        built = {name.split("/")[0] for name in files if name.endswith(".so")}
        for top_name in {name.split("/")[0] for name in files if name.endswith(".py")} - {"..", *built}:
            for code in (source / "src" / top_name, source / top_name):
                if code.exists():
                    paths.link(origin.parent.parent / top_name, code)
                    break

    def _mend_link(self, link: Path, name: str) -> None:
        old = link.readlink()
        target = Path(os.path.normpath((self.installed.source / name).parent / old))
        new = Path(os.fsdecode(self._moved(bytes(target))))
        if not (
            target.is_relative_to(self.installed.source)
            or os.path.lexists(new)
            or "node_modules" in new.parts
        ):
            # The worktree lacks the target, such as an interpreter that is kept untracked in the checkout.
            new = target
        if Path(os.path.normpath((self.tree / self.installed.name / name).parent / old)) != new:
            paths.link(link, new)

    def _mend_text(self, file: Path) -> None:
        found = file.lstat()
        if not stat.S_ISREG(found.st_mode) or found.st_size > _MAX_SCRIPT_BYTES:
            return
        old = file.read_bytes()
        if b"\0" not in old and (new := self._moved(old)) != old:
            paths.write(file, self._with_usable_shebang(new), found.st_mode & 0o777 | stat.S_IWUSR)

    def _with_usable_shebang(self, script: bytes) -> bytes:
        """The kernel takes no space in an interpreter's path, and no long one. This is pip's remedy."""
        folder = bytes(self.tree / self.installed.name)
        # Poetry leaves the path in that header unquoted if it can.
        script = re.sub(
            rb"\A#!/bin/sh\n'''exec' (" + re.escape(folder) + rb"\S*) .*\n' '''", rb"#!\1", script
        )
        first, _, rest = script.partition(b"\n")
        if not first.startswith(b"#!" + folder) or (b" " not in folder and len(first) <= _MAX_SHEBANG_BYTES):
            return script
        program, _, options = os.fsdecode(first[2 + len(folder) :]).partition(" ")
        python = shlex.quote(os.fsdecode(folder) + program)
        return os.fsencode(f"#!/bin/sh\n'''exec' {python} {options} \"$0\" \"$@\"\n' '''\n") + rest

    def _moved(self, text: bytes) -> bytes:
        return self._pattern.sub(lambda found: self._moves[found[0]], text)

    @cached_property
    def _pattern(self) -> re.Pattern[bytes]:
        olds = b"|".join(map(re.escape, sorted(self._moves, key=len, reverse=True)))
        return re.compile(rb"(?<![\w.-])(?:" + olds + rb")(?=[/'\":;\s)]|$)")

    @cached_property
    def _moves(self) -> dict[bytes, bytes]:
        new = self.tree / self.installed.name
        moves = {self.checkout: self.tree, self.installed.source: new}
        # The path that a virtualenv was made at may go through a link, or be where the checkout once was.
        activation = small_text(self.installed.source / "bin/activate")
        if made_at := re.search(
            r"""^\s*(?:export )?VIRTUAL_ENV=['"]?(/[^'"\n]+)""", activation, re.MULTILINE
        ):
            moves[Path(made_at[1])] = new
            if top := made_at[1].removesuffix(f"/{self.installed.name}"):
                moves.setdefault(Path(top), self.tree)
        urls = {f"file://{quote(bytes(old))}".encode(): to.as_uri().encode() for old, to in moves.items()}
        return {bytes(old): bytes(to) for old, to in moves.items()} | urls


def _files_in(folder: str, prefix: str) -> Iterator[tuple[str, bool]]:
    """Each file's relative name, and whether it is a link."""
    with os.scandir(folder) as listing:
        entries = list(listing)
    for entry in entries:
        if entry.is_dir(follow_symlinks=False):
            yield from _files_in(entry.path, f"{prefix}{entry.name}/")
        else:
            yield prefix + entry.name, entry.is_symlink()
