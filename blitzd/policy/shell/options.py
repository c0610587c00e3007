"""Two ways to judge a program's options: an allowlist (`Options`) and a denylist (`Flags`)."""

from collections.abc import Sequence
from dataclasses import dataclass

from blitzd.policy.shell.model import Word

Words = Sequence[Word]


@dataclass(frozen=True)
class Parsed:
    options: list[tuple[str, Word | None]]
    """Each name, without dashes, with its value."""
    operands: Words

    def has(self, names: str) -> bool:
        return any(name in names.split() for name, _ in self.options)

    def values(self, names: str) -> list[Word]:
        return [value for name, value in self.options if value and name in names.split()]


@dataclass(frozen=True)
class Options:
    """The known options, in the manner of getopt."""

    short: str = ""
    """Letters. A colon follows each letter that takes a value."""
    long: str = ""
    """Names. `=` follows each name that takes a value; any other may still have a value attached."""

    def parse(self, words: Words) -> Parsed | None:
        """Reads up to the first operand. None if an option is unknown, or might be."""
        options: list[tuple[str, Word | None]] = []
        at = 0
        while at < len(words) and words[at].may_start_with("-") and words[at].text != "-":
            word, at = words[at], at + 1
            if word == Word("--", True):
                break
            read = self._read(word.text) if word.literal else None
            if read is None:
                return None
            options += read
            if self._lacks_value(*read[-1]):
                if at == len(words) or words[at].may_split:
                    return None
                options[-1], at = (read[-1][0], words[at]), at + 1
        return Parsed(options, words[at:])

    def _read(self, text: str) -> list[tuple[str, Word | None]] | None:
        if text.startswith("--"):
            name, equals, value = text[2:].partition("=")
            known = name in self.long.replace("=", "").split()
            return [(name, Word(value, True) if equals else None)] if known else None
        read: list[tuple[str, Word | None]] = []
        for at, letter in enumerate(text[1:], 2):
            if letter == ":" or letter not in self.short:
                return None
            if letter + ":" in self.short and at < len(text):
                return [*read, (letter, Word(text[at:], True))]
            read.append((letter, None))
        return read

    def _lacks_value(self, name: str, value: Word | None) -> bool:
        takes = name + ":" in self.short if len(name) == 1 else name + "=" in self.long.split()
        return takes and value is None


@dataclass(frozen=True)
class Flags:
    """Options to look for, however they are clustered or abbreviated."""

    short: str = ""
    long: str = ""

    def may_be_in(self, words: Words) -> bool:
        ended = False
        for at, word in enumerate(words):
            if self._is(word.text) if word.literal else (word.may_hide_option and not ended):
                return True
            # After an option, `--` may be just its value.
            ended |= word == Word("--", True) and not (at and words[at - 1].may_start_with("-"))
        return False

    def absent_from(self, words: Words) -> bool:
        return not self.may_be_in(words)

    def _is(self, text: str) -> bool:
        if text.startswith("--"):
            name = text[2:].partition("=")[0]
            return bool(name) and any(known.startswith(name) for known in self.long.split())
        return text.startswith("-") and any(letter in text for letter in self.short)
