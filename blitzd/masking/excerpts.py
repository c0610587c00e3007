"""The parts of a text that may hold a secret. Finding them is much faster than searching all of it."""

import re
import string
from collections.abc import Iterator
from itertools import islice

from blitzd.masking.program_data import has_random_part

# These three take the text in lower case.
_LABELLED = re.compile(
    rb"""
    (?: auth | bearer | login | session | token | key | secret | cred | cookie | pass | access | refresh | api
      | pat | sid | pw | jwt | dsn | webhook | salt | pepper | pin | netrc )
    [\w.-]{,64}+ (?P<password> (?<=password) | (?<=passwd) | (?<=passphrase) )?
    (?: </key>\s*+<string | "\s++value )?
    (?: ["']?+ [ \t]*+ [:?]?[:=>] (?! \s*+[{\[] ) \W{,40}+ (?(password) | [\w+/=-]{16} )
      | \W{1,40}+ (?=[^\s"'<]{6}) [^\s"'<\d]{,64}+ \d
      | (?<=login) \s++ \S++ \s++ password \s++ \S )
    """,
    re.VERBOSE,
)
_URL_LOGIN = re.compile(rb"://[^/\s:@]*+:[^/\s@]++@")
_PRIVATE_KEY = re.compile(rb"private key[a-z ]*+-----(?:[^-]++|-(?!----))*+-----end")

_WORD_BYTES = f"{string.ascii_letters}{string.digits}_+/-".encode()
_SHAPE = bytes(ord("w" if byte in _WORD_BYTES else " ") for byte in range(256))
# Spelt out, since a literal start is what makes the search fast.
_LONG_WORD = re.compile(b"w" * 20 + b"+")
# A text with more is a table of ids or checksums, in which only a label marks a secret.
_MAX_RANDOM_WORDS = 200

_FIELD_STARTS = (b"\n", b"\0", b'",', b"{")
_FIELD_END = re.compile(rb'[\n\0]|"[,}]')
_MAX_BEFORE = 200
MAX_VALUE_BYTES = 16 * 1024


def excerpts(text: bytes) -> bytes:
    """One a line: the lines, or the fields of a long line, with a label, a login or a random word."""
    lower = text.lower()
    spans = [each.span() for kind in (_LABELLED, _URL_LOGIN, _PRIVATE_KEY) for each in kind.finditer(lower)]
    words = list(islice(_random_words(text), _MAX_RANDOM_WORDS + 1))
    spans += words if len(words) <= _MAX_RANDOM_WORDS else []
    fields, first, done = {}, 0, 0
    for start, end in sorted(spans):
        if start >= done:
            earliest = max(start - _MAX_BEFORE, done)
            first = max(earliest, *(_after_last(mark, text, earliest, start) for mark in _FIELD_STARTS))
        if end > done:
            found = _FIELD_END.search(text, end, end + MAX_VALUE_BYTES)
            done = fields[first] = found.end() if found else end + MAX_VALUE_BYTES
    return b"\n".join(dict.fromkeys(text[start:end].rstrip(b"\n\0") for start, end in fields.items()))


def _random_words(text: bytes) -> Iterator[tuple[int, int]]:
    spans = (each.span() for each in _LONG_WORD.finditer(text.translate(_SHAPE)))
    return ((start, end) for start, end in spans if has_random_part(text[start:end].decode()))


def _after_last(mark: bytes, text: bytes, start: int, end: int) -> int:
    return at + len(mark) if (at := text.rfind(mark, start, end)) >= 0 else 0
