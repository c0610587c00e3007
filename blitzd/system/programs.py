"""Finding programs for Blitz's own use."""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path


def find_program(name: str, folders: Iterable[str], workspace: Path) -> str | None:
    """The first in these folders that is not in the workspace, where an agent could have written it."""
    for folder in folders:
        found = shutil.which(name, path=folder) if folder.startswith("/") else None
        forms = (Path(os.path.realpath(form)) for form in (folder, found or folder))
        if found and not any(form.is_relative_to(os.path.realpath(workspace)) for form in forms):
            return found
    return None
