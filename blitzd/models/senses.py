"""Leaving out of a prompt the media that its model can't take."""

import re
from dataclasses import replace

from blitz.media import kind_of
from blitz.v1.events_pb2 import Media
from blitzd.core.media import REQUEST_BYTES, without_media
from blitzd.core.model import AssistantMessage, Prompt
from blitzd.models.route import RouteError, Trouble

# The rarest first, since a refusal often goes on to list what the server does take.
_REFUSALS = {"video": "video", "audio": "audio", "pdf": r"pdf|document\b|\bfile", "image": "image|vision"}
_ANY_REFUSAL = re.compile(r"image|vision|modal|content.{0,20}type|part type", re.IGNORECASE)
# Anthropic's limit for one request.
_MOST_PAGES = 100


class Senses:
    """A model is taken at the word of the table or the settings, until its server says otherwise."""

    def __init__(self, takes: frozenset[str]) -> None:
        self._takes = takes

    def fit(self, prompt: Prompt) -> Prompt:
        """Where one request can't hold it all, the newest stays."""
        size = pages = 0

        def why_not(media: Media) -> str | None:
            nonlocal size, pages
            if (kind := kind_of(media.media_type)) not in self._takes:
                return f"[The {kind} is left out: this model takes none.]"
            size += len(media.data)
            pages += media.pages or 1
            if size > REQUEST_BYTES or pages > _MOST_PAGES:
                return f"[The {kind} is left out: one request can't hold so much. View it again if need be.]"
            return None

        fitted = [
            each if isinstance(each, AssistantMessage) or not each.media else without_media(each, why_not)
            for each in reversed(prompt.messages)
        ]
        return replace(prompt, messages=fitted[::-1])

    def learn(self, error: RouteError, prompt: Prompt) -> str | None:
        """The kind of media that the call was refused for, which makes it worth making again."""
        if error.trouble is not Trouble.STATUS or error.status not in (400, 404, 415, 422, 500):
            return None
        showing = (each for each in prompt.messages if not isinstance(each, AssistantMessage))
        sent = {kind_of(media.media_type) for each in showing for media in each.media}
        held = [kind for kind in _REFUSALS if kind in sent]
        named = [kind for kind in held if re.search(_REFUSALS[kind], error.detail, re.IGNORECASE)]
        suspects = named or (held if _ANY_REFUSAL.search(error.detail) else [])
        self._takes -= set(suspects[:1])
        return next(iter(suspects), None)
