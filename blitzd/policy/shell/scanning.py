"""Cuts a line into phrases, operators and keywords.

tree-sitter-bash can't be trusted with this step. It joins a line that begins with a backslash to the one
before, merges neighbouring backticks, misses those in here-documents, and gives arguments to redirects.
"""

import re

from blitzd.policy.shell.cursor import Cursor
from blitzd.policy.shell.heredocs import Heredoc
from blitzd.policy.shell.model import Redirect, Word
from blitzd.policy.shell.tokens import KEYWORDS, Phrase, Script
from blitzd.policy.shell.words import WordReader

_GAP = r"(?:[ \t]|(?<=[ \t\n])\\\n|\\\n(?=[ \t]))++"
_REDIRECT = r"&>>?|(\d*+)(<<<|<<-?|<>|[<>]&|>>|>\||[<>](?!\())"
_OPERATOR = r"&&|\|\||\|&|;;&?|;&|[;&|()\n]"
_STREAMS = ("/dev/null", "/dev/stdout", "/dev/stderr")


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
        """Only here is `time` a keyword, and not a program."""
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
