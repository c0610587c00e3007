"""Putting markers in the place of secret values."""

import re
from collections import Counter
from collections.abc import Iterator

from blitzd.system.masking.values import Secret

MARKER = re.compile(r"\[masked:[\w.#-]+\]")

# Values like these turn up in code by chance, so they are masked only beside their names.
_ORDINARY = re.compile(r".{,7}|\d{,11}|(?=.{,19}$)([A-Z]?[a-z]+[ _.-]?|[A-Z]+[_-]?){1,19}+")
# What all keys of a kind begin with, as code that checks them does.
_COMMON_START = re.compile(r"eyJ[\w-]+\.|([a-z]+\d{,2}[_-])*")
_MIN_PART = 12
_BLOCK = _MIN_PART // 2
_LONG_WORD = re.compile(rf"\S{{{_MIN_PART},}}")
_MIN_CLIPPED = 4


class Mask:
    def __init__(self) -> None:
        self._markers: dict[str, str] = {}
        """Value -> marker, for the values that are masked wherever they are."""
        self._named: dict[Secret, str] = {}
        """The markers of those that are masked only beside their names."""
        self._blocks: dict[str, list[tuple[str, int]]] = {}
        """A few characters -> each value that has them, and where. Any long part of a value holds a block."""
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

        if present := sorted((value for value in self._markers if value in text), key=len, reverse=True):
            text = re.sub("|".join([MARKER.pattern, *map(re.escape, present)]), hide, text)
        for secret, marker in self._named.items():
            if secret.value in text:
                text, count = _beside_name(secret).subn(rf"\1{marker}", text)
                values |= {marker: secret.value} if count else {}
        return text, values

    def parts(self, text: str) -> str:
        """`text` with what is left of values that were cut, wrapped or escaped masked too."""
        pieces, done = [], 0
        for start, end, value in sorted([*self._long_parts(text), *self._clipped(text)]):
            if start >= done:
                pieces += [text[done:start], self._markers[value].replace(":", ":part-of-", 1)]
            done = max(done, end)
        return "".join([*pieces, text[done:]])

    def _long_parts(self, text: str) -> Iterator[tuple[int, int, str]]:
        done = 0
        for word in _LONG_WORD.finditer(text) if self._blocks else ():
            for at in range(word.start(), word.end() - _BLOCK + 1):
                for value, offset in self._blocks.get(text[at : at + _BLOCK], ()) if at >= done else ():
                    own = _own_start(value)
                    before = _shared(text[max(at - offset + own, 0) : at][::-1], value[own:offset][::-1])
                    after = _shared(text[at : at + len(value) - offset], value[offset:])
                    if before + after >= _MIN_PART:
                        done = at + after
                        yield at - before, done, value

    def _clipped(self, text: str) -> Iterator[tuple[int, int, str]]:
        """Tools put an ellipsis where they cut a line, and there even a short part is known for one."""
        for cut in re.finditer("…", text) if self._markers else ():
            end = cut.start()
            for value in self._markers:
                start = text.rfind(value[:_MIN_CLIPPED], max(end - len(value), 0), end)
                if start >= 0 and value.startswith(text[start:end]):
                    yield start, end, value


def _beside_name(secret: Secret) -> re.Pattern[str]:
    name, value = re.escape(secret.name), re.escape(secret.value)
    setting = rf"""(?<![A-Za-z0-9]){name}["']?[ \t]*(?:=>|[:?]?=|:)[ \t]*["'`]?(?={value}(?![\w(\[]|\.\w))"""
    login = rf"://[^/\s:@]*:(?={value}@)"
    netrc = rf"\blogin\s+\S+\s+password\s+(?={value}(?!\S))"
    return re.compile(f"({setting}|{login}|{netrc}){value}")


def _own_start(value: str) -> int:
    start = _COMMON_START.match(value)
    return start.end() if start else 0


def _shared(one: str, other: str) -> int:
    """The length of their common start."""
    pairs = zip(one, other, strict=False)
    return next((n for n, (a, b) in enumerate(pairs) if a != b), min(len(one), len(other)))
