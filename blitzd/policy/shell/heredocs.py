"""Here-documents."""

import re
from dataclasses import dataclass

from blitzd.policy.shell.cursor import Cursor
from blitzd.policy.shell.tokens import Phrase
from blitzd.policy.shell.words import Scan, WordReader

_DELIMITER = re.compile(r"""\\?[\w.-]+|'[\w. -]+'|"[\w. -]+\"""")
_PARENTHESIS_OR_QUOTED = re.compile(r"""\\.|'[^']*'|"[^"]*"|`[^`]*`|[()]""", re.DOTALL)


@dataclass(frozen=True)
class Heredoc:
    """One whose text is still to come, after the end of the line."""

    phrase: Phrase
    source: str
    """The delimiter as it was typed."""
    strips_tabs: bool

    def read(self, cursor: Cursor, scan: Scan, *, in_substitution: bool) -> None:
        delimiter = self.source.strip("'\"\\")
        body = self._body(cursor, delimiter)
        if not _DELIMITER.fullmatch(self.source):
            cursor.found.doubt("a here-document has an unusual delimiter")
        if in_substitution and _may_end_early(body, delimiter):
            cursor.found.doubt("some versions of bash would end its here-document early")
        if delimiter == self.source and cursor.found.afford_reading(body):
            if "\\\n" in body:
                cursor.found.doubt("a here-document joins lines, which can move its end")
            WordReader(Cursor(body, cursor.found), scan, self.phrase.substitutions).read_document()

    def _body(self, cursor: Cursor, delimiter: str) -> str:
        lines: list[str] = []
        while cursor.at < len(cursor.text) and (match := cursor.take(r"([^\n]*)\n?")):
            line = match[1].lstrip("\t") if self.strips_tabs else match[1]
            if line == delimiter:
                return "".join(lines)
            lines.append(line + "\n")
        cursor.found.doubt("a here-document never ends")
        return "".join(lines)


def _may_end_early(body: str, delimiter: str) -> bool:
    # Inside `$( )`, bash 5 also stops at `EOF)`, and the bash 3 of macOS at any unmatched parenthesis.
    if any(line.startswith(delimiter) and ")" in line for line in body.split("\n")):
        return True
    depth = 0
    for piece in _PARENTHESIS_OR_QUOTED.findall(body):
        depth += (piece == "(") - (piece == ")")
        if depth < 0:
            return True
    return False
