"""Finds everything that a command line may run. What isn't positively understood makes it unclear."""

import re
from dataclasses import dataclass, replace

from blitzd.policy.shell.builtins import folder_entered, is_plain
from blitzd.policy.shell.cursor import Cursor
from blitzd.policy.shell.findings import Findings
from blitzd.policy.shell.grammar import Role, uses
from blitzd.policy.shell.model import Line, Part, Word
from blitzd.policy.shell.options import Words
from blitzd.policy.shell.scanning import scan
from blitzd.policy.shell.tokens import KEYWORDS, Phrase, Script
from blitzd.policy.shell.variables import is_harmless, is_private
from blitzd.policy.shell.wrappers import carried_by

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)\+?=", re.ASCII)


def parse_line(line: str) -> Line:
    found = Findings()
    # bash marks quoting with two of these, and mishandles them in places.
    if re.search("[\0\x01\x7f]", line):
        found.doubt("it has a control character")
    _Walk(found).text(line)
    return found.line()


@dataclass(frozen=True)
class _Walk:
    found: Findings
    assignments: tuple[str, ...] = ()
    in_loop: bool = False

    def text(self, text: str) -> None:
        if self.found.afford_reading(text):
            self._script(scan(Cursor(text, self.found)))

    def _script(self, script: Script) -> None:
        for phrase, use in uses(script, self.found):
            walk = replace(self, in_loop=self.in_loop or use.in_loop)
            if use.role is Role.LOOP_VARIABLE:
                self._sets(" ".join(phrase.sources))
            with self.found.deeper() as allowed:
                for inner in phrase.substitutions if allowed else ():
                    walk._script(inner)
            self._redirects(phrase)
            if use.role is Role.COMMAND:
                walk._phrase(phrase)

    def _redirects(self, phrase: Phrase) -> None:
        self.found.redirects += phrase.redirects
        for redirect in phrase.redirects:
            if redirect.target.may_start_with("/dev/tcp/") or redirect.target.may_start_with("/dev/udp/"):
                self.found.doubt("a redirect may open a network connection", hides_commands=False)

    def _phrase(self, phrase: Phrase) -> None:
        names = []
        for source in phrase.sources:
            if not (match := _ASSIGNMENT.match(source)):
                break
            names.append(match[1])
        assignments, words = phrase.words[: len(names)], phrase.words[len(names) :]
        if not words:
            for name, assignment in zip(names, assignments, strict=True):
                if not is_harmless(assignment):
                    self._sets(name)
        elif names == ["IFS"] and words[0].text == "read":
            self._command(words)
        else:
            self._with(assignments)._command(words)

    def _command(self, words: Words) -> None:
        if not words or not self.found.afford(len(words)):
            return
        if not words[0].literal:
            self.found.doubt("a program's name comes from an expansion")
            return
        part = Part(tuple(words), self.assignments)
        # Behind `time`, bash would take these as syntax. It takes `a[ ]=1` so anywhere.
        if part.program in KEYWORDS or re.match(r"-|\w+(\[|\+?=)", part.program):
            self.found.doubt("its syntax is wrong or unusual")
        if not is_plain(part):
            self.found.doubt(
                f"`{part.program}` here can run other commands or change what they do",
                hides_commands=not _only_sets_up(part),
            )
        if folder := folder_entered(part):
            self._enters(folder)
        self._add(part)

    def _add(self, part: Part) -> None:
        carried = carried_by(part)
        if carried.unclear:
            self.found.doubt(carried.unclear)
        for folder in carried.folders:
            self._enters(folder)
        parts, at = self.found.parts, len(self.found.parts)
        parts.append(part)
        inner = self._with(carried.assignments)
        with self.found.deeper() as allowed:
            for words in carried.commands if allowed else ():
                inner._command(words)
            if allowed and carried.script:
                inner.text(carried.script)
        # Given by a path, it may be any program at all.
        if carried.passive and len(parts) > at + 1 and part.program == part.name:
            parts[at] = replace(part, passive=True)

    def _with(self, assignments: Words) -> "_Walk":
        added = tuple(word.text for word in assignments if not is_harmless(word))
        return replace(self, assignments=self.assignments + added)

    def _sets(self, name: str) -> None:
        if not is_private(name):
            self.found.doubt(
                "it sets a variable that can change what later commands do", hides_commands=False
            )

    def _enters(self, folder: Word) -> None:
        repeats = self.in_loop and not folder.text.startswith("/")
        self.found.folders.append(Word(folder.text, False) if repeats else folder)


def _only_sets_up(part: Part) -> bool:
    """`source FILE` and `export NAME=VALUE`, which hide no more than running a script does."""
    if part.program in ("source", "."):
        return len(part.words) == 2 and part.words[1].literal and not part.words[1].text.startswith("/dev/")
    return part.program == "export" and all(_ASSIGNMENT.match(word.text) for word in part.arguments)
