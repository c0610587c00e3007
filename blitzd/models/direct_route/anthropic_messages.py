"""Writing requests and reading streams for Anthropic's Messages API."""

import json
from dataclasses import replace
from itertools import islice

from blitzd.core.model import Prompt, Usage
from blitzd.models.direct_route.wire import Reader, Wire, Writer, encoded, members
from blitzd.models.history import CACHE_MARK, system_messages
from blitzd.models.providers import custom_headers
from blitzd.models.replies import reported_cost
from blitzd.models.route import CallPiece, Json, Piece
from blitzd.models.target import NO_EFFORT, Target, Tuning, tuning

_MARKED_END = b"," + members(CACHE_MARK) + b"}"
# Anthropic refuses a history with tool calls unless some tool is defined.
_NO_TOOLS = {
    "tools": [{"name": "none", "input_schema": {"type": "object", "properties": {}}}],
    "tool_choice": {"type": "none"},
}
_USUAL_ORDER = ("thinking", "text", "tool_use")


def messages_wire(target: Target, base_url: str) -> Wire:
    headers = {"anthropic-version": "2023-06-01"}
    key = target.credential.secret
    token = (
        target.endpoint.environment.get("ANTHROPIC_AUTH_TOKEN", "").strip()
        if target.endpoint.signs_in
        else ""
    )
    secret = key or token
    if secret.startswith("sk-ant-oat"):
        headers |= {"Authorization": f"Bearer {secret}", "anthropic-beta": "oauth-2025-04-20"}
    elif key:
        headers["x-api-key"] = key
    elif token:
        headers["Authorization"] = f"Bearer {token}"
    custom = custom_headers(target.endpoint.environment)
    headers = {name: value for name, value in headers.items() if name.lower() not in custom} | custom
    url = base_url.removesuffix("/v1/messages") + "/v1/messages"
    return Wire(url, headers, _MessagesWriter, _MessagesReader)


class _MessagesWriter(Writer):
    """Each of `_parts` ends with one message's last block, so a cache mark can be spliced in there."""

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._parts: list[bytes] = []
        self._role = ""
        self._last_request_end = -1
        self._has_calls = False

    def _begin(self, prompt: Prompt) -> None:
        # By default Anthropic buffers each argument until it is whole, so a long file looks like a stall.
        # A gateway may refuse the field.
        eager = {} if self._target.endpoint.base_url else {"eager_input_streaming": True}
        tools = [
            {"name": tool.name, "description": tool.description, "input_schema": json.loads(tool.parameters)}
            | eager
            for tool in prompt.tools
        ]
        system = [_blocks(message["content"])[0] | CACHE_MARK for message in system_messages(prompt)]
        self._fixed = members(
            {"model": self._target.model, "stream": True, "system": system or None, "tools": tools or None}
        )

    def _add(self, message: Json) -> None:
        role = "assistant" if message["role"] == "assistant" else "user"
        if role == "assistant":
            self._last_request_end = len(self._parts) - 1
            self._has_calls |= "tool_calls" in message
        if role == self._role:
            prefix = ","
        else:
            end_of_turn = "]}," if self._role else ""
            prefix = f'{end_of_turn}{{"role":"{role}","content":['
        self._parts.append(prefix.encode() + encoded(_content(message))[1:-1])
        self._role = role

    def _body(self, prompt: Prompt) -> list[bytes]:
        tuned = tuning(self._target, prompt.max_tokens)
        fields: Json = {
            "max_tokens": prompt.max_tokens,
            "temperature": tuned.temperature,
            "top_p": tuned.top_p,
        }
        fields |= self._thinking(tuned)
        if self._has_calls and not prompt.tools:
            fields |= _NO_TOOLS
        parts = self._parts.copy()
        for index in {self._last_request_end, len(parts) - 1} - {-1}:
            parts[index] = parts[index][:-1] + _MARKED_END
        end = b"]}]}" if parts else b"]}"
        return [b"{", self._fixed, b",", members(fields), b',"messages":[', *parts, end]

    def _thinking(self, tuned: Tuning) -> Json:
        if tuned.budget:
            return {"thinking": {"type": "enabled", "budget_tokens": tuned.budget}}
        if tuned.effort == NO_EFFORT:
            least = self._target.traits and self._target.traits.least_thinking
            return {"thinking": {"type": least}} if least else {}
        if tuned.effort:
            adaptive = {"type": "adaptive", "display": "summarized"}
            return {"thinking": adaptive, "output_config": {"effort": tuned.effort}}
        return {}


def _content(message: Json) -> list[Json]:
    content = message["content"]
    if message["role"] == "tool":
        result = content if isinstance(content, str) else _blocks(content)
        return [{"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": result}]
    calls = [
        {
            "type": "tool_use",
            "id": call["id"],
            "name": call["function"]["name"],
            "input": json.loads(call["function"]["arguments"]),
        }
        for call in message.get("tool_calls", ())
    ]
    thinking = message.get("thinking_blocks", [])
    if order := message.get("block_order"):
        return _in_order(order, thinking, content or "", calls)
    return [*thinking, *_blocks(content), *calls]


def _in_order(order: list[Json], thinking: list[Json], text: str, calls: list[Json]) -> list[Json]:
    """The blocks in their original order. Anthropic refuses a thinking block that has moved."""
    thinking_blocks, uses = iter(thinking), iter(calls)
    blocks: list[Json] = []
    for block in order:
        if block["type"] == "text":
            words, text = text[: block["length"]], text[block["length"] :]
            blocks += _blocks(words) if words.strip() else []
        else:
            blocks += islice(uses if block["type"] == "tool_use" else thinking_blocks, 1)
    return [*blocks, *(_blocks(text) if text.strip() else [])]


def _blocks(content: str | list[Json] | None) -> list[Json]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    return [part if part["type"] == "text" else _media(part) for part in content or ()]


def _media(part: Json) -> Json:
    is_file = part["type"] == "file"
    url = part["file"]["file_data"] if is_file else part["image_url"]["url"]
    media_type, _, data = url.removeprefix("data:").partition(";base64,")
    return {
        "type": "document" if is_file else "image",
        "source": {"type": "base64", "media_type": media_type, "data": data},
    }


class _MessagesReader(Reader):
    def __init__(self) -> None:
        super().__init__()
        self._counts: dict[str, int] = {}
        self._open_calls: set[int] = set()
        self._order: list[Json] = []

    def last_piece(self) -> Piece:
        piece = super().last_piece()
        kinds = [block["type"] for block in self._order]
        is_usual = kinds == sorted(kinds, key=_USUAL_ORDER.index) and kinds.count("text") <= 1
        if is_usual or not piece.state:
            return piece
        return replace(piece, state={**piece.state, "block_order": self._order})

    def take(self, event: Json) -> None:
        match event.get("type"):
            case "content_block_delta":
                self._take_delta(event.get("index", 0), event["delta"])
            case "content_block_start":
                self._take_block(event.get("index", 0), event["content_block"])
            case "message_start":
                self._count(event["message"])
            case "message_delta":
                self._end(event["delta"], event)
            case "message_stop":
                self.done = True
            case "message":
                for index, block in enumerate(event["content"]):
                    self._take_block(index, block)
                self._end(event, event)
            case kind if kind == "error" or event.get("error"):
                raise self._failure(event)

    def _take_block(self, index: int, block: Json) -> None:
        if (kind := block["type"].removeprefix("redacted_")) in _USUAL_ORDER:
            self._order.append({"type": kind, "length": 0} if kind == "text" else {"type": kind})
        if kind == "tool_use":
            self._open_calls.add(index)
            arguments = json.dumps(block["input"]) if block.get("input") else ""
            self._calls.append(CallPiece(index, str(block.get("id") or ""), str(block["name"]), arguments))
            return
        # A tool that the server runs itself streams its input too.
        self._open_calls.discard(index)
        self._take_delta(index, block)

    def _take_delta(self, index: int, delta: Json) -> None:
        match delta.get("type"):
            case "text_delta" | "text" if text := delta.get("text"):
                self._text.append(text)
                if self._order and "length" in self._order[-1]:
                    self._order[-1]["length"] += len(text)
            case "input_json_delta" if index in self._open_calls:
                self._calls.append(CallPiece(index, "", "", str(delta.get("partial_json") or "")))
            case "thinking_delta" | "signature_delta" | "thinking" | "redacted_thinking":
                if thinking := delta.get("thinking"):
                    self._reasoning.append(thinking)
                self._signed.add_thinking(delta)
                # A block's start is no progress, so hidden thinking still has first_token_timeout.
                self._progressed |= bool(delta.get("signature") or delta.get("data"))

    def _end(self, ending: Json, counted: Json) -> None:
        self._count(counted)
        if reason := ending.get("stop_reason"):
            self._finish, self._progressed = reason, True
            self._finish_detail = _refusal_detail(ending.get("stop_details"))

    def _count(self, event: Json) -> None:
        """Token counts are running totals, and a later event may leave some out."""
        counts, usage = self._counts, event.get("usage") or {}
        counts |= {name: n for name, n in usage.items() if isinstance(n, int) and n}
        read, written = counts.get("cache_read_input_tokens", 0), counts.get("cache_creation_input_tokens", 0)
        fresh = counts.get("input_tokens", 0)
        output, cost = counts.get("output_tokens", 0), reported_cost(usage.get)
        self._usage = Usage(fresh + read + written, output, read, written, cost_usd=cost)


def _refusal_detail(stop_details: object) -> str:
    """The explanation of a refusal, with its category."""
    details = stop_details if isinstance(stop_details, dict) else {}
    explanation, category = details.get("explanation") or "", details.get("category") or ""
    return f"{explanation} ({category})" if explanation and category else str(explanation or category)
