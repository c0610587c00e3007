"""Leaving out of a prompt the media that its model can't take."""

import re
from dataclasses import replace

from blitz.v1.events_pb2 import Media
from blitzd.core.model import AssistantMessage, ChatMessage, Prompt
from blitzd.models.route import RouteError, Trouble

_REFUSAL = re.compile(r"image|vision|modal", re.IGNORECASE)


class Senses:
    """A model that no table lists is taken to see, until its server says otherwise."""

    def __init__(self, takes: frozenset[str]) -> None:
        self._takes = takes

    def fit(self, prompt: Prompt) -> Prompt:
        return replace(prompt, messages=[self._fit(message) for message in prompt.messages])

    def learn(self, error: RouteError, prompt: Prompt) -> bool:
        """Whether the call is worth making again, since it was refused for its media."""
        held = any(not isinstance(each, AssistantMessage) and each.media for each in prompt.messages)
        refused = error.trouble is Trouble.STATUS and error.status in (400, 404, 415, 422, 500)
        if held and refused and _REFUSAL.search(error.detail):
            self._takes = frozenset()
            return True
        return False

    def _fit(self, message: ChatMessage) -> ChatMessage:
        if isinstance(message, AssistantMessage) or not message.media:
            return message
        notes = [
            f"[The {_kind(each)} is left out: this model takes none.]"
            for each in message.media
            if _kind(each) not in self._takes
        ]
        kept = tuple(each for each in message.media if _kind(each) in self._takes)
        return replace(message, text="\n".join([message.text, *notes]), media=kept) if notes else message


def _kind(media: Media) -> str:
    return media.media_type.partition("/")[0]
