"""A model that reads text aloud."""

import asyncio
import base64
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass

from blitz.errors import UsageError
from blitz.text import format_duration
from blitzd.core.model import Failure, ModelError
from blitzd.models.failures import explain
from blitzd.models.litellm_route.arguments import speech_arguments
from blitzd.models.litellm_route.child import Children
from blitzd.models.litellm_route.route import raise_if_failed
from blitzd.models.providers import Credential, Endpoint
from blitzd.models.route import RouteError


@dataclass(frozen=True)
class Speaker:
    name: str
    """`provider/model`."""
    usd_per_mchar: float | None
    endpoint: Endpoint
    credential: Credential
    children: Children
    slots: AbstractAsyncContextManager[object]

    def cost(self, text: str) -> float | None:
        return None if self.usd_per_mchar is None else len(text) * self.usd_per_mchar / 1e6

    async def speak(self, text: str, audio_format: str, voice: str | None) -> bytes:
        """One call, with no retry. Raises ModelError. Cancelling it closes the connection."""
        model, seconds = self.name.partition("/")[2], self.endpoint.settings.first_token_timeout
        arguments = speech_arguments(self.endpoint, self.credential, model, text, audio_format, voice)
        audio = bytearray()
        try:
            async with (
                self.slots,
                self.children.get(self.endpoint.environment).call(arguments) as frames,
                asyncio.timeout(seconds),
            ):
                async for frame in frames:
                    raise_if_failed(frame)
                    audio += base64.b64decode(frame.get("audio", ""))
        except RouteError as error:
            raise explain(error, self.name, self.endpoint, self.credential) from None
        except TimeoutError:
            message = f"{self.endpoint.label} had not sent the audio after {format_duration(seconds)}."
            raise ModelError(Failure.CUT, message) from None
        return bytes(audio)


def check_address(endpoint: Endpoint, model: str) -> None:
    """For Gemini's speech litellm ignores the base URL, and would send a gateway's key to Google."""
    is_gemini = endpoint.dialect == "gemini" or (endpoint.dialect.startswith("vertex") and "gemini" in model)
    if is_gemini and endpoint.base_url:
        raise UsageError(
            f"Gemini can't speak through {endpoint.label}. Give that server a [providers.NAME] "
            'with protocol = "openai".'
        )
