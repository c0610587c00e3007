"""Finding the user's Chromium."""

import os
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

from blitzd.core.errors import ToolError
from blitzd.fs.paths import find_program

_NAMES = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable", "microsoft-edge")
_APPLICATIONS = ("Chromium", "Google Chrome", "Microsoft Edge")


def find_chromium(setting: str | None, env: Mapping[str, str], workspace: Path) -> str:
    """Raises ToolError, with a cause that can follow a colon."""
    path, home = os.get_exec_path(env), Path(env.get("HOME", "/"))
    if setting:
        given = str(home / setting[2:]) if setting.startswith("~/") else setting
        if given.startswith("/"):
            found = shutil.which(given)
        else:
            found = None if "/" in given else find_program(given, path, workspace)
        if found:
            return found
        raise ToolError(f"[web] chromium is {setting}, which is no program. Give the browser's full path")
    candidates = [(name, path) for name in _NAMES]
    if sys.platform == "darwin":
        folders = [Path("/Applications"), home / "Applications"]
        candidates += [
            (app, [f"{each}/{app}.app/Contents/MacOS" for each in folders]) for app in _APPLICATIONS
        ]
    for name, folders_of_name in candidates:
        if found := find_program(name, folders_of_name, workspace):
            return found
    raise ToolError("no Chromium or Chrome is on the PATH. Install one, or give its path in [web] chromium")
