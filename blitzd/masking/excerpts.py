"""The parts of a text that may set a secret. Finding them is much faster than searching all of it."""

import re
from collections import defaultdict
from collections.abc import Iterator

from blitzd.masking.detection import is_surely_secret_name, may_name_secret

MAX_VALUE_LENGTH = 16 * 1024
MAX_DOUBTFUL_VALUES = 100
"""More under one name such as `cacheKey` are ids."""

# These four take the text in lower case. The first has a part of each name that `may_name_secret` takes.
_SETTING = re.compile(
    rb"""
    (?P<name> (?: auth | token | key | secret | cred | cookie | pass | pat | pw | jwt | dsn | webhook | salt
                | pepper | pin | mnemonic | session | header ) [\w.-]{,128}+ )
    (?: </key>\s*+<string | "\s++value )? \\?+ ["']?+ [ \t]*+ (?:[:?]?=|[:>]) (?! \s*+[{\[]\s )
    (?: [ ]*+ [|>] [+-]?+ )?+ \s{,200}+
    (?= (?P<value> \\?+ ["']{1,3}+ \s*+ [^"\n]{,512}+ | (?:(?:bearer|basic)[ ])?+ [^\s"]{1,512}+ ) )
    """,
    re.VERBOSE,
)
_LOOSE_PASSWORD = re.compile(rb"pass(?:word)?+\s++[a-z.,]*+[^\sa-z.,]")
_URL_LOGIN = re.compile(rb"://(?:[^/\s:@]*+:[^/\s@]++|[\w-]{20,}+)@")
_PRIVATE_KEY = re.compile(rb"private key[a-z ]*+-----(?:[^-]++|-(?!----))*+-----end")

_FIELD_STARTS = {b"\n": 1, b'",': 2, b"{": 0}
"""Each with how much of it lies before the field."""
_FIELD_END = re.compile(rb"""(?<!"{3}|'{3})\n(?!"{3}|'{3})|(?<!\\)"[,}]""")
_MAX_BEFORE = 200
_START_OF_NAME = re.compile(r"[\w.-]*+")
"""Takes the text backwards."""
_SHORT_TEXT = 4096


def excerpts(text: str) -> str:
    """One a line: the lines, or the fields of a long line, that have a label, a login or a key."""
    # One byte for each character, so that positions hold in both.
    lower = text.encode("ascii", "replace").lower()
    spans = [
        each.span() for kind in (_LOOSE_PASSWORD, _URL_LOGIN, _PRIVATE_KEY) for each in kind.finditer(lower)
    ]
    spans += _settings(text, lower)
    if spans and len(text) <= _SHORT_TEXT:
        return text
    fields, first, done = {}, 0, 0
    for start, end in sorted(spans):
        if start >= done:
            first = _field_start(lower, max(start - _MAX_BEFORE, done), start)
        if end > done:
            found = _FIELD_END.search(lower, end, end + MAX_VALUE_LENGTH)
            done = fields[first] = found.end() if found else end + MAX_VALUE_LENGTH
    return "\n".join(dict.fromkeys(text[start:end].rstrip("\n") for start, end in fields.items()))


def _settings(text: str, lower: bytes) -> Iterator[tuple[int, int]]:
    """Where each value that may be a secret is first set. A log repeats the same ones on every line."""
    values: dict[str, dict[str, tuple[int, int]]] = defaultdict(dict)
    for found in _SETTING.finditer(lower):
        start, end = found.span("name")
        before = _START_OF_NAME.match(text[max(start - _MAX_BEFORE, 0) : start][::-1])
        if may_name_secret(name := text[start - (before.end() if before else 0) : end]):
            values[name].setdefault(text[slice(*found.span("value"))], found.span())
    for name, spans in values.items():
        if len(spans) <= MAX_DOUBTFUL_VALUES or is_surely_secret_name(name):
            yield from spans.values()


def _field_start(text: bytes, earliest: int, latest: int) -> int:
    found = ((text.rfind(mark, earliest, latest), before) for mark, before in _FIELD_STARTS.items())
    return max((at + before for at, before in found if at >= 0), default=earliest)
