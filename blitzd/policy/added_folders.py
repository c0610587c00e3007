"""The folders that a run works in besides its workspace."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from blitz.errors import UsageError
from blitz.text import one_line
from blitzd.core.caller import Caller
from blitzd.core.unused import Unused
from blitzd.fs.paths import inside, inside_any, real, real_paths
from blitzd.sandbox.policy import credential_paths

_MAX_FOLDERS = 32
_SHARED = ("/tmp", "/var/tmp", "/dev", "/proc", "/sys", "/run")


def checked_folder(typed: str, caller: Caller, own: Sequence[Path]) -> Path:
    """The real folder. `own` are the folders of Blitz's own state. Raises UsageError."""
    folder = real(caller.path(typed)) if typed.strip() and "\0" not in typed else None
    if folder is None or not os.path.isdir(folder):  # noqa: PTH112  # Path.is_dir raises for a long name.
        why = "it is not a folder"
    elif inside(real(caller.user_home), folder):
        why = "that would open your whole home. Name a folder inside it"
    elif inside_any(folder, real_paths([*own, *credential_paths(caller.user_home, caller.env)])):
        why = "it holds credentials or Blitz's own state"
    elif folder in real_paths(map(Path, _SHARED)):
        why = "every program shares it. Name a folder inside it"
    else:
        return folder
    raise UsageError(f"can't add {one_line(typed, 200)}: {why}.")


def added_folders(
    listed: Sequence[tuple[str, str]], caller: Caller, own: Sequence[Path]
) -> tuple[list[Path], list[Unused]]:
    """Of the (folder, source) pairs: the outermost ones outside the workspace, and the unusable ones."""
    folders, unused = set(), []
    at_root = Caller(caller.workspace, caller.workspace, caller.env)
    for number, (typed, source) in enumerate(listed):
        try:
            if number >= _MAX_FOLDERS:
                raise UsageError(f"a run takes at most {_MAX_FOLDERS}")
            folder = checked_folder(typed, at_root, own)
            if inside(folder, caller.workspace):
                continue
            # A command can aim a link in the workspace anywhere.
            if inside(Path(os.path.normpath(at_root.path(typed))), caller.workspace):
                raise UsageError(
                    f"{one_line(typed, 200)} is a link in the workspace. Name where it leads: {folder}"
                )
            folders.add(folder)
        except UsageError as error:
            unused.append(Unused("setting", "a folder", source, str(error), warns=True))
    return sorted(each for each in folders if not inside_any(each, folders - {each})), unused


def repositories_in(folder: Path) -> Iterator[Path]:
    """The git directories in the folder and two levels below it, whose hooks and config git would run."""
    return (found for depth in range(3) for found in folder.glob(f"{'*/' * depth}.git"))
