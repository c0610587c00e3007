"""Logins that a command prints from files that were not searched.

Those are in the dot-folders that only a command outside the sandbox can read, or are too large or too many in
the folder of a program that Blitz does not know.

They are learned from the output, and no file is read: a value from a file that the sandbox hides must not be
known, or masking would confirm guesses at it.
"""

import posixpath
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from blitzd.masking.data_files import is_data
from blitzd.masking.detection import Secret, named_secrets, obvious_secrets, secrets_in_text
from blitzd.masking.files import may_hold_secrets
from blitzd.masking.open_folders import is_login
from blitzd.masking.program_data import secrets_in_data

_SEPARATOR = re.compile(r"[;&|()\n]")
_SEQUENCE = re.compile(r"[;\n]|&&|\|\|")
_FILE_NAME = re.compile(r"^(?!/dev/null$).*(/|\w\.\w)")
_SUBSTITUTION = re.compile(r"(?<=/)\$\([^()]*\)")
_WORD = re.compile(r"(?:\\ |[^\s<>=])+")
_QUOTED = re.compile(r"""(?<!\S)[^\s"']*+("[^"]*"|'[^']*')\S*""")
_ASSIGNMENT = re.compile(r"\s*+(?:export )?(\w++)=(\S+)")
_VARIABLE = re.compile(r"^(?:~(?=/|$)|\$\{?(\w+)\}?)")
_CD = re.compile(r"(?<!\S)(?:cd|pushd)(?: +-\S+)*(?: +((?:\\ |\S)+)| *$)")
_NAME_FILTER = re.compile(r"(?:-i?name|--include|--glob|-g)[ =](\S+)")
_PRINTER = re.compile(r"\b(?:cat|head|tail|sed|awk|[ef]?grep|rg|[jy]q|cut|strings|sqlite3)\s")
_GREP = re.compile(r"\b(?:[ef]?grep|rg)\s")
# A line of context has `-` around its number.
_GREP_LINE = re.compile(r"^([^:\n]{1,300}?)(?::(?:\d+:)?|-\d+-(?![^\s:]*/))(.+)", re.MULTILINE)
# What lies deeper than this is a cache of other people's code, with its made-up keys.
_IN_DOT_FOLDER = re.compile(r"/(\.[^/]+|Library)(/[^/]+){1,5}")
_XML_LOGIN = re.compile(r"(?i)(password|passphrase|token|secret|apikey)$")
# As in `token = options.token2`, since the command may print code too.
_ATTRIBUTE = re.compile(r"[A-Za-z_]+\d?(\.[A-Za-z_]+\d?)+")
_MAX_WORD = 300


class PrintedLogins:
    """Finds them in the output of one command line, which is read only roughly."""

    def __init__(
        self, command: str, user_home: str, is_searched: Callable[[str], bool], programs: Sequence[Path] = ()
    ) -> None:
        self._home, self._is_searched, self._directory = user_home.rstrip("/"), is_searched, ""
        self._programs = tuple(f"{folder}/" for folder in programs)
        self._variables = {"HOME": self._home}
        self._is_grep = bool(user_home and _GREP.search(command))
        self._names_one, self._program_data, printed = False, "", []
        for word, is_printed in self._named_files(command) if user_home else ():
            self._names_one = self._names_one or self._may_be_login(word)
            printed += [word[:_MAX_WORD]] if is_printed and programs else []
            if (is_printed or "/" in word) and self._is_program_data(word):
                self._program_data = self._resolved(word[:_MAX_WORD])
        data = {word for word in printed if self._is_program_data(word)}
        others = (word for word in printed if word not in data and _FILE_NAME.search(word))
        is_mixed = self._is_grep or _SEQUENCE.search(command.strip()) or any(others)
        self._prints_only_data = bool(data) and not is_mixed

    def found_in(self, output: str) -> Iterator[Secret]:
        if self._names_one:
            # The command may print other things too, such as code.
            yield from obvious_secrets(output)
            in_xml = secrets_in_text("settings.xml", output)
            yield from (secret for secret in in_xml if _XML_LOGIN.search(secret.name))
        lines = _GREP_LINE.findall(output) if self._is_grep else []
        for path, line in lines:
            if self._may_be_login(path):
                yield from secrets_in_text(self._resolved(path), line)
        if self._programs:
            yield from self._in_program_data(output, [each for each in lines if "/" in each[0]])

    def _in_program_data(self, output: str, matches: list[tuple[str, str]]) -> Iterator[Secret]:
        """`matches` are the lines of a search that begin with a path, as (that path, the rest)."""
        texts = [(self._resolved(path), line) for path, line in matches if self._is_program_data(path)]
        found = [(path, each) for path, line in texts for each in secrets_in_data(path, line)]
        if (path := self._program_data) and not any(self._is_in_program(each) for each, _ in matches):
            # Random words that come from elsewhere are the ids and hashes that the model works with.
            secrets = secrets_in_data(path, output) if self._prints_only_data else named_secrets(output)
            found += [(path, each) for each in secrets if not _ATTRIBUTE.fullmatch(each.value)]
        return (secret for path, secret in found if is_login(secret, Path(path)))

    def _named_files(self, command: str) -> Iterator[tuple[str, bool]]:
        """The words that may be files, each with whether it may be printed.

        The directory and the variables follow the line as it is read.
        """
        is_traced = "set -x" in command
        for quoted in _SEPARATOR.split(_SUBSTITUTION.sub("any", command)):
            simple = re.sub("[\"']", "", quoted)
            words = _WORD.findall(simple)
            if words[:1] in (["source"], ["."]) and not is_traced:
                continue
            if found := _ASSIGNMENT.match(simple):
                self._variables[found[1]] = self._resolved(found[2])
            if found := _CD.search(simple):
                self._directory = self._resolved(found[1] or "~")
            words += [re.sub("[\"']", "", found[0]) for found in _QUOTED.finditer(quoted)]
            prints = bool(_PRINTER.search(simple))
            for word in (word for word in words if prints or not word.endswith("/*")):
                yield word, prints and not (word.startswith("-") or _PRINTER.fullmatch(f"{word} "))
            if found := _NAME_FILTER.search(simple):
                yield from ((f"{word}/any/{found[1][:_MAX_WORD]}", prints) for word in words[1:])

    def _resolved(self, word: str) -> str:
        path = _VARIABLE.sub(lambda found: self._variables.get(found[1] or "HOME", "/unknown"), word)
        return posixpath.normpath(posixpath.join(self._directory, path.replace("\\ ", " ")))[: 2 * _MAX_WORD]

    def _may_be_login(self, word: str) -> bool:
        if len(word) > _MAX_WORD or not (path := self._resolved(word)).startswith(self._home):
            return False
        if not _IN_DOT_FOLDER.fullmatch(path, len(self._home)):
            return False
        return (path.endswith("/*") or may_hold_secrets(path)) and not self._is_searched(path)

    def _is_in_program(self, word: str) -> bool:
        return bool(self._programs) and f"{self._resolved(word[:_MAX_WORD])}/".startswith(self._programs)

    def _is_program_data(self, word: str) -> bool:
        return self._is_in_program(word) and "/bin/" not in word and is_data(word.rpartition("/")[2])
