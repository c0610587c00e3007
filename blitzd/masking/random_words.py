"""Finding the words in a text that a machine drew at random."""

import re
import string
from collections.abc import Iterator

_MIN_LENGTH = 20
# A longer word is encoded data, such as a picture.
_MAX_LENGTH = 2048
_WORD_BYTES = f"{string.ascii_letters}{string.digits}_+/-".encode()
_SHAPE = bytes(ord("w" if byte in _WORD_BYTES else " ") for byte in range(256))
# Spelt out, since a literal start is what makes the search fast.
_LONG_WORD = re.compile(b"w" * _MIN_LENGTH + b"+")
_MAX_LABEL = 40
_LAST_WORD = re.compile(r"(?:\.\w{1,4}\b)?[^\w\n-]*+([\w-]*+)")
"""Takes the text backwards, and passes over a token's own prefix, such as `ya29.`."""
_DIGIT = re.compile(r"\d")
# A name such as `esp32s3-devkitc-1-n8r8` has only shorter pieces.
_PIECE = re.compile(r"[A-Za-z0-9+]{10}")
# As around the hash in `Caches/acme-linux-amd64-HASH/bin`.
_PLAIN_PART = re.compile(
    r"(?:^|[_/-])(?:(?=[A-Fa-f]*+[G-Zg-z])(?:[A-Z]?[a-z]{3,}+)++\d{,2}|x86_64)(?=[_/-]|$)"
)
_CHANGE_OF_KIND = re.compile(r"[a-z](?=[A-Z\d])|[A-Z](?=\d)|\d(?=[A-Za-z])")
_SYLLABLES = re.compile(r"(?=[A-Za-z]{,3}[aeiouy])[A-Za-z][a-z]{3,}")
_UUID = re.compile(r"(?i)[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}")
_HEX = re.compile(r"[\da-fA-F]{20}")


def long_words(text: str) -> Iterator[tuple[str, str]]:
    """Those that may have a random part, each after its label, which is the word before it on its line."""
    label, last_end = "", -2
    for found in _LONG_WORD.finditer(text.encode("ascii", "replace").translate(_SHAPE)):
        start, end = found.span()
        # The parts of a JWT share a label.
        if not (start == last_end + 1 and text[last_end] == "."):
            before = _LAST_WORD.match(text[max(start - _MAX_LABEL, 0) : start][::-1])
            label = before[1][::-1] if before else ""
        word, last_end = text[start:end], end
        if len(word) <= _MAX_LENGTH and _DIGIT.search(word) and _PIECE.search(word):
            yield label, word


def random_parts(word: str) -> Iterator[str]:
    return filter(_is_random, _PLAIN_PART.split(word))


def kind_of(word: str) -> str:
    return "uuid" if _UUID.search(word) else "hex" if _HEX.search(word) else "other"


def is_mostly_words(text: str) -> bool:
    return 2 * len("".join(_SYLLABLES.findall(text))) > len(text)


def _is_random(part: str) -> bool:
    """Names and paths are made of words, and seldom go from letters to digits or capitals."""
    if not (len(part) >= _MIN_LENGTH and _DIGIT.search(part) and _PIECE.search(part)):
        return False
    if not part.islower() and is_mostly_words(part):
        return False
    longest_mean_run = 8 if part.isalnum() else 5
    return bool(_UUID.search(part)) or longest_mean_run * len(_CHANGE_OF_KIND.findall(part)) >= len(part)
