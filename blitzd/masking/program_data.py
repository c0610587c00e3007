"""Logins in the data of a program that Blitz does not know, where a file's name and format tell little.

The sandbox leaves a file open if the program may need it, so whatever looks like a login in it is masked.
"""

import re
from collections.abc import Iterator
from itertools import filterfalse

from blitzd.masking.detection import Secret, named_secrets, obvious_secrets, secrets_in_text
from blitzd.masking.files import may_hold_secrets

CHOSEN_BY_A_PERSON = re.compile(r"(?i)(pass(word|wd|phrase)?|pwd|secret)$")
"""The name of a secret that may be plain words."""

_LOGIN = re.compile(
    r"(?i)auth(?!ors?\b)|bearer|login|session|token|key|secret|cred|cookie|password|access|refresh|netrc"
    r"|(?<![a-z])(api|pat|sid)(?![a-z])"
)
_NAME_OF_TOKEN = re.compile(r"(?i)token|auth|cred|pass|(api|access|secret|private)[_.-]?key")
# In logs and lock files, a random word with no label is a request's id or a checksum.
_FULL_OF_IDS = re.compile(r".*(\.log(\.\d+)?|/logs?/[^/]+|\.lock)")
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[^-]*+")
_TOKEN = re.compile(r"[A-Za-z0-9_+/-]{20,}")
_SHORT_TOKEN = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w+/=-]{8,19}")
# As around the hash in `Caches/acme-linux-amd64-HASH/bin`.
_PLAIN_PART = re.compile(
    r"(?:^|[_/-])(?:(?=[A-Fa-f]*+[G-Zg-z])(?:[A-Z]?[a-z]{3,}+)++\d{,2}|x86_64)(?=[_/-]|$)"
)
_CHANGE_OF_KIND = re.compile(r"[a-z](?=[A-Z\d])|[A-Z](?=\d)|\d(?=[A-Za-z])")
_SYLLABLES = re.compile(r"(?=[A-Za-z]{,3}[aeiouy])[A-Za-z][a-z]{3,}")
_UUID = re.compile(r"(?i)[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}")
# The last word of a label, or of a file's name, that says that a random word is no secret.
_PUBLIC = re.compile(
    r"""
    ( (?<![A-Za-z]) | (?<=[a-z])(?=[A-Z]) )
    (?i: (sha\d*|md5|check)?sums? | sha\d* | md5 | hash(es)? | digest | integrity | etag
       | commit | head | rev | revision | version | build | release | (uu|gu)?id ) $
    """,
    re.VERBOSE,
)
# A program's records may name the project's commits, and some tokens look the same.
_COMMIT = re.compile(r"\b[\da-f]{40}\b")
_MAX_LABEL = 40
_DIGIT = re.compile(r"\d")
# A name such as `esp32s3-devkitc-1-n8r8` has only shorter pieces.
_PIECE = re.compile(r"[A-Za-z0-9+]{10}")
# A file with more unlabelled random words than this is a table of checksums, or encoded data.
_MAX_TOKENS = 20
_MAX_TOKENS_IN_LOGIN = 100


def suggests_login(label: str) -> bool:
    return bool(_LOGIN.search(label))


def secrets_in_code(path: str, text: str) -> Iterator[Secret]:
    yield from secrets_in_text(path, text) if may_hold_secrets(path) else ()
    yield from filterfalse(_is_identifier, obvious_secrets(text))


def secrets_in_data(path: str, text: str) -> Iterator[Secret]:
    yield from secrets_in_code(path, text)
    yield from filterfalse(_is_identifier, named_secrets(text))
    name = path.rpartition("/")[2]
    yield from (Secret(name, token) for token in _tokens(path, _CERTIFICATE.sub("", text)))


def has_random_part(word: str) -> bool:
    return bool(_DIGIT.search(word) and _PIECE.search(word)) and any(map(_is_random, _PLAIN_PART.split(word)))


def _tokens(path: str, text: str) -> list[str]:
    is_login = any(map(suggests_login, path.split("/")[-2:]))
    if is_login and _SHORT_TOKEN.fullmatch(text.strip()):
        return [text.strip()]
    labelled, others = [], []
    for label, word in _random_words(text):
        if suggests_login(label):
            labelled.append(word)
        elif not _PUBLIC.search(label) and (is_login or not _COMMIT.search(word)):
            others.append(word)
    stem = path.rpartition("/")[2].lstrip(".").partition(".")[0]
    if _FULL_OF_IDS.fullmatch(path) or (_PUBLIC.search(stem) and not is_login):
        return labelled
    is_table = len(set(others)) > (_MAX_TOKENS_IN_LOGIN if is_login else _MAX_TOKENS)
    return labelled if is_table else labelled + others


def _random_words(text: str) -> Iterator[tuple[str, str]]:
    """Each with its label, which is the word before it on its line."""
    for token in _TOKEN.finditer(text):
        before = text[max(token.start() - _MAX_LABEL, 0) : token.start()].rpartition("\n")[2]
        label = ["", *re.findall(r"[\w-]+", before)][-1]
        yield from ((label, part) for part in _PLAIN_PART.split(token[0]) if _is_random(part))


def _is_random(part: str) -> bool:
    """Names and paths are made of words, and seldom go from letters to digits or capitals."""
    if not (_TOKEN.fullmatch(part) and _DIGIT.search(part) and _PIECE.search(part)):
        return False
    if not part.islower() and _is_mostly_words(part):
        return False
    longest_mean_run = 8 if part.isalnum() else 5
    return bool(_UUID.search(part)) or longest_mean_run * len(_CHANGE_OF_KIND.findall(part)) >= len(part)


def _is_identifier(secret: Secret) -> bool:
    """As in `"result_key": "ReservedEc2Instances"`, unlike `api_key = MyOwnSecret2024`."""
    may_be_token = _NAME_OF_TOKEN.search(secret.name) and _DIGIT.search(secret.value)
    return _is_mostly_words(secret.value) and not (may_be_token or CHOSEN_BY_A_PERSON.search(secret.name))


def _is_mostly_words(text: str) -> bool:
    return 2 * len("".join(_SYLLABLES.findall(text))) > len(text)
