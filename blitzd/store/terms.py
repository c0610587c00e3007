"""The words by which notes are indexed and found. The index stems them.

Stored notes hold the output of `indexed`, so changing that function takes a migration.
"""

import re
import unicodedata
from itertools import pairwise

_MAX_QUERY_CHARS = 4000
MAX_QUERY_TERMS = 100
MIN_PREFIX = 4

# Accents, and the selectors that follow an emoji.
_IGNORED = re.compile("[\u0300-\u036f\ufe00-\ufe0f]")
# Thai, Lao, kana, Han and Hangul, which need no spaces between words.
_UNSPACED = re.compile("([\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003ffff]+)")
STOP_WORDS = """
    a about an and any are as at be by can could did do does for from has have how i if in is it me my of on
    or our s should so t that the there this to was we were what when where which who why will with would you
"""


def indexed(text: str) -> str:
    words, stretches = words_of(text)
    return " ".join([*words, *(term for each in stretches for term in (*each, *pairs(each)))])


def any_of(query: str) -> str:
    """An FTS5 query for any word of this text. Each is quoted, so none is taken for syntax."""
    words, stretches = words_of(query[:_MAX_QUERY_CHARS])
    stop_words = set(STOP_WORDS.split())
    keywords = [word for word in words if word not in stop_words]
    keywords += [term for each in stretches for term in pairs(each) or [each]]
    terms = list(dict.fromkeys(keywords or words))[:MAX_QUERY_TERMS]
    # A whole word matches twice, and so ranks above one that only starts that way.
    prefixes = [f'"{term}"*' for term in terms if len(term) >= MIN_PREFIX]
    return " OR ".join([*(f'"{term}"' for term in terms), *prefixes]) or '""'


def folded(text: str) -> str:
    """Without case or accents."""
    return unicodedata.normalize("NFC", _IGNORED.sub("", unicodedata.normalize("NFKD", text).casefold()))


def words_of(text: str) -> tuple[list[str], list[str]]:
    """The words, and the stretches of unspaced script, without case or accents."""
    # `\w` would break a word at each vowel sign of an Indic script.
    letters = "".join(each if unicodedata.category(each)[0] in "LMN" else " " for each in folded(text))
    parts = _UNSPACED.split(letters)
    return " ".join(parts[::2]).split(), parts[1::2]


def pairs(stretch: str) -> list[str]:
    return [first + second for first, second in pairwise(stretch)]
