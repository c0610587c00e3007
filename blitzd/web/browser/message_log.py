"""A page's messages since the model was last told. The log is bounded, since a page can flood it."""

from collections import Counter

from blitz.text import one_line, sendable


class MessageLog:
    def __init__(self, max_lines: int, width: int) -> None:
        self._max_lines = max_lines
        self._width = width
        self._counts: Counter[str] = Counter()
        self._dropped = 0

    def add(self, text: str) -> None:
        line = one_line(sendable(text[: 2 * self._width]), self._width)
        if line not in self._counts and len(self._counts) >= self._max_lines:
            self._dropped += self._counts.pop(next(iter(self._counts)))
        self._counts[line] += 1

    def take(self) -> list[str]:
        lines = [f"{self._dropped} earlier ones are left out."] if self._dropped else []
        lines += [line if count == 1 else f"{line} ({count} times)" for line, count in self._counts.items()]
        self._counts, self._dropped = Counter(), 0
        return lines
