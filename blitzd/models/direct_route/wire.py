"""What both protocols share: a parser of server-sent events, and the bases of writers and readers."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from blitz.v1.events_pb2 import ToolSpec
from blitzd.core.model import ChatMessage, Prompt, Usage
from blitzd.models.history import History
from blitzd.models.provider_errors import error_sentence, stream_error
from blitzd.models.replies import SignedReasoning
from blitzd.models.route import CallPiece, ErrorKind, Json, Piece, RouteError
from blitzd.models.target import Target

_MAX_MEBIBYTES = 32
# Some servers leave control characters in a string unescaped.
_DECODER = json.JSONDecoder(strict=False)

_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))


class SseParser:
    def __init__(self) -> None:
        self.done = False
        self._partial_line: list[bytes] = []
        self._held_bytes = 0
        self._data = ""
        """The `data:` lines so far of a multi-line event."""
        self._plain_body: list[str] | None = []
        """All lines until the first event, in case the body is no stream."""

    def feed(self, data: bytes) -> Iterator[Json]:
        """The events that `data` completes. Empty data is the end of the body."""
        self._held_bytes += len(data)
        if self._held_bytes > _MAX_MEBIBYTES * 2**20:
            raise RouteError(ErrorKind.BROKEN, f"one event is larger than {_MAX_MEBIBYTES} MiB")
        for line in self._lines(data or b"\n\n"):
            if event := self._event(line):
                self._held_bytes, self._plain_body = 0, None
                yield event
            elif self.done:
                return
        if not data and self._plain_body and (body := "\n".join(self._plain_body).strip()):
            if (whole := _object(body)) is None:
                raise RouteError(ErrorKind.BROKEN, f"it is not a stream of events: {error_sentence(body)}")
            yield whole

    def _lines(self, data: bytes) -> list[str]:
        # A CR at the very end may be half of a CRLF.
        end = len(data) if data.endswith(b"\n") else max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1
        if not end:
            self._partial_line.append(data)
            return []
        text = b"".join([*self._partial_line, data[:end]]).decode(errors="replace").removeprefix("\ufeff")
        self._partial_line = [data[end:]]
        if "\r" in text:
            text = text.replace("\r\n", "\n").replace("\r", "\n")
        return text.split("\n")[:-1]

    def _event(self, line: str) -> Json | None:
        """An event counts once its JSON is whole, since not every server ends it with a blank line."""
        if line.startswith("data:"):
            data = self._data + line[5:].strip()
            event = _object(data)
            self.done = data == "[DONE]"
            self._data = data if event is None and not self.done else ""
            return event
        if not line:
            if self._data:
                raise RouteError(ErrorKind.BROKEN, f"an event is not a JSON object: {self._data[:200]}")
        elif line.startswith("error:"):
            return {"error": _object(line[6:].strip()) or line}
        elif self._plain_body is not None and not line.startswith((":", "event:", "id:", "retry:")):
            self._plain_body.append(line)
        return None


def _object(text: str) -> Json | None:
    try:
        value, end = _DECODER.raw_decode(text)
    except (ValueError, RecursionError):
        return None
    return value if end == len(text) and isinstance(value, dict) else None


def encoded(value: object) -> bytes:
    return _ENCODER.encode(value).encode(errors="replace")


def members(fields: Json) -> bytes:
    """A JSON object without its braces, and without the fields that are None."""
    return encoded({name: value for name, value in fields.items() if value is not None})[1:-1]


class Writer(ABC):
    """Writes the requests of one conversation. It encodes each message, and the tools, once."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._history = History(target.history_rules)
        self._messages: list[ChatMessage] = []
        self._preamble: tuple[str, list[ToolSpec]] | None = None

    def unwritten(self, prompt: Prompt) -> Sequence[ChatMessage] | None:
        """The messages that are not encoded yet. None if the prompt does not extend the last one."""
        count = len(self._messages)
        # Lists compare their items by identity first, so this reads no text.
        return prompt.messages[count:] if list(prompt.messages[:count]) == self._messages else None

    def write(self, prompt: Prompt) -> bytes:
        if (preamble := (prompt.system, list(prompt.tools))) != self._preamble:
            self._preamble = preamble
            self._begin(prompt)
        for message in prompt.messages[len(self._messages) :]:
            self._messages.append(message)
            for sent in self._history.add(message):
                self._add(sent)
        return b"".join(self._body(prompt))

    @abstractmethod
    def _begin(self, prompt: Prompt) -> None:
        """Encode the system prompt and the tools."""

    @abstractmethod
    def _add(self, message: Json) -> None:
        """Encode one more message, which comes in the form of chat completions."""

    @abstractmethod
    def _body(self, prompt: Prompt) -> list[bytes]: ...


class Reader(ABC):
    """Gathers the events of one reply, so that each read from the socket makes at most one piece."""

    def __init__(self) -> None:
        self.done = False
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._calls: list[CallPiece] = []
        self._signed = SignedReasoning()
        self._finish: str | None = None
        self._finish_detail = ""
        self._usage: Usage | None = None
        self._progressed = False
        """An event showed progress, such as a signature, without adding text, reasoning or a tool call."""
        self._started = False

    @abstractmethod
    def take(self, event: Json) -> None:
        """Take one event of the stream, or the whole reply of a server that did not stream."""

    def piece(self) -> Piece | None:
        if not (self._text or self._reasoning or self._calls or self._progressed):
            return None
        piece = Piece("".join(self._text), "".join(self._reasoning), self._calls)
        self._text, self._reasoning, self._calls = [], [], []
        self._progressed, self._started = False, True
        return piece

    def last_piece(self) -> Piece:
        return Piece(
            state=self._signed.fields,
            finish=self._finish,
            usage=self._usage,
            finish_detail=self._finish_detail,
        )

    def _failure(self, event: Json) -> RouteError:
        has_output = self._started or bool(self._text or self._reasoning or self._calls)
        return stream_error(json.dumps(event), after_output=has_output)


@dataclass(frozen=True, repr=False)
class Wire:
    url: str
    headers: dict[str, str]
    writer: type[Writer]
    reader: type[Reader]
