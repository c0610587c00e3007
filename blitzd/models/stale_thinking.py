"""Going on without the signed thinking that a provider no longer takes back.

A newer Claude ties its thinking to all that came before, so a compaction or new instructions void it.
"""

import re
from dataclasses import replace

from blitzd.core.model import AssistantMessage, Prompt
from blitzd.models.route import RouteError

_REFUSAL = re.compile(r"invalid `\w+` in `\w*thinking` block|thinking` blocks .* cannot be modified", re.I)


class StaleThinking:
    """What was left out stays out, since the thinking that follows is tied to its absence."""

    def __init__(self) -> None:
        self._states: set[str] = set()

    def left_out_of(self, prompt: Prompt) -> Prompt:
        if not self._states:
            return prompt
        messages = [
            replace(message, reasoning="", provider_state="")
            if isinstance(message, AssistantMessage) and message.provider_state in self._states
            else message
            for message in prompt.messages
        ]
        return replace(prompt, messages=messages)

    def learn(self, error: RouteError, prompt: Prompt) -> bool:
        """Says whether the error refuses thinking that the prompt can do without."""
        if error.status != 400 or not _REFUSAL.search(error.detail):
            return False
        states = {each.provider_state for each in prompt.messages if isinstance(each, AssistantMessage)}
        fresh = states - self._states - {""}
        self._states |= fresh
        return bool(fresh)
