"""Leading macOS's per-user temp and cache folders into the session's temp folder.

`mktemp`, Java, Swift and clang ask the system for those, and ignore $TMPDIR. To open them to commands would
let a command delete what every other program keeps there.
"""

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

# _CS_DARWIN_USER_TEMP_DIR and _CS_DARWIN_USER_CACHE_DIR, for which Python has no names.
_CONFSTR_NAMES = (65537, 65538)
_PREFIX = "blitz-session-"


def user_folders() -> list[Path]:
    folders = []
    for name in _CONFSTR_NAMES:
        with suppress(OSError, ValueError):
            if folder := os.confstr(name):
                folders.append(Path(folder))
    return folders


def redirect(folders: Sequence[Path], temp: Path) -> dict[str, str]:
    """Link a name in each of `folders` to `temp`, and return the variables that send programs there."""
    name = _PREFIX + hashlib.sha256(bytes(temp)).hexdigest()[:12]
    for folder in folders:
        with suppress(OSError):
            (folder / name).symlink_to(temp)
            # Only a session's first command gets this far.
            for link in folder.glob(f"{_PREFIX}*"):
                if not link.exists():
                    link.unlink()
    # The system adds the suffix to both folders. zsh puts here-documents at the prefix.
    return {"DIRHELPER_USER_DIR_SUFFIX": name, "TMPPREFIX": str(temp / "zsh")}
