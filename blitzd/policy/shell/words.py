"""Reads one word as bash does: its quotes, escapes and expansions."""

import re
from collections.abc import Callable

from blitzd.policy.shell.cursor import Cursor
from blitzd.policy.shell.model import Word
from blitzd.policy.shell.tokens import Phrase, Script

Scan = Callable[[Cursor, bool], Script]
"""Scans commands: up to a closing parenthesis if told to, else to the end."""

_WORD_END = r"[ \t\n;&|()]|[<>](?!\()|\\\n[ \t]"
_NUMBER = r"\$[?#$]|\$\(\([0-9 +*/%-]+\)\)"
_VARIABLE = r"\$(?:[A-Za-z_]\w*|[0-9@*!-])"
# Only forms that neither assign nor evaluate: an offset or a subscript is arithmetic, which can run commands.
_BRACED = (
    r"\$\{#?(?:[A-Za-z_]\w*+(?:\[(?:\d+|[@*])\])?|\d+|[@*?])"
    r"(?::\d+(?::\d+)?|(?::?[-+]|[#%/^,])(?:[\w ./*?:,@%#=+^~-]|\$\w)*+)?\}"
)
_C_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "\\": "\\", "'": "'", '"': '"'}
# Over a word's unquoted characters. Each may find more than bash would expand, never less.
_BRACES = re.compile(r"\{(?=(?>.*?(?:,|\.\.)).*\})", re.DOTALL)
_PATTERN = re.compile(rf"[*?]|\[(?=.*\])|{_BRACES.pattern}", re.DOTALL)
_TILDE = re.compile(r"~|\w+\+?=(?:.*:)?~", re.DOTALL)
_MAX_BRACKETS = 32


class WordReader:
    """Reads a single word, and adds the commands inside it to `substitutions`."""

    def __init__(self, cursor: Cursor, scan: Scan, substitutions: list[Script]) -> None:
        self._cursor = cursor
        self._doubt = cursor.found.doubt
        self._scan = scan
        self._substitutions = substitutions
        self._pieces: list[tuple[str, bool]] = []
        self._start: str | None = None
        self._splits = False

    def read(self) -> Word:
        begin = self._cursor.at
        while self._cursor.more() and not self._cursor.sees(_WORD_END):
            self._unquoted()
        return self._word(self._cursor.text[begin : self._cursor.at])

    def read_document(self) -> None:
        while self._cursor.more():
            self._quoted()

    def _unquoted(self) -> None:
        take = self._cursor.take
        if match := take(r"'([^']*)'") or take(r"\\([^\n])"):
            self._add(match[1])
        elif take('"'):
            while self._cursor.more() and not self._cursor.sees('"'):
                self._quoted()
            if not take('"'):
                self._doubt("a quote is never closed")
        elif match := take(r"\$'((?:[^'\\]|\\.)*+)'"):
            self._c_string(match[1])
        elif take(r"[<>]\("):
            self._process_substitution()
        elif take(r"\\\n"):
            self._doubt("a word is split over two lines")
        elif not self._expansion(quoted=False):
            match = take(r"[^ \t\n;&|()<>'\"\\$`]+")
            text = match[0] if match else self._cursor.take_one()
            if text in "'\\" or not text.isprintable() or (text == "$" and self._cursor.sees('"')):
                self._doubt("it has an open quote or an unusual character")
            self._pieces.append((text, False))

    def _quoted(self) -> None:
        take = self._cursor.take
        if match := take(r'([^"\\$`]+)') or take(r'\\(["\\$`])') or take(r"\\\n()"):
            self._add(match[1])
        elif not self._expansion(quoted=True):
            self._add(self._cursor.take_one())

    def _expansion(self, *, quoted: bool) -> bool:
        cursor, take = self._cursor, self._cursor.take
        if cursor.sees(r"\$\$[({\[']"):
            self._doubt("bash reads $$ before a bracket or a quote in two ways")
        if take(_NUMBER):
            self._expands()
        elif match := take(_VARIABLE) or take(_BRACED):
            self._expands(splits=not quoted or "@" in match[0])
        elif take(r"\$\(\([^()$`]*+\)\)|\$[{\[]|\$\\\n"):
            self._doubt("it has arithmetic or an expansion that can run commands")
            self._expands(splits=True)
        elif take(r"\$\("):
            if cursor.sees(r"\("):
                self._doubt("it has arithmetic, which can run commands")
            self._substitutions.append(self._scan(cursor, True))
            self._expands(splits=not quoted)
        elif match := take(r"`((?:[^`\\]|\\.)*+)(`?)"):
            # Brace expansion takes a double quote in here for the end of the one outside.
            if "\\" in match[1] or not match[2] or (quoted and '"' in match[1]):
                self._doubt("its backticks are never closed, or hold escapes or quotes")
            inner = re.sub(r"\\([\\$`])", r"\1", match[1])
            self._substitutions.append(self._scan(Cursor(inner, cursor.found), False))
            self._expands(splits=not quoted)
        else:
            return False
        return True

    def _process_substitution(self) -> None:
        self._substitutions.append(self._scan(self._cursor, True))
        if not any(isinstance(token, Phrase) for token in self._substitutions[-1]):
            self._doubt("a process substitution is empty")
        self._expands(begins="/dev/fd/")

    def _c_string(self, body: str) -> None:
        if set(re.findall(r"\\(.)", body, re.DOTALL)) <= _C_ESCAPES.keys():
            self._add(re.sub(r"\\(.)", lambda escape: _C_ESCAPES[escape[1]], body))
        else:
            self._expands()

    def _add(self, text: str) -> None:
        self._pieces.append((text, True))

    def _expands(self, *, splits: bool = False, begins: str = "") -> None:
        if self._start is None:
            self._start = "".join(text for text, _ in self._pieces) + begins
        self._splits |= splits

    def _word(self, source: str) -> Word:
        value = "".join(text for text, _ in self._pieces)
        bare = "".join("_" * len(text) if quoted else text for text, quoted in self._pieces)
        if bare.count("{") + bare.count("[") > _MAX_BRACKETS:
            self._doubt("a word has too many brackets to follow")
            return Word(source, False)
        # Braces expand first, so `{$,}{x@P}` builds an expansion, and `{Z..a}` yields a backtick.
        if _BRACES.search(bare) and (
            "$" in bare or re.search(r"[\\'`(]|[A-Z]\.\.[a-z]|[a-z]\.\.[A-Z]", source)
        ):
            self._doubt("its braces may build another expansion")
        if self._splits:
            return Word(source, False)
        starts = [] if self._start is None else [self._start]
        if pattern := _PATTERN.search(bare):
            starts.append(value[: pattern.start()])
        if _TILDE.match(bare):
            # The home folder is a path, but `~-` and `~+` stand for variables.
            home = "~" if re.match(r"~(/|$)", bare) else ""
            starts.append(home or value[: bare.index("~")])
        if not starts:
            return Word(value, True)
        return Word(source, False, start=min(starts, key=len), single=not pattern)
