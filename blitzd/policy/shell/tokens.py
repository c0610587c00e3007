"""The pieces that a line is cut into."""

from dataclasses import dataclass, field

from blitzd.policy.shell.model import Redirect, Word

KEYWORDS = frozenset(
    {"!", "{", "}", "if", "then", "elif", "else", "fi", "while", "until", "for", "in", "do", "done"}
    | {"case", "esac", "select", "function", "coproc"}
)


@dataclass
class Phrase:
    """The words and redirects between two operators: a simple command, a loop's list or a case's pattern."""

    words: list[Word] = field(default_factory=list)
    sources: list[str] = field(default_factory=list)
    """Each word as it was typed."""
    redirects: list[Redirect] = field(default_factory=list)
    substitutions: list["Script"] = field(default_factory=list)
    redirected: bool = False

    @property
    def opens_condition(self) -> bool:
        # After a redirect, `[[` is the name of a program.
        return self.sources[:1] == ["[["] and not self.redirected

    def add(self, word: Word, source: str) -> None:
        self.words.append(word)
        self.sources.append(source)


Script = list[Phrase | str]
"""Phrases, with the operators and keywords between them."""
