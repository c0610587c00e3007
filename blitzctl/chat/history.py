"""What the person has sent before, in a file that only they can read."""

import os
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path

from prompt_toolkit.history import FileHistory

_MAX_RECALLED = 1000


class PrivateHistory(FileHistory):
    """Ignores read and write errors, so that a broken history file never loses a message."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._path = path

    def load_history_strings(self) -> Iterable[str]:
        with suppress(OSError):
            return list(islice(super().load_history_strings(), _MAX_RECALLED))
        return []

    def store_string(self, string: str) -> None:
        with suppress(OSError, UnicodeError):
            os.close(os.open(self._path, os.O_CREAT | os.O_WRONLY, 0o600))
            self._path.chmod(0o600)
            super().store_string(string)
