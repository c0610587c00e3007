"""Logins in the data of a program that Blitz does not know, where a file's name and format tell little.

The sandbox leaves a file open if the program may need it, so whatever looks like a login in it is masked.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import filterfalse

from blitzd.masking.detection import (
    Secret,
    is_surely_secret_name,
    looks_secret,
    named_secrets,
    obvious_secrets,
)
from blitzd.masking.excerpts import MAX_DOUBTFUL_VALUES, excerpts
from blitzd.masking.random_words import is_mostly_words, kind_of, long_words, random_parts

CHOSEN_BY_A_PERSON = re.compile(r"(?i)(pass(word|wd|phrase)?|pwd|secret)$")
"""The name of a secret that may be plain words."""

_LOGIN = re.compile(
    r"(?i)auth(?!ors?\b)|bearer|login|session|token|key|secret|cred|cookie|password|access|refresh|netrc"
    r"|(?<![a-z])(api|pat|sid)(?![a-z])"
)
# SQLite stores a row's columns with nothing between them.
_JOINED_LABEL = re.compile(r"(?i)[a-z_-]{,30}?(token|secret|api[_-]?key|password)(?=[\w+/-]{20})")
# In logs, histories and lock files, a random word with no label is an id or a checksum.
_FULL_OF_IDS = re.compile(r".*(\.log(\.\d+)?|/logs?/[^/]+|\.jsonl|history|\.lock)")
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[^-]*+")
_SHORT_TOKEN = re.compile(r"\s*+((?=.*\d)(?=.*[A-Za-z])[\w+/=-]{8,19})\s*+")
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
_DIGIT = re.compile(r"\d")
# More random words of one kind are ids, checksums or encoded data.
_MAX_TOKENS = 20
_MAX_TOKENS_IN_LOGIN = 100


def suggests_login(label: str) -> bool:
    return bool(_LOGIN.search(label))


def secrets_in_code(path: str, text: str) -> Iterator[Secret]:
    """Those whose name and value both look secret, and tokens with a known prefix."""
    yield from filterfalse(_is_identifier, obvious_secrets(excerpts(text)))
    for label, word in long_words(text):
        if looks_secret("", word):
            yield Secret(label or "token", word)
        elif is_surely_secret_name(label):
            yield from (Secret(label, part) for part in random_parts(word))


def secrets_in_data(path: str, text: str) -> Iterator[Secret]:
    settings = excerpts(text)
    named = [*obvious_secrets(settings), *named_secrets(settings)]
    # As in JSON that is stored in a string.
    named += named_secrets(settings.replace('\\"', '"')) if '\\"' in settings else ()
    labelled, others = _random_words(path, _CERTIFICATE.sub("", text))
    found = dict.fromkeys([*filterfalse(_is_identifier, named), *labelled])
    counts = Counter(each.name for each in found)
    yield from (
        each for each in found if counts[each.name] <= MAX_DOUBTFUL_VALUES or is_surely_secret_name(each.name)
    )
    yield from (Secret(path.rpartition("/")[2], word) for word in others)


def _random_words(path: str, text: str) -> tuple[list[Secret], list[str]]:
    """Those whose label suggests a login, and the others that may be one."""
    is_login = any(map(suggests_login, path.split("/")[-2:]))
    if is_login and (whole := _SHORT_TOKEN.fullmatch(text)):
        return [], [whole[1]]
    most, labelled, others = _most_unlabelled(path, is_login=is_login), [], []
    kinds: dict[str, dict[str, None]] = defaultdict(dict)
    for before, whole_word in long_words(text):
        joined = _JOINED_LABEL.match(whole_word)
        label, word = (joined[0], whole_word[joined.end() :]) if joined else (before, whole_word)
        if suggests_login(label):
            labelled += [Secret(label, part) for part in random_parts(word)]
        elif looks_secret("", word):
            others.append(word)
        elif len(kind := kinds[kind_of(word)]) <= most and not _PUBLIC.search(label):
            kind |= dict.fromkeys(part for part in random_parts(word) if is_login or not _COMMIT.search(part))
    return labelled, others + [word for kind in kinds.values() if len(kind) <= most for word in kind]


def _most_unlabelled(path: str, *, is_login: bool) -> int:
    stem = path.rpartition("/")[2].lstrip(".").partition(".")[0]
    if _FULL_OF_IDS.fullmatch(path) or (_PUBLIC.search(stem) and not is_login):
        return 0
    return _MAX_TOKENS_IN_LOGIN if is_login else _MAX_TOKENS


def _is_identifier(secret: Secret) -> bool:
    """As in `"result_key": "ReservedEc2Instances"`, unlike `api_key = MyOwnSecret2024`."""
    # A token in lower case has runs of letters by chance.
    is_one_run = secret.value.islower() and secret.value.isalnum()
    may_be_token = (is_one_run or is_surely_secret_name(secret.name)) and _DIGIT.search(secret.value)
    return is_mostly_words(secret.value) and not (may_be_token or CHOSEN_BY_A_PERSON.search(secret.name))
