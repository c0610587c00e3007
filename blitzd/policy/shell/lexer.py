"""Cuts a command line into words, operators and here-documents, as bash does.

tree-sitter-bash can't be trusted with this step. It joins a line that begins with a backslash to the one
before, merges neighbouring backticks, misses those in here-documents, and gives arguments to redirects.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from blitzd.policy.shell.model import Findings, Redirect, Word

KEYWORDS = frozenset(
    {"!", "{", "}", "if", "then", "elif", "else", "fi", "while", "until", "for", "in", "do", "done"}
    | {"case", "esac", "select", "function", "coproc"}
)

_WORD_END = r"[ \t\n;&|()]|[<>](?!\()|\\\n[ \t]"
_NUMBER = r"\$[?#$]|\$\(\([0-9 +*/%-]+\)\)"
_VARIABLE = r"\$(?:[A-Za-z_]\w*|[0-9@*!-])"
# Only forms that neither assign nor evaluate: an offset or a subscript is arithmetic, which can run commands.
_BRACED = (
    r"\$\{#?(?:[A-Za-z_]\w*+(?:\[(?:\d+|[@*])\])?|\d+|[@*?])"
    r"(?::\d+(?::\d+)?|(?::?[-+]|[#%/^,])(?:[\w ./*?:,@%#=+^~-]|\$\w)*+)?\}"
)
_C_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "\\": "\\", "'": "'", '"': '"'}
# These match a word's unquoted characters. Each may find more than bash would expand, never less.
_BRACES = re.compile(r"\{(?=(?>.*?(?:,|\.\.)).*\})", re.DOTALL)
_PATTERN = re.compile(rf"[*?]|\[(?=.*\])|{_BRACES.pattern}", re.DOTALL)
_TILDE = re.compile(r"~|\w+\+?=(?:.*:)?~", re.DOTALL)
_MAX_BRACKETS = 32

_DELIMITER = re.compile(r"""\\?[\w.-]+|'[\w. -]+'|"[\w. -]+\"""")
_PARENTHESIS_OR_QUOTED = re.compile(r"""\\.|'[^']*'|"[^"]*"|`[^`]*`|[()]""", re.DOTALL)

_GAP = r"(?:[ \t]|(?<=[ \t\n])\\\n|\\\n(?=[ \t]))++"
_REDIRECT = r"&>>?|(\d*+)(<<<|<<-?|<>|[<>]&|>>|>\||[<>](?!\())"
_OPERATOR = r"&&|\|\||\|&|;;&?|;&|[;&|()\n]"
_STREAMS = ("/dev/null", "/dev/stdout", "/dev/stderr")


@dataclass
class Cursor:
    text: str
    found: Findings
    at: int = 0

    def more(self) -> bool:
        return self.at < len(self.text) and self.found.afford()

    def sees(self, pattern: str) -> re.Match[str] | None:
        return re.compile(pattern, re.ASCII | re.DOTALL).match(self.text, self.at)

    def take(self, pattern: str) -> re.Match[str] | None:
        match = self.sees(pattern)
        if match:
            self.at = match.end()
        return match

    def take_one(self) -> str:
        self.at += 1
        return self.text[self.at - 1]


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


Scan = Callable[[Cursor, bool], Script]
"""Scans commands: up to a closing parenthesis if the flag is set, else to the end."""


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


@dataclass(frozen=True)
class Heredoc:
    """A here-document whose body is still to be read, after the end of the current line."""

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


def scan(cursor: Cursor, in_substitution: bool = False) -> Script:
    with cursor.found.deeper() as allowed:
        return _Scanner(cursor, in_substitution).scan() if allowed else []


class _Scanner:
    def __init__(self, cursor: Cursor, in_substitution: bool) -> None:
        self._cursor = cursor
        self._doubt = cursor.found.doubt
        self._in_substitution = in_substitution
        self._script: Script = []
        self._heredocs: list[Heredoc] = []
        self._had_heredoc = False
        self._open = 0

    def scan(self) -> Script:
        cursor = self._cursor
        while cursor.more() and not (self._in_substitution and not self._open and cursor.sees(r"\)")):
            self._step()
        if self._heredocs or (self._in_substitution and not cursor.take(r"\)")):
            self._doubt("a substitution or a here-document never ends")
        # bash 5.2 runs a substitution from its own reprint, which loses separators after a here-document.
        if self._in_substitution and self._had_heredoc and not _is_one_pipeline(self._script):
            self._doubt("a substitution has a here-document among other commands")
        return self._script

    def _step(self) -> None:
        take = self._cursor.take
        if take(_GAP) or take(r"#[^\n]*"):
            return
        if match := take(_REDIRECT):
            self._redirect(match[1] or "", match[2] or match[0])
        elif self._in_condition() and (match := take(r"&&|\|\|")):
            self._phrase().add(Word(match[0], True), match[0])
        elif match := take(_OPERATOR):
            self._operator(match[0])
        elif self._cursor.sees(r"time[ \t]+[\w({./]") and self._at_pipeline():
            take("time")
        else:
            self._word()

    def _operator(self, operator: str) -> None:
        if operator == "(" and self._cursor.sees(r"\("):
            self._doubt("it has arithmetic, which can run commands")
        self._open += (operator == "(") - (operator == ")")
        self._script.append(operator)
        if operator == "\n":
            for heredoc in self._heredocs:
                heredoc.read(self._cursor, scan, in_substitution=self._in_substitution)
            self._heredocs.clear()

    def _word(self) -> None:
        substitutions: list[Script] = []
        word, source = self._read(substitutions)
        after_subject = self._script[-2:-1] in (["for"], ["case"]) and source in ("in", "do")
        if source in KEYWORDS and (self._at_command() or after_subject):
            self._script.append(source)
            return
        if source.startswith("{") and self._cursor.sees("[<>]"):
            self._doubt("a redirect sets a variable")
        self._phrase().substitutions += substitutions
        self._phrase().add(word, source)

    def _redirect(self, descriptor: str, operator: str) -> None:
        phrase = self._phrase()
        phrase.redirected = True
        self._cursor.take(_GAP)
        target, source = self._read(phrase.substitutions)
        glued = source.isdigit() and self._cursor.sees("[<>]")
        if len(descriptor) > 1 or not source or source.startswith("#") or glued:
            self._doubt("it has an unusual redirect")
        if operator in ("<<", "<<-"):
            self._heredocs.append(Heredoc(phrase, source, strips_tabs=operator == "<<-"))
            self._had_heredoc = True
        elif operator.endswith("&"):
            if not re.fullmatch(r"[0-9]-?|-", source):
                self._doubt(f"bash expands what follows {operator} twice")
                phrase.redirects.append(Redirect(target, writes=operator == ">&"))
        elif operator != "<<<" and source and not _is_stream(target, source):
            phrase.redirects.append(Redirect(target, writes=operator != "<"))

    def _read(self, substitutions: list[Script]) -> tuple[Word, str]:
        begin = self._cursor.at
        word = WordReader(self._cursor, scan, substitutions).read()
        source = self._cursor.text[begin : self._cursor.at]
        if self._heredocs and substitutions and "\n" in source:
            self._doubt("a substitution spans the start of a here-document")
        return word, source

    def _phrase(self) -> Phrase:
        if self._script and isinstance(last := self._script[-1], Phrase):
            return last
        self._script.append(phrase := Phrase())
        return phrase

    def _at_command(self) -> bool:
        last = self._script[-1] if self._script else "\n"
        return isinstance(last, str) and last not in ("for", "case", "in")

    def _at_pipeline(self) -> bool:
        """Whether a pipeline starts here. Only there is `time` a keyword, and not a program."""
        last = next((token for token in reversed(self._script) if token != "\n"), None)
        return self._at_command() and last not in ("|", "|&")

    def _in_condition(self) -> bool:
        last = self._script[-1] if self._script else None
        return isinstance(last, Phrase) and last.opens_condition and last.sources[-1] != "]]"


def _is_stream(target: Word, source: str) -> bool:
    if target.literal:
        return target.text in _STREAMS
    return re.fullmatch(r"[<>]\([^()]*\)", source) is not None


def _is_one_pipeline(script: Script) -> bool:
    joiners = "".join(token if isinstance(token, str) else "w" for token in script)
    return re.fullmatch(r"w(\|w)*", joiners.strip("\n")) is not None
