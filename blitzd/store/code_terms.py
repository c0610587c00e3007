"""The words by which a workspace is indexed and found. An identifier counts as its parts, and as a whole.

An entry is deleted by giving its words again, so a change to them takes a new version of the index.
"""

import re
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import Self

from blitzd.store.terms import MAX_QUERY_TERMS, MIN_PREFIX, STOP_WORDS, indexed, pairs, words_of

# A longer word is taken for encoded data, and is not indexed.
_MAX_WORD = 128
_WORD = re.compile("[0-9A-Za-z_\x80-\U0010ffff]+")
# parse|Http, base64|Url and HTTP|Server, but not I|Ds.
_CAMEL_BOUNDARY = re.compile("(?=[A-Z])(?:(?<=[a-z0-9])|(?<=[A-Z])(?=.(?!s(?![a-z]))[a-z]))")
# A Go method's receiver comes before its name. What must follow the name keeps prose out.
DEFINITION = re.compile(
    r"(?:class|def|enum|fn|func|function|interface|struct|trait|type) (?:\([^()\n]{1,80}\) )?(\w+)"
    r"(?: ?[(:<={\[]| (?:extends|implements|interface|struct)\b)"
)


def defined_in(text: str) -> str:
    return " ".join(DEFINITION.findall(text))


def index_terms(text: str) -> str:
    return " ".join(map(_terms, _WORD.findall(text)))


@dataclass(frozen=True)
class Query:
    words: list[list[str]]
    """Each word of the query, as a list of its parts."""
    keywords: list[list[str]]
    """The words that are not stop words, or all of them if every one is."""

    @classmethod
    def of(cls, text: str) -> Self:
        words = []
        for word in _WORD.findall(text):
            parts, stretches = words_of(_split_camel_case(word))
            words += [parts] if parts else []
            words += [[term] for each in stretches for term in pairs(each) or [each]]
        words, stop_words = words[:MAX_QUERY_TERMS], STOP_WORDS.split()
        return cls(words, [parts for parts in words if "".join(parts) not in stop_words] or words)

    @property
    def tiers(self) -> list[str]:
        """FTS5 queries, each looser than the last: the phrase, all words, any word, and any prefix.

        Every term is quoted, so none is taken for syntax.
        """
        if not self.words:
            return []
        each = list(dict.fromkeys(map(_split_or_joined, self.keywords)))
        wholes = dict.fromkeys(map("".join, self.keywords))
        starts = [f'"{whole}"*' for whole in wholes if len(whole) >= MIN_PREFIX]
        phrase = _split_or_joined([part for parts in self.words for part in parts])
        tiers = [phrase, " AND ".join(each), " OR ".join(each), " OR ".join([*each, *starts])]
        return list(dict.fromkeys(tiers))


def _split_or_joined(parts: list[str]) -> str:
    return f'("{" ".join(parts)}" OR "{"".join(parts)}")' if len(parts) > 1 else f'"{parts[0]}"'


@lru_cache(2**16)
def _terms(word: str) -> str:
    if not word.isascii():
        parted = _split_camel_case(word)
        return indexed(parted if parted == word else f"{parted} {word}")
    if len(word) > _MAX_WORD:
        return ""
    parts = (word if word.islower() else _CAMEL_BOUNDARY.sub(" ", word)).lower().replace("_", " ").split()
    return " ".join([*parts, "".join(parts)] if len(parts) > 1 else parts)


def _split_camel_case(word: str) -> str:
    boundaries = (boundary.start() for boundary in _CAMEL_BOUNDARY.finditer("".join(map(_ascii_case, word))))
    return " ".join(word[start:end] for start, end in pairwise([0, *boundaries, len(word)]))


def _ascii_case(letter: str) -> str:
    """An ASCII letter of the same case."""
    return letter if letter.isascii() else "a" if letter.islower() else "A" if letter.isupper() else " "
