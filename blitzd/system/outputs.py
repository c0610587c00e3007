"""Output for a model: its secrets are masked and, if it is long, a file keeps all but its ends."""

import asyncio
from collections.abc import Callable
from pathlib import Path
from secrets import token_hex

from blitz.text import sendable
from blitzd.system.masking.mask import MARKER
from blitzd.system.masking.secrets import Secrets

END_BYTES = 16 * 1024
RESULT_BYTES = 2 * END_BYTES
FILE_BYTES = 64 * 1024 * 1024
_NOTES_BYTES = 2048
_MASK_NOTE = (
    "[Secret values are masked for you. Files and programs have the real ones, "
    "and the file tools keep a value whose marker you leave in its file.]"
)


class Outputs:
    """The folder of a session's long outputs. It is created on first need."""

    def __init__(self, folder: Path, secrets: Secrets | None = None) -> None:
        self.folder = folder
        self.secrets = secrets or Secrets()

    def spool(self, command: str = "") -> "Spool":
        return Spool(self.folder / f"output-{token_hex(4)}.txt", self.secrets.stream_filter(command))

    async def fit(self, text: str) -> str:
        """`text`, masked, if it is short enough for a model; else its ends, and where to find the rest."""
        return await asyncio.to_thread(self._fit, text)

    def _fit(self, text: str) -> str:
        text = self.secrets.for_model(text)
        if MARKER.search(text):
            text += f"\n{_MASK_NOTE}"
        # The room for notes lets a result through that a tool has already cut to size.
        limit = RESULT_BYTES + _NOTES_BYTES
        if len(text) <= limit and len(sendable(text).encode()) <= limit:
            return text
        spool = self.spool()
        for start in range(0, len(text), 8 * RESULT_BYTES):
            spool.write(sendable(text[start : start + 8 * RESULT_BYTES]))
        return spool.take()


class Spool:
    """Takes any amount of text in bounded memory and disk. `write` blocks."""

    def __init__(self, path: Path, mask: Callable[[str], str]) -> None:
        self._path = path
        self._mask = mask
        self._unsaved = b""
        self._saved = 0
        self._failure: OSError | None = None
        self._total = 0
        self._taken = 0
        self._head = b""
        self._tail = b""

    @property
    def has_news(self) -> bool:
        return self._total > self._taken

    def write(self, text: str) -> None:
        data = self._mask(text).encode()
        room = END_BYTES - len(self._head)
        self._head += data[:room]
        self._tail = (self._tail + data[room:])[-END_BYTES:]
        self._total += len(data)
        if self._saved < FILE_BYTES and not self._failure:
            self._unsaved += data
            if self._total > RESULT_BYTES:
                self._save()

    def take(self) -> str:
        """What was written since the last call, with a note in place of the middle if it is long."""
        head, tail = self._head, self._tail
        left_out = self._total - self._taken - len(head) - len(tail)
        self._head, self._tail, self._taken = b"", b"", self._total
        if not left_out:
            return (head + tail).decode()
        note = f"[{left_out:,} bytes left out. {self._whereabouts()}]"
        return f"{head.decode(errors='ignore')}\n{note}\n{tail.decode(errors='ignore')}"

    def _save(self) -> None:
        data, self._unsaved = self._unsaved[: FILE_BYTES - self._saved], b""
        try:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with self._path.open("ab") as file:
                self._saved += file.write(data)
        except OSError as error:
            # A full disk is when the end of a command's output matters most.
            self._failure = error

    def _whereabouts(self) -> str:
        if self._failure:
            return f"They could not be saved: {self._failure.strerror}."
        part = "whole output is" if self._saved == self._total else f"first {FILE_BYTES >> 20} MiB are"
        return f"The {part} in {self._path}; use grep or read_file on it."
