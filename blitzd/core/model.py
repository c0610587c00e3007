"""What the loop needs of a model, whatever its provider, and how much room media takes in its context."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, StrEnum, auto
from typing import Protocol, TypeVar

from blitz.media import kind_of
from blitz.v1.events_pb2 import Delta, Media, ToolCall, ToolSpec

APPEND = "append_to_file"
"""Another name for `create_file` with `append`."""

MEDIA_NOUNS = {"image": "pictures", "pdf": "PDFs", "audio": "audio", "video": "video"}
REQUEST_BYTES = 14 * 2**20
"""The limit on all media in one request. In base64 it stays under the 20 MB that Gemini takes."""

# Media is sized in bytes of text. These sizes make more tokens than nearly any model charges.
PICTURE_SIZE = 6000
_SECOND_SIZES = {"audio": 130, "video": 1100}
# Gemini's rate, which is the highest.
_AUDIO_TOKENS_A_SECOND = 32


@dataclass(frozen=True)
class UserMessage:
    text: str
    media: Sequence[Media] = ()


@dataclass(frozen=True)
class AssistantMessage:
    """A past reply. Its `provider_state` and its calls' `provider_id` may be sent only to `model`."""

    model: str
    text: str
    calls: Sequence[ToolCall] = ()
    reasoning: str = ""
    provider_state: str = ""


@dataclass(frozen=True)
class ToolMessage:
    """The result of the call whose `ToolCall.id` is `call`."""

    call: str
    text: str
    failed: bool = False
    media: Sequence[Media] = ()


ChatMessage = UserMessage | AssistantMessage | ToolMessage


@dataclass(frozen=True)
class Prompt:
    """One request. Each reply's calls are followed by their results; any text may be empty."""

    system: str
    messages: Sequence[ChatMessage]
    tools: Sequence[ToolSpec]
    max_tokens: int
    turn: int = 0
    """How many replies the session has had, including those compacted away."""
    answer_schema: str = ""
    """A JSON Schema that the final answer must be valid for."""
    deferred: Sequence[ToolSpec] = ()
    """More tools, which `tools` only names. The last of `tools` is then the one to call them through."""
    reply_schema: str = ""
    """A JSON Schema that the server is to hold this whole reply to."""


@dataclass(frozen=True)
class Usage:
    input_tokens: int = 0
    """Includes both kinds of cache tokens."""
    output_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    audio_tokens: int = 0
    """The part of `input_tokens` that is audio. Includes `cached_audio_tokens`."""
    cached_audio_tokens: int = 0
    cost_usd: float | None = None
    """What the provider says that it has charged."""


class Finish(StrEnum):
    STOP = "stop"
    TOOL_CALLS = "tool_calls"
    LENGTH = "length"
    REFUSAL = "refusal"
    MALFORMED = "malformed"
    """It tried to make a call that could not be taken."""
    INTERRUPTED = "interrupted"
    RELAYED = "relayed"


NOT_A_TURN = frozenset({Finish.INTERRUPTED, Finish.RELAYED})


@dataclass(frozen=True)
class Reply:
    """A whole reply. Its calls have no `id` yet, and all its text can be stored."""

    text: str
    finish: Finish
    calls: Sequence[ToolCall] = ()
    reasoning: str = ""
    provider_state: str = ""
    usage: Usage = Usage()
    warnings: Sequence[str] = ()
    """For a person: what the provider refused, so that the call was retried without it."""
    finish_detail: str = ""
    """Why it is a refusal or malformed, if that is known."""


@dataclass(frozen=True)
class Price:
    """US dollars for a million tokens."""

    input: float
    output: float
    cache_read: float
    cache_write: float
    long_context: "tuple[int, Price] | None" = None
    """(threshold, the price of a request with more input tokens than that)."""
    audio: float = 0
    """The price of audio input, where that costs more than text."""

    @property
    def audio_surcharge(self) -> float:
        return max(self.audio - self.input, 0)

    def at(self, input_tokens: int) -> "Price":
        if self.long_context and input_tokens > self.long_context[0]:
            return self.long_context[1].at(input_tokens)
        return self

    def times(self, factor: float) -> "Price":
        rates = (rate * factor for rate in (self.input, self.output, self.cache_read, self.cache_write))
        fresh, output, cache_read, cache_write = rates
        longer = self.long_context and (self.long_context[0], self.long_context[1].times(factor))
        return Price(fresh, output, cache_read, cache_write, longer, self.audio * factor)

    def cost(self, usage: Usage) -> float:
        price = self.at(usage.input_tokens)
        fresh = usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens
        # A cache takes the same share off audio as off text.
        discount = 1 - price.cache_read / price.input if price.input else 0
        return (
            max(fresh, 0) * price.input
            + usage.cached_tokens * price.cache_read
            + usage.cache_write_tokens * price.cache_write
            + max(usage.audio_tokens - usage.cached_audio_tokens * discount, 0) * price.audio_surcharge
            + usage.output_tokens * price.output
        ) / 1e6


@dataclass(frozen=True)
class KeySource:
    """Something that was read to reach a model: a key, an address, a proxy."""

    variable: str
    """The environment variable. For a stored key, the variable that could replace it, if any."""
    fingerprint: str
    stored: bool = False


@dataclass(frozen=True)
class ModelInfo:
    name: str
    """`provider/model`."""
    context_window: int
    max_tokens: int
    """The longest reply to ask for. It leaves most of the window to the input."""
    price: Price | None
    scripted: bool = False
    window_is_known: bool = True
    """If not, `context_window` is a guess, and only the provider can say that a request is too long."""
    account: str = ""
    """The same for models that share a rate limit: one provider, at one address, with one key."""
    sources: Sequence[KeySource] = ()
    input_media: frozenset[str] = frozenset({"image"})
    """The kinds of media that it can be shown: image, pdf, audio, video."""
    treated_as: str = ""
    """For a model that is newer than the table: the listed one whose limits and price it is given."""


class Failure(Enum):
    TEMPORARY = auto()
    """The provider turned the call down for now, or could not be reached. It cost nothing."""
    CUT = auto()
    """The reply broke off or went silent. It may have been billed."""
    TOO_LONG = auto()
    """The input does not fit the context window."""
    NO_CREDIT = auto()
    """The account can pay for no more, and the provider names no time when that will change."""
    FATAL = auto()
    """Trying again would not help: a bad key, an unknown model."""


class ModelError(Exception):
    """One call failed. The message is a sentence for a person, and never holds a key."""

    def __init__(
        self,
        failure: Failure,
        message: str,
        retry_after: float | None = None,
        *,
        rate_limited: bool = False,
        no_access: bool = False,
    ) -> None:
        """`no_access`: the key was refused, or the provider has no such model."""
        super().__init__(message)
        self.failure = failure
        self.retry_after = retry_after
        self.rate_limited = rate_limited
        self.no_access = no_access


class Model(Protocol):
    @property
    def info(self) -> ModelInfo: ...

    async def complete(self, prompt: Prompt, on_delta: Callable[[Delta], None]) -> Reply:
        """Make one call, with no retry. Raises ModelError. Cancelling it closes the stream."""
        ...

    def constrain(self) -> None:
        """The model can't make calls by itself, so hold its replies to a schema if its server can."""


_WithMedia = TypeVar("_WithMedia", bound=UserMessage | ToolMessage)


def media_size(media: Iterable[Media]) -> int:
    return sum(map(_size, media))


def _size(media: Media) -> int:
    kind = kind_of(media.media_type)
    if media.seconds and kind in _SECOND_SIZES:
        return media.seconds * _SECOND_SIZES[kind]
    # A provider reads each page of a PDF both as a picture and as text.
    return max(media.pages, 1) * PICTURE_SIZE + len(media.text.encode())


def media_in(prompt: Prompt) -> Iterator[Media]:
    for message in prompt.messages:
        if not isinstance(message, AssistantMessage):
            yield from message.media


def max_audio_tokens(prompt: Prompt, model: ModelInfo) -> int:
    """An upper bound on the prompt's audio tokens. A video's sound is billed as audio too."""
    seconds = sum(each.seconds for each in media_in(prompt) if kind_of(each.media_type) in model.input_media)
    return seconds * _AUDIO_TOKENS_A_SECOND


def media_room(model: ModelInfo) -> int:
    """The most that one file may take, as `media_size` counts: about half the window."""
    return 2 * model.context_window


def without_media(message: _WithMedia, why: Callable[[Media], str | None]) -> _WithMedia:
    """Drop the media for which `why` gives a reason. The file's text stands in for it, or else the reason."""
    kept: list[Media] = []
    notes: list[str] = []
    for each in message.media:
        if reason := why(each):
            notes.append(f"[The text of {each.name}:]\n{each.text}" if each.text else reason)
        else:
            kept.append(each)
    return replace(message, text="\n".join([message.text, *notes]), media=tuple(kept)) if notes else message
