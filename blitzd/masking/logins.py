"""Logins that a command prints from deeper in the home's dot-folders than is searched.

They are learned from the output, and no file is read: a value from a file that the sandbox hides must not be
known, or masking would confirm guesses at it.
"""

import posixpath
import re
from collections.abc import Callable, Iterator

from blitzd.masking.detection import Secret, obvious_secrets, secrets_in_text
from blitzd.masking.files import may_hold_secrets

_SEPARATOR = re.compile(r"[;&|()\n]")
_WORD = re.compile(r"(?:\\ |[^\s<>=])+")
_QUOTED = re.compile(r"""(?<!\S)[^\s"']*+("[^"]*"|'[^']*')\S*""")
_HOME = re.compile(r"^(~|\$HOME|\$\{HOME\})(?=/|$)")
# What lies deeper than this is a cache of other people's code, with its made-up keys.
_IN_DOT_FOLDER = re.compile(r"/(\.[^/]+|Library)(/[^/]+){1,4}")
_GREP_LINE = re.compile(r"^([^:\n]{1,300}):(?:\d+:)?(.+)", re.MULTILINE)
_GREP = re.compile(r"\b(?:[ef]?grep|rg)\s")
_MAX_WORD = 300


class PrintedLogins:
    """Finds them in the output of one command line."""

    def __init__(self, command: str, user_home: str, is_searched: Callable[[str], bool]) -> None:
        self._home, self._is_searched, self._directory = user_home.rstrip("/"), is_searched, ""
        self._is_grep, self._names_one = bool(user_home and _GREP.search(command)), False
        for simple in _SEPARATOR.split(command) if user_home else ():
            words = _WORD.findall(re.sub("[\"']", "", simple))
            if words[:1] in (["source"], ["."]):
                continue
            if "cd" in words:
                self._directory = self._resolved([*words, "~"][words.index("cd") + 1])[:_MAX_WORD]
            words += [re.sub("[\"']", "", found[0]) for found in _QUOTED.finditer(simple)]
            self._names_one |= any(map(self._may_be_login, words))

    def found_in(self, output: str) -> Iterator[Secret]:
        if self._names_one:
            # The command may print other things too, such as code.
            yield from obvious_secrets(output)
            yield from secrets_in_text("settings.xml", output)
        for path, line in _GREP_LINE.findall(output) if self._is_grep else ():
            if self._may_be_login(path):
                yield from secrets_in_text(self._resolved(path), line)

    def _resolved(self, word: str) -> str:
        path = _HOME.sub(lambda _: self._home, word.replace("\\ ", " "))
        return posixpath.normpath(posixpath.join(self._directory, path))

    def _may_be_login(self, word: str) -> bool:
        if len(word) > _MAX_WORD or not (path := self._resolved(word)).startswith(self._home):
            return False
        is_named = _IN_DOT_FOLDER.fullmatch(path, len(self._home)) and (
            path.endswith("/*") or may_hold_secrets(path)
        )
        return bool(is_named) and not self._is_searched(path)
