"""Logins that a command prints from dot-folders that are not searched, as one outside the sandbox can.

They are learned from the output, and no file is read: a value from a file that the sandbox hides must not be
known, or masking would confirm guesses at it.
"""

import posixpath
import re
from collections.abc import Callable, Iterator

from blitzd.masking.detection import Secret, obvious_secrets, secrets_in_text
from blitzd.masking.files import may_hold_secrets

_SEPARATOR = re.compile(r"[;&|()\n]")
_SUBSTITUTION = re.compile(r"(?<=/)\$\([^()]*\)")
_WORD = re.compile(r"(?:\\ |[^\s<>=])+")
_QUOTED = re.compile(r"""(?<!\S)[^\s"']*+("[^"]*"|'[^']*')\S*""")
_ASSIGNMENT = re.compile(r"\s*+(?:export )?(\w++)=(\S+)")
_VARIABLE = re.compile(r"^(?:~(?=/|$)|\$\{?(\w+)\}?)")
_CD = re.compile(r"(?<!\S)(?:cd|pushd)(?: +-\S+)*(?: +((?:\\ |\S)+)| *$)")
_NAME_FILTER = re.compile(r"(?:-i?name|--include|--glob|-g)[ =](\S+)")
_PRINTER = re.compile(r"\b(?:cat|head|tail|sed|awk|[ef]?grep|rg)\s")
_GREP = re.compile(r"\b(?:[ef]?grep|rg)\s")
# A line of context has `-` around its number.
_GREP_LINE = re.compile(r"^([^:\n]{1,300}?)(?::(?:\d+:)?|-\d+-(?![^\s:]*/))(.+)", re.MULTILINE)
# What lies deeper than this is a cache of other people's code, with its made-up keys.
_IN_DOT_FOLDER = re.compile(r"/(\.[^/]+|Library)(/[^/]+){1,5}")
_XML_LOGIN = re.compile(r"(?i)(password|passphrase|token|secret|apikey)$")
_MAX_WORD = 300


class PrintedLogins:
    """Finds them in the output of one command line, which is read only roughly."""

    def __init__(self, command: str, user_home: str, is_searched: Callable[[str], bool]) -> None:
        self._home, self._is_searched, self._directory = user_home.rstrip("/"), is_searched, ""
        self._variables = {"HOME": self._home}
        self._is_grep = bool(user_home and _GREP.search(command))
        self._names_one = False
        for word in self._named_files(command) if user_home else ():
            self._names_one = self._names_one or self._may_be_login(word)

    def found_in(self, output: str) -> Iterator[Secret]:
        if self._names_one:
            # The command may print other things too, such as code.
            yield from obvious_secrets(output)
            in_xml = secrets_in_text("settings.xml", output)
            yield from (secret for secret in in_xml if _XML_LOGIN.search(secret.name))
        for path, line in _GREP_LINE.findall(output) if self._is_grep else ():
            if self._may_be_login(path):
                yield from secrets_in_text(self._resolved(path), line)

    def _named_files(self, command: str) -> Iterator[str]:
        """The words that may be files. The directory and the variables follow the line as it is read."""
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
            prints = _PRINTER.search(simple)
            yield from (word for word in words if prints or not word.endswith("/*"))
            if found := _NAME_FILTER.search(simple):
                yield from (f"{word}/any/{found[1][:_MAX_WORD]}" for word in words[1:])

    def _resolved(self, word: str) -> str:
        path = _VARIABLE.sub(lambda found: self._variables.get(found[1] or "HOME", "/unknown"), word)
        return posixpath.normpath(posixpath.join(self._directory, path.replace("\\ ", " ")))[: 2 * _MAX_WORD]

    def _may_be_login(self, word: str) -> bool:
        if len(word) > _MAX_WORD or not (path := self._resolved(word)).startswith(self._home):
            return False
        if not _IN_DOT_FOLDER.fullmatch(path, len(self._home)):
            return False
        return (path.endswith("/*") or may_hold_secrets(path)) and not self._is_searched(path)
