"""The folders that hold indexes, one for each checkout."""

import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

_KEPT_SECONDS = 30 * 24 * 3600
_ROOT_FILE = "root"


def claim(folder: Path, root: Path) -> Path:
    """Mark the folder as in use for `root`, and give the path of its index."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _ROOT_FILE).write_bytes(bytes(root))
    sweep(folder.parent)
    return folder / "index.db"


def sweep(indexes: Path) -> None:
    """Delete the indexes whose checkout is gone, or has not been searched for long."""
    for marker in list(indexes.glob(f"*/{_ROOT_FILE}")):
        with suppress(OSError):
            root = Path(os.fsdecode(marker.read_bytes()))
            if not root.is_dir() or time.time() - marker.stat().st_mtime > _KEPT_SECONDS:
                shutil.rmtree(marker.parent)
