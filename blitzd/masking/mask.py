"""Putting markers in place of the secret values in a text."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

from blitzd.masking.detection import Secret

MARKER = re.compile(r"\[masked:[\w.#-]+\]")

# Values like these turn up in code by chance, so they are masked only beside their names.
_ORDINARY = re.compile(r".{,7}|\d{,11}|(?=.{,19}$)([A-Z]?[a-z]+[ _.-]?|[A-Z]+[_-]?){1,19}+")
# The prefix that all keys of a kind share. Code that checks keys holds it too, so it isn't secret.
_COMMON_START = re.compile(r"eyJ[\w-]+\.|([a-z]+\d{,2}[_-])*")
_MIN_PART = 12
_BLOCK = _MIN_PART // 2
_LONG_WORD = re.compile(rf"\S{{{_MIN_PART},}}")
_MIN_CLIPPED = 4
_BEFORE_ELLIPSIS = re.compile(r"(?<![^\n…])[^\n…]*+(?=…)")
# With more values, one pass over a text is quicker than a search for each. No value is shorter than `_END`.
_FEW_VALUES = 200
_END = 8


class Mask:
    def __init__(self) -> None:
        self._markers: dict[str, str] = {}
        """Value -> marker, for the values that are masked wherever they appear."""
        self._named: dict[Secret, str] = {}
        """Secret -> marker, for ordinary-looking values, which are masked only beside their names."""
        self._blocks: dict[str, list[tuple[str, int]]] = {}
        """A few characters -> (value, offset) wherever they occur. Any long part of a value holds a block."""
        self._by_start: dict[str, list[str]] = {}
        self._by_end: dict[str, list[str]] = {}
        self._uses: Counter[str] = Counter()

    def add(self, secret: Secret) -> None:
        value = secret.value
        if value in self._markers or secret in self._named or MARKER.search(value):
            return
        name = re.sub(r"[^\w.-]", "_", secret.name)
        self._uses[name] += 1
        marker = f"[masked:{name}#{self._uses[name]}]" if self._uses[name] > 1 else f"[masked:{name}]"
        if _ORDINARY.fullmatch(value):
            self._named[secret] = marker
            return
        self._markers[value] = marker
        self._by_start.setdefault(value[:_MIN_CLIPPED], []).append(value)
        self._by_end.setdefault(value[-_END:], []).append(value)
        if re.search(r"\d|[a-z][A-Z]", value):
            for at in range(_own_start(value), len(value) - _BLOCK + 1, _BLOCK):
                self._blocks.setdefault(value[at : at + _BLOCK], []).append((value, at))

    def whole(self, text: str) -> tuple[str, dict[str, str]]:
        """`text` with whole values masked, and the value of each marker that was put in. Lines stay lines."""
        values: dict[str, str] = {}

        def hide(found: re.Match[str]) -> str:
            if marker := self._markers.get(found[0]):
                values[marker] = found[0]
            return marker or found[0]

        if present := sorted((value for value in self._likely(text) if value in text), key=len, reverse=True):
            text = re.sub("|".join([MARKER.pattern, *map(re.escape, present)]), hide, text)
        for secret, marker in self._named.items():
            if secret.value in text:
                text, count = _beside_name(secret).subn(rf"\1{marker}", text)
                values |= {marker: secret.value} if count else {}
        return text, values

    def parts(self, text: str) -> str:
        """`text` with the fragments of values masked, as are left by cutting, wrapping or escaping."""
        pieces, done = [], 0
        # The name in a marker may be part of another value.
        bare = MARKER.sub(lambda found: " " * len(found[0]), text)
        for start, end, value in sorted([*self._long_parts(bare), *self._clipped(bare)]):
            if start >= done:
                pieces += [text[done:start], self._markers[value].replace(":", ":part-of-", 1)]
            done = max(done, end)
        return "".join([*pieces, text[done:]])

    def _likely(self, text: str) -> Iterable[str]:
        if len(self._markers) <= _FEW_VALUES:
            return self._markers
        ends = self._by_end.keys() & (text[at : at + _END] for at in range(len(text)))
        return [value for end in ends for value in self._by_end[end]]

    def _long_parts(self, text: str) -> Iterator[tuple[int, int, str]]:
        done = 0
        for word in _LONG_WORD.finditer(text) if self._blocks else ():
            for at in range(word.start(), word.end() - _BLOCK + 1):
                for value, offset in self._blocks.get(text[at : at + _BLOCK], ()) if at >= done else ():
                    own = _own_start(value)
                    before = _common_prefix(
                        text[max(at - offset + own, 0) : at][::-1], value[own:offset][::-1]
                    )
                    after = _common_prefix(text[at : at + len(value) - offset], value[offset:])
                    if before + after >= _MIN_PART:
                        done = at + after
                        yield at - before, done, value

    def _clipped(self, text: str) -> Iterator[tuple[int, int, str]]:
        """Starts of values just before an ellipsis. Tools cut lines there, so even a short start counts."""
        for cut in _BEFORE_ELLIPSIS.finditer(text) if self._markers and "…" in text else ():
            end = cut.end()
            for start in range(cut.start(), end - _MIN_CLIPPED + 1):
                values = self._by_start.get(text[start : start + _MIN_CLIPPED], ())
                if value := next((each for each in values if each.startswith(text[start:end])), None):
                    yield start, end, value
                    break


def _beside_name(secret: Secret) -> re.Pattern[str]:
    name, value = re.escape(secret.name), re.escape(secret.value)
    setting = rf"""(?<![A-Za-z0-9]){name}["']?[ \t]*(?:=>|[:?]?=|:)[ \t]*["'`]?(?={value}(?![\w(\[]|\.\w))"""
    login = rf"://[^/\s:@]*:(?={value}@)"
    netrc = rf"\blogin\s+\S+\s+password\s+(?={value}(?!\S))"
    return re.compile(f"({setting}|{login}|{netrc}){value}")


def _own_start(value: str) -> int:
    start = _COMMON_START.match(value)
    return start.end() if start else 0


def _common_prefix(one: str, other: str) -> int:
    """The length of the common prefix."""
    pairs = zip(one, other, strict=False)
    return next((n for n, (a, b) in enumerate(pairs) if a != b), min(len(one), len(other)))
