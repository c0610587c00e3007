"""Leaving out of a prompt the media that its model can't take."""

import re
from collections import Counter
from dataclasses import replace

from blitz.media import kind_of
from blitz.v1.events_pb2 import Media
from blitzd.core.model import (
    MEDIA_NOUNS,
    REQUEST_BYTES,
    AssistantMessage,
    ModelInfo,
    Prompt,
    media_in,
    without_media,
)
from blitzd.models.route import ErrorKind, RouteError

_REFUSING_STATUSES = (400, 404, 415, 422, 500)
# How an error names each kind of media. The rarest first, since errors often list the accepted kinds too.
_KIND_PATTERNS = {
    "video": "video",
    "audio": "audio",
    "pdf": r"pdf|documents?\b|\bfile",
    "image": r"image|\bvision",
}
_ANY_KIND_PATTERN = re.compile(r"image|\bvision|modal|content.{0,20}type|part type", re.IGNORECASE)
_TOO_MANY = re.compile(
    r"too many|number of (images|documents)|(at most|up to|more than) [1-9]", re.IGNORECASE
)
# Anthropic's limit for one request.
_MAX_PAGES = 100


class MediaFilter:
    """Drops media that a model can't take, going by the table, the settings and its server's refusals."""

    def __init__(self, model: ModelInfo) -> None:
        self._name = model.name
        self._max_files = dict.fromkeys(model.input_media, _MAX_PAGES)
        self._warnings: dict[str, str] = {}

    def apply(self, prompt: Prompt) -> Prompt:
        """The prompt without that media. If one request can't hold all the rest, the newest is kept."""
        size = pages = 0
        files = Counter[str]()

        def why_not(media: Media) -> str | None:
            nonlocal size, pages
            kind = kind_of(media.media_type)
            if not self._max_files.get(kind):
                return f"[The {kind} is left out: this model takes none.]"
            files[kind] += 1
            if files[kind] <= self._max_files[kind]:
                size += len(media.data)
                pages += media.pages or 1
                if size <= REQUEST_BYTES and pages <= _MAX_PAGES:
                    return None
            return f"[The {kind} is left out: one request can't hold so much. View it again if need be.]"

        newest_first = [
            each if isinstance(each, AssistantMessage) or not each.media else without_media(each, why_not)
            for each in reversed(prompt.messages)
        ]
        return replace(prompt, messages=newest_first[::-1])

    def tighten(self, error: RouteError, sent: Prompt) -> bool:
        """If the error refuses media, send less of that kind from now on and return True."""
        if error.kind is not ErrorKind.STATUS or error.status not in _REFUSING_STATUSES:
            return False
        files = Counter(kind_of(media.media_type) for media in media_in(sent))
        kind = _refused_kind(error.detail, [kind for kind in _KIND_PATTERNS if kind in files])
        if kind is None:
            return False
        # Each server has its own limit, and words it in its own way.
        limit = self._max_files[kind] = files[kind] // 2 if _TOO_MANY.search(error.detail) else 0
        if limit:
            outcome = f"so many {MEDIA_NOUNS[kind]}, so it goes on with the newest {limit}"
        else:
            outcome = (
                f"{MEDIA_NOUNS[kind]}, so it goes on {'with their text' if kind == 'pdf' else 'without'}"
            )
        self._warnings[kind] = f"{self._name} refused {outcome}."
        return True

    def take_warnings(self) -> tuple[str, ...]:
        warnings, self._warnings = self._warnings, {}
        return tuple(warnings.values())


def _refused_kind(detail: str, kinds: list[str]) -> str | None:
    for kind in kinds:
        if re.search(_KIND_PATTERNS[kind], detail, re.IGNORECASE):
            return kind
    return kinds[0] if kinds and _ANY_KIND_PATTERN.search(detail) else None
