"""Turning what a program prints into the plain text that a terminal would be left showing."""

import codecs
import re

_TO_FIRST_COLUMN = re.compile(r"\x1b\[[01]?G")
_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|[\]P_^][^\x07\x1b\n]*|[ -/]*[0-~])")
_UNFINISHED_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*|[\]P_^][^\x07\n]*|[ -/]*)")
_CONTROL = re.compile(r"[\x01-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")
_LONGEST_ESCAPE = 4096
_LONGEST_HELD_LINE = 16 * 1024


class PlainText:
    """A filter for a stream. It holds back an unfinished line, which may yet be drawn over."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._escape = ""
        self._line = ""

    @property
    def holds_text(self) -> bool:
        return bool(self._line.strip())

    def feed(self, data: bytes) -> str:
        """No data means the end of the stream."""
        text = self._line + self._without_escapes(self._decoder.decode(data, final=not data))
        done, newline, line = text.rpartition("\n")
        if "\r" in done:
            done = "\n".join(map(_last_drawn, done.split("\n")))
        self._line = _last_drawn(line) + ("\r" if line.endswith("\r") else "")
        return done + newline + (self.flush() if len(self._line) > _LONGEST_HELD_LINE else "")

    def flush(self) -> str:
        line, self._line = self._line, ""
        return line.rstrip("\r")

    def _without_escapes(self, text: str) -> str:
        text, self._escape = self._escape + text, ""
        last = text.rfind("\x1b", -_LONGEST_ESCAPE)
        if last >= 0 and _UNFINISHED_ESCAPE.fullmatch(text, last):
            text, self._escape = text[:last], text[last:]
        text = _ESCAPE.sub("", _TO_FIRST_COLUMN.sub("\r", text))
        return _CONTROL.sub("", text).replace("\0", "\ufffd")


def _last_drawn(line: str) -> str:
    return line.rstrip("\r").rpartition("\r")[2]
