"""A command's output: read as it comes, made plain text, masked, and cut to size for a model."""

import asyncio
import codecs
import os
import re
from collections.abc import Callable
from pathlib import Path
from secrets import token_hex

from blitz.text import sendable
from blitzd.masking.mask import MARKER
from blitzd.masking.secrets import Secrets

_TO_FIRST_COLUMN = re.compile(r"\x1b\[[01]?G")
_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|[\]P_^][^\x07\x1b\n]*|[ -/]*[0-~])")
_UNFINISHED_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*|[\]P_^][^\x07\n]*|[ -/]*)")
_CONTROL = re.compile(r"[\x01-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")
_MAX_ESCAPE = 4096
_MAX_HELD_LINE = 16 * 1024

END_BYTES = 16 * 1024
RESULT_BYTES = 2 * END_BYTES
FILE_BYTES = 64 * 1024 * 1024
_NOTES_BYTES = 2048
_MASK_NOTE = (
    "[Secret values are masked for you. Files and programs have the real ones, "
    "and the file tools keep a value whose marker you leave in its file.]"
)

_CHUNK_BYTES = 64 * 1024
_INLINE_BYTES = 4096
_LARGEST_PIPE = 1024 * 1024


class PlainText:
    """Turns a stream into the text that a terminal would show. It holds back a line that may be redrawn."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._escape = ""
        self._line = ""

    @property
    def holds_text(self) -> bool:
        return bool(self._line.strip())

    def feed(self, data: bytes) -> str:
        """Empty `data` means the end of the stream."""
        text = self._line + self._without_escapes(self._decoder.decode(data, final=not data))
        done, newline, line = text.rpartition("\n")
        if "\r" in done:
            done = "\n".join(map(_last_drawn, done.split("\n")))
        self._line = _last_drawn(line) + ("\r" if line.endswith("\r") else "")
        return done + newline + (self.flush() if len(self._line) > _MAX_HELD_LINE else "")

    def flush(self) -> str:
        line, self._line = self._line, ""
        return line.rstrip("\r")

    def _without_escapes(self, text: str) -> str:
        text, self._escape = self._escape + text, ""
        last = text.rfind("\x1b", -_MAX_ESCAPE)
        if last >= 0 and _UNFINISHED_ESCAPE.fullmatch(text, last):
            text, self._escape = text[:last], text[last:]
        text = _ESCAPE.sub("", _TO_FIRST_COLUMN.sub("\r", text))
        return _CONTROL.sub("", text).replace("\0", "\ufffd")


def _last_drawn(line: str) -> str:
    return line.rstrip("\r").rpartition("\r")[2]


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
        # The room for notes lets through a result that a tool has already cut to size.
        limit = RESULT_BYTES + _NOTES_BYTES
        if len(text) <= limit and len(sendable(text).encode()) <= limit:
            return text
        spool = self.spool()
        for start in range(0, len(text), 8 * RESULT_BYTES):
            spool.write(sendable(text[start : start + 8 * RESULT_BYTES]))
        return spool.take()


class Spool:
    """Takes any amount of text in bounded memory and disk. `write` may block on the disk."""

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
        note = f"[{left_out:,} bytes left out. {self._where_saved()}]"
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

    def _where_saved(self) -> str:
        if self._failure:
            return f"They could not be saved: {self._failure.strerror}."
        part = "whole output is" if self._saved == self._total else f"first {FILE_BYTES >> 20} MiB are"
        return f"The {part} in {self._path}; use grep or read_file on it."


class Capture:
    """Reads a command's output into a `Spool` as it comes."""

    def __init__(self, spool: Spool) -> None:
        self.news = asyncio.Event()
        """Set while there is output that nobody has taken."""
        self._spool = spool
        self._plain = PlainText()
        self._lock = asyncio.Lock()
        self._wake = asyncio.Event()
        self._finishing = False
        self._bytes = 0

    async def read(self, pipe: int) -> None:
        """Read until the pipe ends or `finish` is called, and close it."""
        os.set_blocking(pipe, False)
        try:
            while True:
                await self._readable(pipe)
                last = self._finishing
                try:
                    data = os.read(pipe, _LARGEST_PIPE if last else _CHUNK_BYTES)
                except BlockingIOError:
                    data = None
                if data:
                    await self._keep(data)
                if last or data == b"":
                    await self._keep(b"")
                    return
        finally:
            os.close(pipe)

    def finish(self) -> None:
        """Read only what is in the pipe by now: a process out of reach may hold it open for ever."""
        self._finishing = True
        self._wake.set()

    async def take(self) -> str:
        """The output since the last call, cut to the size of a result."""
        async with self._lock:
            if self._plain.holds_text:
                await self._write(self._plain.flush, 0)
            self.news.clear()
            return self._spool.take()

    async def _readable(self, pipe: int) -> None:
        if self._finishing:
            return
        loop = asyncio.get_running_loop()
        self._wake.clear()
        loop.add_reader(pipe, self._wake.set)
        try:
            await self._wake.wait()
        finally:
            loop.remove_reader(pipe)

    async def _keep(self, data: bytes) -> None:
        async with self._lock:
            await self._write(lambda: self._plain.feed(data), len(data))
            if self._spool.has_news or self._plain.holds_text:
                self.news.set()

    async def _write(self, text: Callable[[], str], more_bytes: int) -> None:
        """Small output is written inline: it reaches no file, and takes less time than a switch of thread."""
        self._bytes += more_bytes
        if self._bytes <= _INLINE_BYTES:
            self._spool.write(text())
        else:
            await asyncio.to_thread(lambda: self._spool.write(text()))
