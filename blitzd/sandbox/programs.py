"""Which open folders are of programs that Blitz does not know, and may hold a login. Call it in a thread."""

import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from blitzd.fs.paths import has_any, inside_any, is_on_windows
from blitzd.sandbox.home import belongs_to_toolchain
from blitzd.sandbox.program_folders import is_runtime
from blitzd.sandbox.toolchains import MANIFESTS

_VERSION = re.compile(r"v?\d+([._+-].*)?")


class Programs(NamedTuple):
    searched: tuple[Path, ...]
    """Masking searches the data that is open in these."""
    with_logins: tuple[Path, ...]
    """The sandbox closes the private files in these."""


def find_programs(dot_folders: Collection[Path], on_path: Iterable[Path], opened: Iterable[Path]) -> Programs:
    """`on_path` and `opened` are the folders of no known toolchain, such as `~/tools/acme`."""
    installed = {path for path in opened if has_any(path, "bin") and not has_any(path, f".git {MANIFESTS}")}
    own = {path for path in (*on_path, *installed) if _is_unknown(path) and _may_hold_login(path)}
    own = {path for path in own if not inside_any(path.parent, {*dot_folders, *own})}
    searched = filter(_is_unknown, {*dot_folders, *installed, *own})
    return Programs(tuple(sorted(searched)), tuple(sorted({*dot_folders, *own})))


def is_own_virtualenv(folder: Path) -> bool:
    """A program may be installed as one, such as `~/.acme`, and keep its data in it."""
    return has_any(folder, "pyvenv.cfg") and not _is_named_as_toolchain(folder)


def _is_unknown(program: Path) -> bool:
    return not (is_runtime(program) or _is_named_as_toolchain(program))


def _is_named_as_toolchain(program: Path) -> bool:
    above = [up for up in program.parents if up.name.startswith(".")]
    # As in `~/tools/python/3.12` or `~/tools/ruby/truffle-24`, unlike `~/tools/python/acme2`.
    if _VERSION.fullmatch(program.name) or has_any(program / "bin", program.parent.name):
        above.append(program.parent)
    return any(map(belongs_to_toolchain, (program, *above)))


def _may_hold_login(folder: Path) -> bool:
    """Another user's installation does not, and modes tell nothing in packages or on a Windows drive."""
    if "node_modules" in folder.parts or is_on_windows(folder):
        return False
    try:
        return folder.stat().st_uid == os.geteuid()
    except OSError:
        return False
